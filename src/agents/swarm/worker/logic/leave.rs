//! The opt-in leave of a dead swarm, in order to join the live one.

use std::time::{Duration, Instant};

use super::Action;
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{
    MANAGER_NEVER_LEAVES, ManagerData, ManagerPicker, NodeMonitor, NodeReading, after_leave,
};
use crate::engine::{BudgetBlocker, DisruptionBudget, ServerView};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

/// A whole fleet is stuck at the same moment, and each leave is followed by a join.
const MAX_DEFAULT_SPLAY: Duration = secs(60);
/// After a leave that did not happen.
const RETRY: Duration = secs(30);

/// Why the node is not leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// Its own managers answer, no live swarm is published, or an operator removed it.
    NotNeeded,
    /// A repair keeps the node's ID.
    RepairIsBetter,
    DataFolderUnseen,
    MayBeManager,
    PausedOrObserving,
    /// Without a token that the publishers confirm, a leave could leave the node in no swarm.
    NoConfirmedToken,
    /// A manager of its own swarm is locked or restarting.
    SwarmIsAlive,
    /// Consul does not let us see whether one is.
    LivenessUnknown,
    NotDeadLongEnough,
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
    /// The leave did not happen. Ends when the budget's file is deleted.
    Refunding,
}

/// How the action of a phase ended.
#[derive(Debug)]
enum Reply {
    Recorded,
    Read(NodeReading),
    Failed,
}

/// The rest of the worker, on which a leave depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub monitor: &'a NodeMonitor,
    pub view: &'a ServerView,
    pub has_token: bool,
    pub may_act: bool,
    pub can_repair: bool,
}

#[derive(Debug)]
pub struct Leave {
    phase: Phase,
    reply: Option<Reply>,
    budget: DisruptionBudget,
    splay: Duration,
    dead_after: Duration,
    pub problem: Option<Problem>,
}

impl Leave {
    pub fn new(budget: DisruptionBudget, splay: Option<Duration>, dead_after: Duration) -> Self {
        let splay = splay.unwrap_or((dead_after / 4).min(MAX_DEFAULT_SPLAY));
        Self { phase: Phase::Blocked, reply: None, budget, splay, dead_after, problem: None }
    }

    pub fn is_allowed(&self) -> bool {
        self.budget.is_allowed()
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::Blocked | Phase::Waiting(_))
    }

    /// Every condition for a leave is here. Those that only the operator can lift come first.
    pub fn blocker(&self, situation: Situation, clock: &mut Clock) -> Option<Blocker> {
        let Situation { monitor, view, has_token, may_act, can_repair } = situation;
        let Some(node) = monitor.node().filter(|_| monitor.stuck().is_some()) else {
            return Some(Blocker::NotNeeded);
        };
        if can_repair {
            Some(Blocker::RepairIsBetter)
        } else if node.manager_data == ManagerData::Unknown {
            Some(Blocker::DataFolderUnseen)
        } else if monitor.history.get().may_be_manager(node) {
            Some(Blocker::MayBeManager)
        } else if monitor.hears_from_a_manager(clock) {
            Some(Blocker::SwarmIsAlive)
        } else if !self.budget.is_allowed() {
            Some(Blocker::Budget(BudgetBlocker::NotAllowed))
        } else if !may_act {
            Some(Blocker::PausedOrObserving)
        } else if !has_token || Publishers::in_view(view).is_none() {
            Some(Blocker::NoConfirmedToken)
        } else {
            match monitor.dead_since() {
                None => Some(Blocker::LivenessUnknown),
                Some(since) if !clock.reached(since + self.dead_after) => {
                    Some(Blocker::NotDeadLongEnough)
                }
                Some(_) => self.budget.blocker(clock).map(Blocker::Budget),
            }
        }
    }

    /// What the operator is told of a node that is stuck. `None` where others have more to say.
    pub fn hint(
        &self,
        situation: Situation,
        would_join: bool,
        clock: &mut Clock,
    ) -> Option<String> {
        let by_hand = format!("Run `docker swarm leave` here. {}", after_leave(would_join));
        let dead_after = humantime::format_duration(self.dead_after);
        Some(match self.blocker(situation, clock) {
            Some(Blocker::NotNeeded | Blocker::RepairIsBetter) => return None,
            Some(Blocker::DataFolderUnseen) => {
                let Problem { message, hint, .. } = situation.monitor.node()?.unseen_data_folder();
                format!("{message}. {hint}")
            }
            Some(Blocker::MayBeManager) => MANAGER_NEVER_LEAVES.into(),
            Some(Blocker::SwarmIsAlive) => "A manager of this node's swarm is locked or restarting, so rejoin does not leave. Look at that manager.".into(),
            Some(Blocker::Budget(BudgetBlocker::NotAllowed)) => format!("{by_hand} With allow_leave = true, \
                      rejoin does that automatically."),
            Some(Blocker::PausedOrObserving) => "rejoin does not leave the swarm while it is \
                      paused or observe_only is set.".into(),
            Some(Blocker::NoConfirmedToken) => "rejoin does not leave until it has a token that the live swarm's managers confirm.".into(),
            Some(Blocker::LivenessUnknown) => "rejoin does not leave until it can read this swarm's alive key in Consul. Check the worker's policy.".into(),
            Some(Blocker::NotDeadLongEnough) => format!("rejoin leaves when this node's managers \
                      have been gone for dead_after \
                      ({dead_after}). To leave sooner: \
                      {by_hand}"),
            Some(Blocker::Budget(BudgetBlocker::TooSoon)) => format!("The last leave was less than \
                      leave_min_interval ago. To leave sooner: \
                      {by_hand}"),
            None => "rejoin leaves after a short random delay, once a manager of the live swarm answers.".into(),
        })
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        picker: &mut ManagerPicker,
        clock: &mut Clock,
    ) -> Option<Action> {
        let is_blocked = self.blocker(situation, clock).is_some();
        let node_id = situation.monitor.node().and_then(|node| node.id.clone());
        let refund = (Phase::Refunding, Some(Action::RefundLeave));
        let (phase, action) = match (&self.phase, self.reply.take()) {
            (Phase::Blocked | Phase::Waiting(_), _) if is_blocked => (Phase::Blocked, None),
            (Phase::Blocked, _) => {
                let due = clock.now + clock.up_to(self.splay);
                Self::wait_until(due, situation.view, picker, clock)
            }
            (Phase::Waiting(due), _) => Self::wait_until(*due, situation.view, picker, clock),
            (_, None) => return None,
            (_, Some(Reply::Failed)) => refund,
            (_, Some(_)) if is_blocked => refund,
            (_, Some(Reply::Recorded)) => (Phase::Confirming, Some(Action::ReadBeforeLeave)),
            (_, Some(Reply::Read(reading))) => match reading.node() {
                Some(node) if node.id == node_id && node.is_surely_a_worker() => {
                    (Phase::Leaving, Some(Action::Leave { node_id }))
                }
                _ => refund,
            },
        };
        self.phase = phase;
        action
    }

    fn wait_until(
        due: Instant,
        view: &ServerView,
        picker: &mut ManagerPicker,
        clock: &mut Clock,
    ) -> (Phase, Option<Action>) {
        if !clock.reached(due) {
            (Phase::Waiting(due), None)
        } else if picker.manager(clock.now).is_none() {
            (Phase::Waiting(due), picker.plan(view, clock).map(Action::Join))
        } else {
            (Phase::Recording, Some(Action::RecordLeave))
        }
    }

    pub fn recorded(&mut self, outcome: Result<(), Problem>) {
        self.reply = Some(if outcome.is_ok() { Reply::Recorded } else { Reply::Failed });
        self.problem = outcome.err();
    }

    pub fn read_before_leaving(&mut self, reading: NodeReading) {
        self.reply = Some(Reply::Read(reading));
    }

    pub fn left(&mut self, outcome: Result<(), Problem>, now: Instant) {
        if outcome.is_ok() {
            self.budget.spend(now);
            self.phase = Phase::Blocked;
        } else {
            self.reply = Some(Reply::Failed);
        }
        self.problem = outcome.err();
    }

    pub fn refunded(&mut self, clock: &mut Clock) {
        self.phase = Phase::Waiting(clock.now + clock.about(RETRY));
    }
}
