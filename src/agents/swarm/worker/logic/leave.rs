//! The opt-in leave of a dead swarm, in order to join the live one.

use std::time::{Duration, Instant};

use super::manager_picker::ManagerPicker;
use super::{Action, LeavePurpose};
use crate::agents::swarm::logic::records::Publishers;
use crate::agents::swarm::logic::{NodeMonitor, NodeReading};
use crate::engine::{BudgetBlocker, DisruptionBudget, ServerView};
use crate::model::Problem;
use crate::model::time::Clock;

/// Why the node is not leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// Its own managers answer, no live swarm is published, or an operator removed it.
    NotNeeded,
    MayBeManager,
    PausedOrObserving,
    /// Without a token that the publishers confirm, a leave could leave the node in no swarm.
    NoConfirmedToken,
    NotStuckLongEnough,
    Budget(BudgetBlocker),
}

/// Until `Leaving`, a blocker that comes back ends the attempt.
#[derive(Debug)]
enum Phase {
    /// Ends when nothing blocks a leave.
    Blocked,
    /// Ends when this moment has passed and a manager of the live swarm answers.
    Waiting(Instant),
    /// Ends when the budget's file is written. A leave that was not recorded could repeat without
    /// limit.
    Recording,
    /// Ends with a new reading, which must show the same node, and surely a worker.
    Confirming,
    /// Ends when Docker answers.
    Leaving,
}

/// How the action of a phase ended.
#[derive(Debug)]
enum Reply {
    Recorded,
    Read(NodeReading),
}

/// The rest of the worker, on which a leave depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub monitor: &'a NodeMonitor,
    pub view: &'a ServerView,
    pub has_token: bool,
    pub may_act: bool,
}

#[derive(Debug)]
pub struct Leave {
    phase: Phase,
    reply: Option<Reply>,
    budget: DisruptionBudget,
    splay: Duration,
    /// How long the node's own managers must have been gone.
    stuck_for: Duration,
    pub problem: Option<Problem>,
}

impl Leave {
    pub fn new(budget: DisruptionBudget, splay: Duration, stuck_for: Duration) -> Self {
        Self { phase: Phase::Blocked, reply: None, budget, splay, stuck_for, problem: None }
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Recording | Phase::Confirming | Phase::Leaving)
    }

    /// Every condition for a leave is here. Those that only the operator can lift come first.
    pub fn blocker(&self, situation: Situation, clock: &mut Clock) -> Option<Blocker> {
        let Situation { monitor, view, has_token, may_act } = situation;
        let stuck = monitor.node().zip(monitor.stuck_since()).filter(|_| monitor.needs_leave());
        let Some((node, stuck_since)) = stuck else { return Some(Blocker::NotNeeded) };
        if monitor.history.get().may_be_manager(node) {
            Some(Blocker::MayBeManager)
        } else if !self.budget.is_allowed() {
            Some(Blocker::Budget(BudgetBlocker::NotAllowed))
        } else if !may_act {
            Some(Blocker::PausedOrObserving)
        } else if !has_token || Publishers::in_view(view).is_none() {
            Some(Blocker::NoConfirmedToken)
        } else if !clock.reached(stuck_since + self.stuck_for) {
            Some(Blocker::NotStuckLongEnough)
        } else if self.is_under_way() {
            // The budget was spent on this very leave.
            None
        } else {
            self.budget.blocker(clock).map(Blocker::Budget)
        }
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        picker: &mut ManagerPicker,
        clock: &mut Clock,
    ) -> Option<Action> {
        let is_blocked = self.blocker(situation, clock).is_some();
        let node_id = situation.monitor.node().and_then(|node| node.id.clone());
        let reply = self.reply.take();
        let (phase, action) = match (&self.phase, reply) {
            (Phase::Recording | Phase::Confirming | Phase::Leaving, None) => return None,
            _ if is_blocked => (Phase::Blocked, None),
            (Phase::Blocked, _) => {
                let due = clock.now + clock.up_to(self.splay);
                self.wait_until(due, situation.view, picker, clock)
            }
            (Phase::Waiting(due), _) => self.wait_until(*due, situation.view, picker, clock),
            (_, Some(Reply::Recorded)) => {
                (Phase::Confirming, Some(Action::ReadBeforeLeave(LeavePurpose::LeaveDeadSwarm)))
            }
            (_, Some(Reply::Read(reading))) => match reading.node() {
                Some(node) if node.id == node_id && node.is_surely_a_worker() => (
                    Phase::Leaving,
                    Some(Action::Leave { purpose: LeavePurpose::LeaveDeadSwarm, node_id }),
                ),
                _ => (Phase::Blocked, None),
            },
        };
        self.phase = phase;
        action
    }

    fn wait_until(
        &mut self,
        due: Instant,
        view: &ServerView,
        picker: &mut ManagerPicker,
        clock: &mut Clock,
    ) -> (Phase, Option<Action>) {
        if !clock.reached(due) {
            (Phase::Waiting(due), None)
        } else if picker.manager(clock.now).is_none() {
            (Phase::Waiting(due), picker.plan(view, clock))
        } else {
            self.budget.spend(clock.now);
            (Phase::Recording, Some(Action::RecordLeave))
        }
    }

    pub fn recorded(&mut self, outcome: Result<(), Problem>) {
        match outcome {
            Ok(()) => self.reply = Some(Reply::Recorded),
            failure => self.ended(failure),
        }
    }

    pub fn read_before_leaving(&mut self, reading: NodeReading) {
        self.reply = Some(Reply::Read(reading));
    }

    pub fn ended(&mut self, outcome: Result<(), Problem>) {
        (self.phase, self.problem) = (Phase::Blocked, outcome.err());
    }
}
