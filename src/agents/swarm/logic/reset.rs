//! Takes Docker out of a swarm in which it has nothing to lose, so that it can join the right one.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Node, NodeMonitor, NodeReading};
use crate::engine::Attempt;
use crate::model::Problem;
use crate::model::time::{Clock, secs};

/// A join that we find under way may be about to succeed.
const DELAY: Duration = secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Docker takes no new join until a failed one is cleared.
    FailedJoin,
    PrunedWorker,
    /// The live swarm has dropped it from its Raft group, so its copy of the data is dead.
    PrunedManager,
    /// This one needs `allow_leave`.
    DeadManagers,
}

/// A leave cannot be undone, so the executor reads the node once more just before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub cause: Cause,
    pub node_id: Option<String>,
}

impl Departure {
    pub fn is_still_right(&self, reading: &NodeReading) -> bool {
        reading.node().is_some_and(|node| node.id == self.node_id && self.cause.holds_for(node))
    }
}

impl Cause {
    /// For a join that we started, and that is stuck.
    pub fn failed_join(monitor: &NodeMonitor) -> Option<Self> {
        let is_stuck = monitor.node().is_some_and(|node| Self::FailedJoin.holds_for(node));
        (is_stuck && monitor.history.get().started_join).then_some(Self::FailedJoin)
    }

    fn holds_for(self, node: &Node) -> bool {
        match self {
            Self::FailedJoin => node.is_unfinished_join() && node.is_surely_a_worker(),
            Self::PrunedWorker | Self::DeadManagers => {
                !node.is_outside() && node.is_surely_a_worker()
            }
            Self::PrunedManager => !node.is_outside() && node.swarm().is_none(),
        }
    }

    /// Without force, Docker itself refuses on a working manager.
    pub fn needs_force(self) -> bool {
        self == Self::PrunedManager
    }
}

#[derive(Debug, Default)]
enum Phase {
    /// Ends when there is a cause.
    #[default]
    Idle,
    /// Ends at this moment, or when the cause does.
    Waiting(Instant),
    /// Ends when Docker answers.
    Leaving,
}

#[derive(Debug, Default)]
pub struct Reset {
    phase: Phase,
    pub problem: Option<Problem>,
}

impl Reset {
    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Leaving)
    }

    /// `cause` is absent while nothing may be changed.
    pub fn plan(
        &mut self,
        cause: Option<Cause>,
        monitor: &NodeMonitor,
        clock: &mut Clock,
    ) -> Option<Departure> {
        match (&self.phase, cause.zip(monitor.node()).filter(|(cause, node)| cause.holds_for(node)))
        {
            (Phase::Leaving, _) => {}
            (_, None) => *self = Self::default(),
            (Phase::Idle, Some(_)) => {
                self.phase = Phase::Waiting(clock.now + DELAY);
                clock.wake_at(clock.now + DELAY);
            }
            (Phase::Waiting(due), Some((cause, node))) if clock.reached(*due) => {
                self.phase = Phase::Leaving;
                return Some(Departure { cause, node_id: node.id.clone() });
            }
            (Phase::Waiting(_), Some(_)) => {}
        }
        None
    }

    pub fn ended(&mut self, attempt: Attempt, monitor: &mut NodeMonitor, clock: &mut Clock) {
        monitor.changed(attempt == Attempt::Done, clock);
        (self.phase, self.problem) = (Phase::Idle, attempt.into_problem());
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FailedJoin => "a join did not finish",
            Self::PrunedWorker | Self::PrunedManager => "the managers have pruned this node",
            Self::DeadManagers => "this node's managers are gone",
        })
    }
}
