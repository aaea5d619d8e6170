//! Takes Docker out of a swarm in which it has nothing to lose, so that it can join the right one.

use std::fmt;
use std::time::{Duration, Instant};

use super::{NODE_READ, Node, NodeMonitor, NodeReading};
use crate::engine::{ActionInfo, Deadline, Describe, Effect, write_outcome};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

/// A join that we find under way may be about to succeed.
const DELAY: Duration = secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Docker takes no new join until a failed one is cleared.
    FailedJoin,
    PrunedWorker,
    /// The live swarm has dropped it from its Raft group, so its copy of the data is dead.
    PrunedManager,
    /// We created a swarm and lost the name to another, so nobody was given its tokens.
    UnpublishedSwarm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ResetAction {
    /// Read the node once more, because a leave cannot be undone.
    Confirm(Cause),
    Leave(Cause),
}

#[derive(Clone, Debug)]
pub enum ResetEvent {
    /// `is_unused` is only for [`Cause::UnpublishedSwarm`]: it has one node, and no service. It
    /// is `None` if Docker did not say.
    Confirmed {
        reading: NodeReading,
        is_unused: Option<bool>,
    },
    Left(Result<(), Problem>),
}

#[derive(Debug, Default)]
enum Phase {
    /// Ends when there is a cause.
    #[default]
    Idle,
    /// Ends at this moment, or when the cause does.
    Waiting(Instant),
    /// Ends with a new reading of the node.
    Confirming,
    /// Ends in the same turn, with the call to Docker or without it.
    Confirmed { reading: NodeReading, is_unused: Option<bool> },
    /// Ends when Docker answers.
    Leaving,
}

#[derive(Debug, Default)]
pub struct Reset {
    phase: Phase,
    pub problem: Option<Problem>,
}

impl Cause {
    /// For a join that we started, and that is stuck.
    pub fn failed_join(monitor: &NodeMonitor) -> Option<Self> {
        let is_stuck = monitor.node().is_some_and(|node| Self::FailedJoin.holds_for(node));
        (is_stuck && monitor.history.get().started_join).then_some(Self::FailedJoin)
    }

    pub fn holds_for(self, node: &Node) -> bool {
        match self {
            Self::FailedJoin => node.is_unfinished_join() && node.is_surely_a_worker(),
            Self::PrunedWorker => !node.is_outside() && node.is_surely_a_worker(),
            Self::PrunedManager => !node.is_outside() && node.swarm().is_none(),
            Self::UnpublishedSwarm => node.swarm().is_some(),
        }
    }

    /// Without force, Docker itself refuses on a working manager.
    pub fn needs_force(self) -> bool {
        matches!(self, Self::PrunedManager | Self::UnpublishedSwarm)
    }
}

impl Reset {
    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::Waiting(_))
    }

    /// `cause` is absent while nothing may be changed.
    pub fn plan(
        &mut self,
        cause: Option<Cause>,
        monitor: &mut NodeMonitor,
        clock: &mut Clock,
    ) -> Option<ResetAction> {
        let cause = cause.filter(|cause| monitor.node().is_some_and(|node| cause.holds_for(node)));
        let (phase, action) = match (&self.phase, cause) {
            (Phase::Confirming | Phase::Leaving, _) => return None,
            (_, None) => {
                self.problem = None;
                (Phase::Idle, None)
            }
            (Phase::Idle, Some(_)) => (Self::waiting(clock), None),
            (Phase::Waiting(due), Some(_)) if !clock.reached(*due) => return None,
            (Phase::Waiting(_), Some(cause)) => {
                (Phase::Confirming, Some(ResetAction::Confirm(cause)))
            }
            (Phase::Confirmed { reading, is_unused }, Some(cause)) => {
                let id = monitor.node().and_then(|node| node.id.as_ref());
                let is_same =
                    reading.node().is_some_and(|it| it.id.as_ref() == id && cause.holds_for(it));
                let is_disposable =
                    is_unused.or((cause != Cause::UnpublishedSwarm).then_some(true));
                if !is_same || is_disposable.is_none() {
                    (Self::waiting(clock), None)
                } else if is_disposable == Some(false) {
                    // Somebody uses it, so from now on it is a swarm like any other.
                    monitor.history.update(|history| history.started_init = false, clock);
                    (Phase::Idle, None)
                } else {
                    (Phase::Leaving, Some(ResetAction::Leave(cause)))
                }
            }
        };
        self.phase = phase;
        action
    }

    fn waiting(clock: &mut Clock) -> Phase {
        clock.wake_at(clock.now + DELAY);
        Phase::Waiting(clock.now + DELAY)
    }

    pub fn observe(&mut self, event: ResetEvent, monitor: &mut NodeMonitor, clock: &mut Clock) {
        match event {
            ResetEvent::Confirmed { reading, is_unused } => {
                monitor.read_again(clock);
                self.phase = Phase::Confirmed { reading, is_unused };
            }
            ResetEvent::Left(outcome) => {
                monitor.changed(outcome.is_ok(), clock);
                (self.phase, self.problem) = (Phase::Idle, outcome.err());
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FailedJoin => "a join did not finish",
            Self::PrunedWorker | Self::PrunedManager => "the managers have pruned this node",
            Self::UnpublishedSwarm => "another host created the swarm first",
        })
    }
}

impl Describe for ResetAction {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Confirm(_) => ActionInfo::new(
                "read Docker's state before a reset",
                Effect::Reads,
                Deadline::Problem(NODE_READ, Reason::AgentUnreachable),
            ),
            Self::Leave(_) => ActionInfo::call("reset Docker's swarm state", Effect::Changes),
        }
    }
}

impl fmt::Display for ResetEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confirmed { reading, .. } => reading.fmt(f),
            Self::Left(outcome) => write_outcome(outcome, f),
        }
    }
}
