//! The opt-in leave of a dead swarm, in order to join the live one.

use std::time::{Duration, Instant};

use super::action::Action;
use super::memory::Memory;
use super::node::Node;
use crate::problem::Problem;
use crate::schedule::Clock;

#[derive(Debug, Default)]
pub struct Leave {
    /// Absent when leaving is not allowed.
    min_interval: Option<Duration>,
    not_before: Option<Instant>,
    due: Option<Instant>,
    pub is_running: bool,
    pub problem: Option<Problem>,
}

impl Leave {
    pub fn new(min_interval: Option<Duration>, not_before: Option<Instant>) -> Self {
        Self { min_interval, not_before, ..Self::default() }
    }

    /// What keeps this node from ever leaving by itself.
    pub fn bar(&self, node: &Node, memory: &Memory) -> Option<&'static str> {
        if memory.was_manager || !node.is_surely_no_manager() {
            Some(
                "rejoin never leaves on a host that is, was or may be a manager. Save its data, then run `docker swarm leave`.",
            )
        } else if self.min_interval.is_none() {
            Some(
                "Run `docker swarm leave` here, or set allow_leave = true. rejoin then joins the live swarm.",
            )
        } else {
            None
        }
    }

    /// Whether the time has come. `stuck_until` is when patience ends, while all else is in place.
    pub fn is_due(
        &mut self,
        stuck_until: Option<Instant>,
        splay: Duration,
        clock: &mut Clock,
    ) -> bool {
        let earliest = stuck_until
            .filter(|_| !self.is_running)
            .map(|end| self.not_before.map_or(end, |other| end.max(other)));
        if !earliest.is_some_and(|moment| clock.reached(moment)) {
            self.due = None;
            return false;
        }
        let due = *self.due.get_or_insert_with(|| clock.now + clock.up_to(splay));
        clock.reached(due)
    }

    pub fn start(&mut self, node: &Node, now: Instant) -> Action {
        self.is_running = true;
        self.not_before = self.min_interval.map(|interval| now + interval);
        Action::Leave { node_id: node.id.clone() }
    }
}
