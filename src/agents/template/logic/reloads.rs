//! Paces an agent's reloads: splayed, kept apart, and retried until one succeeds.

use std::time::{Duration, Instant};

use super::Options;
use crate::engine::Job;
use crate::model::Problem;
use crate::model::time::{Backoff, Clock, millis, secs};

const RETRY: Backoff = Backoff { first: millis(500), max: secs(30) };

#[derive(Debug, Default)]
pub struct Reloads {
    splay: Duration,
    min_interval: Duration,
    job: Job,
    not_before: Option<Instant>,
    /// The file changed after the last reload began.
    is_outdated: bool,
    /// How the last one ended, in this process or an earlier one.
    pub last: Option<Result<(), Problem>>,
}

impl Reloads {
    pub fn new(options: &Options, has_succeeded: bool) -> Self {
        let min_interval = options.reload_min_interval;
        Self {
            splay: options.splay,
            min_interval,
            not_before: options.last_reload.map(|at| at + min_interval),
            last: has_succeeded.then_some(Ok(())),
            ..Self::default()
        }
    }

    pub fn file_changed(&mut self, clock: &mut Clock) {
        self.is_outdated = true;
        self.job.run_within(self.splay, clock);
    }

    /// Ask only while a reload is owed.
    pub fn is_due(&self, clock: &mut Clock) -> bool {
        self.not_before.is_none_or(|moment| clock.reached(moment)) && self.job.is_due(clock)
    }

    pub fn start(&mut self, clock: &Clock) {
        self.job.start(clock);
        self.is_outdated = false;
    }

    /// Whether the last reload succeeded, and began after the file's last change.
    pub fn has_loaded_the_file(&self) -> bool {
        self.last == Some(Ok(())) && !self.is_outdated
    }

    pub fn ended(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.not_before = Some(clock.now + self.min_interval);
        if outcome.is_ok() {
            self.job.finish_unscheduled(clock);
        } else {
            self.job.retry(RETRY, Duration::ZERO, clock);
        }
        self.last = Some(outcome);
    }

    pub fn is_running(&self) -> bool {
        self.job.is_running()
    }

    pub fn problem(&self) -> Option<Problem> {
        self.last.clone()?.err()
    }
}
