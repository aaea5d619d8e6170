//! Follows a swarm's sign of life, which shows a manager that is locked or restarting.
//!
//! Only a change counts. The value stays when its writer dies, and the hosts' clocks may differ.

use std::time::{Duration, Instant};

use super::records::{self, Alive, ManagerState};
use crate::consul::kv;
use crate::model::time::{Clock, secs};

/// Three times as long as a manager takes between two writes.
const RECENT: Duration = secs(9);

#[derive(Debug, Default)]
pub struct LivenessWatch {
    /// `None` until Consul has given a fresh answer, and again when it fails.
    value: Option<kv::Value>,
    /// Has not been given a time yet.
    unseen_change: Option<ManagerState>,
    unchanged_since: Option<Instant>,
    changed_at: Option<Instant>,
    locked_at: Option<Instant>,
}

impl LivenessWatch {
    /// Says whether the value has changed. `value` is `None` if it could not be read.
    pub fn observe(&mut self, value: Option<&kv::Value>) -> bool {
        let has_changed =
            matches!((&self.value, value), (Some(old), Some(new @ Some(_))) if old != new);
        if has_changed {
            let alive = value.and_then(Option::as_ref).and_then(records::decode::<Alive>);
            self.unseen_change = Some(alive.map_or(ManagerState::Unavailable, |it| it.state));
        }
        self.value = value.cloned();
        has_changed
    }

    pub fn advance(&mut self, now: Instant) {
        if let Some(state) = self.unseen_change.take() {
            (self.changed_at, self.unchanged_since) = (Some(now), None);
            if state == ManagerState::Locked {
                self.locked_at = Some(now);
            }
        }
        self.unchanged_since = self.value.as_ref().map(|_| self.unchanged_since.unwrap_or(now));
    }

    /// Since when we have watched it, and seen no change.
    pub fn unchanged_since(&self) -> Option<Instant> {
        self.unchanged_since
    }

    pub fn shows_life(&self, clock: &mut Clock) -> bool {
        self.changed_at.is_some_and(|at| !clock.reached(at + RECENT))
    }

    pub fn shows_a_lock(&self, clock: &mut Clock) -> bool {
        self.locked_at.is_some_and(|at| !clock.reached(at + RECENT))
    }
}
