//! Limits destructive actions: a restart of an agent, or a leave of a swarm.

use std::time::{Duration, Instant};

use crate::model::time::Clock;

/// The default allows none.
#[derive(Clone, Copy, Debug, Default)]
pub struct DisruptionBudget {
    /// Absent unless the operator has opted in.
    min_interval: Option<Duration>,
    not_before: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetBlocker {
    /// The operator has not opted in.
    NotAllowed,
    /// The last one was less than the interval ago.
    TooSoon,
}

impl DisruptionBudget {
    /// `not_before` comes from an action that an earlier process took.
    pub fn new(min_interval: Option<Duration>, not_before: Option<Instant>) -> Self {
        Self { min_interval, not_before }
    }

    pub fn is_allowed(&self) -> bool {
        self.min_interval.is_some()
    }

    pub fn blocker(&self, clock: &mut Clock) -> Option<BudgetBlocker> {
        if !self.is_allowed() {
            Some(BudgetBlocker::NotAllowed)
        } else if self.not_before.is_some_and(|moment| !clock.reached(moment)) {
            Some(BudgetBlocker::TooSoon)
        } else {
            None
        }
    }

    pub fn spend(&mut self, now: Instant) {
        self.not_before = self.min_interval.map(|interval| now + interval);
    }
}
