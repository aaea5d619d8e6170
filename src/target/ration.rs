//! Decides when a destructive step may be taken: a restart of an agent, or a leave of a swarm.

use std::time::{Duration, Instant};

use crate::schedule::Clock;

/// The default allows no step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ration {
    /// Absent unless the operator has opted in.
    min_interval: Option<Duration>,
    not_before: Option<Instant>,
    due: Option<Instant>,
}

impl Ration {
    /// `not_before` comes from a step that an earlier process took.
    pub fn new(min_interval: Option<Duration>, not_before: Option<Instant>) -> Self {
        Self { min_interval, not_before, due: None }
    }

    pub fn is_allowed(&self) -> bool {
        self.min_interval.is_some()
    }

    /// Whether the step has been both wanted and possible throughout a random delay within `splay`.
    pub fn is_due(&mut self, is_wanted: bool, splay: Duration, clock: &mut Clock) -> bool {
        if !(is_wanted && self.is_allowed() && self.not_before.is_none_or(|at| clock.reached(at))) {
            self.due = None;
            return false;
        }
        let due = *self.due.get_or_insert_with(|| clock.now + clock.up_to(splay));
        clock.reached(due)
    }

    pub fn spend(&mut self, now: Instant) {
        self.not_before = self.min_interval.map(|interval| now + interval);
    }
}
