//! Paces an agent's reloads: splayed, kept apart, and retried until one succeeds.

use std::time::{Duration, Instant};

use crate::problem::Problem;
use crate::schedule::{Backoff, Clock, Job, millis, secs};

const RETRY: Backoff = Backoff { first: millis(500), longest: secs(30) };

#[derive(Debug, Default)]
pub struct Reloads {
    splay: Duration,
    min_interval: Duration,
    job: Job,
    not_before: Option<Instant>,
    /// The file changed after the reload under way began.
    is_outdated: bool,
    /// How the last one ended, in this process or an earlier one.
    pub last: Option<Result<(), Problem>>,
}

impl Reloads {
    pub fn new(splay: Duration, min_interval: Duration, has_succeeded: bool) -> Self {
        Self { splay, min_interval, last: has_succeeded.then_some(Ok(())), ..Self::default() }
    }

    pub fn file_changed(&mut self, clock: &mut Clock) {
        self.is_outdated = self.job.is_running();
        self.job.hurry_within(self.splay, clock);
    }

    /// Call it while a reload is owed.
    pub fn start(&mut self, clock: &mut Clock) -> bool {
        self.not_before.is_none_or(|moment| clock.reached(moment)) && self.job.start(clock)
    }

    /// Says whether the agent has now loaded the file as it is.
    pub fn ended(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) -> bool {
        self.not_before = Some(clock.now + self.min_interval);
        let (succeeded, is_outdated) = (outcome.is_ok(), std::mem::take(&mut self.is_outdated));
        self.last = Some(outcome);
        if succeeded {
            self.job.finish_unscheduled(clock);
        } else {
            self.job.retry(RETRY, Duration::ZERO, clock);
        }
        succeeded && !is_outdated
    }

    pub fn is_running(&self) -> bool {
        self.job.is_running()
    }

    pub fn problem(&self) -> Option<Problem> {
        self.last.clone()?.err()
    }
}
