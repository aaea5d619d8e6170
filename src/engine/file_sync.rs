//! Decides when to write a file, so that it follows what is wanted and an edit is undone.

use std::time::{Duration, Instant};

use super::{Describe, Job, Plan, ServerView};
use crate::model::Problem;
use crate::model::time::{Clock, millis, secs};

/// How often a file is compared with what it should hold. Half of it is the time between retries.
pub const SYNC_PERIOD: Duration = secs(4);
/// With no saved list, a file waits this long for Consul, so that it is written only once.
const FIRST_ANSWER: Duration = millis(250);

/// `T` is all that the file's text depends on.
#[derive(Debug)]
pub struct FileSync<T> {
    wanted: Option<T>,
    started_at: Option<Instant>,
    job: Job,
    last: Option<Result<(), Problem>>,
}

impl<T> Default for FileSync<T> {
    fn default() -> Self {
        Self { wanted: None, started_at: None, job: Job::default(), last: None }
    }
}

impl<T: Clone + PartialEq> FileSync<T> {
    pub fn plan<A: Describe>(
        &mut self,
        wanted: T,
        write: fn(T) -> A,
        view: &ServerView,
        plan: &mut Plan<A>,
        clock: &mut Clock,
    ) {
        let started_at = *self.started_at.get_or_insert(clock.now);
        let has_list = view.has_answer() || !view.servers.is_empty();
        if !has_list && !clock.reached(started_at + FIRST_ANSWER) {
            return;
        }
        if self.wanted.as_ref() != Some(&wanted) {
            self.job.run_now(clock);
            self.wanted = Some(wanted.clone());
        }
        plan.start_if_due(&mut self.job, clock, || write(wanted));
    }

    pub fn written(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        let period = if outcome.is_ok() { SYNC_PERIOD } else { SYNC_PERIOD / 2 };
        self.job.finish(clock.on_beat(period), clock);
        self.last = Some(outcome);
    }

    pub fn was_tried(&self) -> bool {
        self.last.is_some()
    }

    /// It was tried, and no write is under way.
    pub fn is_settled(&self) -> bool {
        self.was_tried() && !self.job.is_running()
    }

    pub fn is_written(&self) -> bool {
        self.last == Some(Ok(()))
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.last.as_ref()?.as_ref().err()
    }
}
