//! Tells the other hosts that a manager which cannot pass its check is still there.
//!
//! A manager that is locked or restarting answers on no port. Without this, its swarm would look
//! dead, and workers could leave it.

use std::time::Duration;

use super::Action;
use crate::agents::swarm::logic::records::ManagerState;
use crate::agents::swarm::logic::{LocalState, NodeMonitor};
use crate::engine::Job;
use crate::model::Problem;
use crate::model::time::{Clock, secs};

/// Well inside the least `dead_after`.
const PERIOD: Duration = secs(3);

#[derive(Debug, Default)]
pub struct SignOfLife {
    job: Job,
    pub problem: Option<Problem>,
}

impl SignOfLife {
    /// `is_needed` says that Docker is known not to be a manager with quorum.
    pub fn plan(
        &mut self,
        is_needed: bool,
        monitor: &NodeMonitor,
        clock: &mut Clock,
    ) -> Option<Action> {
        let Some(manager) = monitor.history.get().manager.as_ref().filter(|_| is_needed) else {
            self.problem = None;
            return None;
        };
        if !self.job.is_due(clock) {
            return None;
        }
        self.job.start(clock);
        let is_locked = monitor.node().is_some_and(|node| node.state == LocalState::Locked);
        let state = if is_locked { ManagerState::Locked } else { ManagerState::Unavailable };
        Some(Action::ShowLife(manager.clone(), state))
    }

    pub fn shown(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.job.finish(clock.about(PERIOD), clock);
        self.problem = outcome.err();
    }
}
