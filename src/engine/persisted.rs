//! State that is saved whenever it differs from its file. This half decides, and a `StateFile`
//! does the writing.

use std::time::{Duration, Instant};

use super::{FILE_WORK, Job, StateFileStatus};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

const RETRY: Duration = secs(2);

/// The default value of `T` means that there is nothing to remember, and needs no file.
#[derive(Debug)]
pub struct Persisted<T> {
    value: T,
    /// There has been a file, so its absence means that it was deleted.
    had_file: bool,
    /// The value of the save that is under way, or else of the last one.
    attempted: T,
    job: Job,
    delay: Duration,
    not_before: Option<Instant>,
    problem: Option<Problem>,
    /// The save under way has taken too long, and nothing waits for it any more.
    hangs: bool,
}

impl<T: Clone + Default + PartialEq> Persisted<T> {
    pub fn new(on_disk: Option<T>) -> Self {
        let (had_file, value) = (on_disk.is_some(), on_disk.unwrap_or_default());
        Self {
            attempted: value.clone(),
            value,
            had_file,
            job: Job::default(),
            delay: Duration::ZERO,
            not_before: None,
            problem: None,
            hangs: false,
        }
    }

    /// Waits this long after a change before it saves.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn get(&self) -> &T {
        &self.value
    }

    pub fn set(&mut self, value: T, clock: &mut Clock) {
        if value != self.value {
            self.value = value;
            self.job.run_now(clock);
            self.not_before.get_or_insert(clock.now + self.delay);
        }
    }

    pub fn update(&mut self, change: impl FnOnce(&mut T), clock: &mut Clock) {
        let mut value = self.value.clone();
        change(&mut value);
        self.set(value, clock);
    }

    /// The value to save now, if a save is needed and due. Report how it went with `saved`.
    pub fn plan(&mut self, file: StateFileStatus, clock: &mut Clock) -> Option<T> {
        if !self.hangs && self.job.has_run_for(FILE_WORK, clock) {
            self.hangs = true;
            clock.wake_at(clock.now);
        }
        let was_deleted = self.had_file && file == StateFileStatus::Missing;
        let is_saved = self.value == self.attempted && self.problem.is_none() && !was_deleted;
        if is_saved || file == StateFileStatus::Off {
            self.not_before = None;
            return None;
        }
        if !self.not_before.is_none_or(|moment| clock.reached(moment)) || !self.job.is_due(clock) {
            return None;
        }
        self.job.start(clock);
        (self.attempted, self.not_before) = (self.value.clone(), None);
        Some(self.value.clone())
    }

    pub fn saved(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.job.finish(clock.about(RETRY), clock);
        self.had_file |= outcome.is_ok();
        (self.problem, self.hangs) = (outcome.err(), false);
    }

    /// The value is on disk, or an attempt to put it there has failed or hangs.
    pub fn is_settled(&self) -> bool {
        self.hangs || (self.value == self.attempted && !self.job.is_running())
    }

    /// It has changed, and the save will start when the delay is over.
    pub fn is_waiting(&self) -> bool {
        self.value != self.attempted && !self.job.is_running()
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}
