//! The opt-in leave of a dead swarm, in order to join the live one.

use std::time::{Duration, Instant};

use super::action::Action;
use super::memory::Memory;
use super::node::Node;
use crate::problem::Problem;
use crate::schedule::Clock;
use crate::target::Ration;

#[derive(Debug, Default)]
pub struct Leave {
    ration: Ration,
    pub is_running: bool,
    pub problem: Option<Problem>,
}

impl Leave {
    pub fn new(ration: Ration) -> Self {
        Self { ration, ..Self::default() }
    }

    /// What keeps this node from ever leaving by itself.
    pub fn bar(&self, node: &Node, memory: &Memory) -> Option<&'static str> {
        if memory.was_manager || !node.is_surely_no_manager() {
            Some(
                "rejoin never leaves on a host that is, was or may be a manager. \
                Save its data, then run `docker swarm leave`.",
            )
        } else if !self.ration.is_allowed() {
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
        let is_wanted = !self.is_running && stuck_until.is_some_and(|end| clock.reached(end));
        self.ration.is_due(is_wanted, splay, clock)
    }

    pub fn start(&mut self, node: &Node, now: Instant) -> Action {
        self.is_running = true;
        self.ration.spend(now);
        Action::Leave { node_id: node.id.clone() }
    }
}
