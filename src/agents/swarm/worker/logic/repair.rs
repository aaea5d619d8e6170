//! Brings back a worker whose managers were all replaced, with its ID, labels and drain status.
//!
//! Docker reads the managers' addresses from a file at its start, and rewrites that file only when
//! it learns of a change. A node that is cut off learns of none, so our list survives the restart.

use std::time::{Duration, Instant};

use super::Action;
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{ManagerPicker, Node, NodeMonitor, Stuck};
use crate::engine::{BudgetBlocker, DisruptionBudget, ServerView};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

/// A restart stops the host's containers, so a manager that is only slow gets this long.
const STUCK_FOR: Duration = secs(10);
const DEFAULT_SPLAY: Duration = secs(10);
/// After a write that failed.
const RETRY: Duration = secs(10);

/// Why the node is not being repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blocker {
    /// It is not a worker that is stuck in its own swarm.
    NotNeeded,
    PausedOrObserving,
    TwoLeaders,
    NotStuckLongEnough,
    Budget(BudgetBlocker),
}

/// Until `Restarting`, a blocker that comes back ends the attempt.
#[derive(Debug)]
enum Phase {
    /// Ends when nothing blocks a repair.
    Blocked,
    /// Ends when this moment has passed and a manager answers.
    Waiting(Instant),
    /// Ends when the file is written.
    Writing,
    /// Ends in the same turn.
    Written,
    /// Ends with the command.
    Restarting,
}

#[derive(Debug)]
pub struct Repair {
    phase: Phase,
    budget: DisruptionBudget,
    splay: Duration,
    pub problem: Option<Problem>,
}

fn repairable(monitor: &NodeMonitor) -> Option<(&Node, Instant)> {
    let (Stuck::ManagersReplaced, since) = monitor.stuck()? else { return None };
    Some((monitor.node().filter(|node| node.is_surely_a_worker())?, since))
}

impl Repair {
    pub fn new(budget: DisruptionBudget, splay: Option<Duration>) -> Self {
        let splay = splay.unwrap_or(DEFAULT_SPLAY);
        Self { phase: Phase::Blocked, budget, splay, problem: None }
    }

    /// Whether the node needs a repair, and the operator allows one.
    pub fn is_possible(&self, monitor: &NodeMonitor) -> bool {
        self.budget.is_allowed() && repairable(monitor).is_some()
    }

    fn blocker(
        &self,
        monitor: &NodeMonitor,
        view: &ServerView,
        may_act: bool,
        clock: &mut Clock,
    ) -> Option<Blocker> {
        let Some((_, since)) = repairable(monitor) else { return Some(Blocker::NotNeeded) };
        if let Some(blocker) = self.budget.blocker(clock) {
            Some(Blocker::Budget(blocker))
        } else if !may_act {
            Some(Blocker::PausedOrObserving)
        } else if Publishers::in_view(view).is_some_and(|live| live.check_one_leader().is_err()) {
            Some(Blocker::TwoLeaders)
        } else if !clock.reached(since + STUCK_FOR) {
            Some(Blocker::NotStuckLongEnough)
        } else {
            None
        }
    }

    pub fn hint(
        &self,
        monitor: &NodeMonitor,
        view: &ServerView,
        may_act: bool,
        clock: &mut Clock,
    ) -> Option<String> {
        let (node, _) = repairable(monitor)?;
        let manager = view.current.as_ref()?.healthy.addresses().next()?;
        let steps = format!(
            r#"To keep this node's ID, stop Docker, write [{{"addr":"{manager}"}}] to {}/swarm/state.json, and start Docker."#,
            node.data_folder.display()
        );
        Some(match self.blocker(monitor, view, may_act, clock) {
            Some(Blocker::NotNeeded) => return None,
            Some(Blocker::Budget(BudgetBlocker::NotAllowed)) => {
                format!("{steps} With [swarm] restart set, rejoin does that.")
            }
            Some(Blocker::Budget(BudgetBlocker::TooSoon)) => {
                format!("The last restart was less than restart_min_interval ago. {steps}")
            }
            Some(Blocker::PausedOrObserving) => {
                format!(
                    "rejoin does not repair this node while it is paused or observe_only is set. \
                     {steps}"
                )
            }
            Some(Blocker::TwoLeaders) => {
                "rejoin repairs this node once the swarm has one leader.".into()
            }
            Some(Blocker::NotStuckLongEnough) | None => {
                "rejoin is about to give Docker a live manager's address, and restart it.".into()
            }
        })
    }

    pub fn plan(
        &mut self,
        monitor: &NodeMonitor,
        view: &ServerView,
        may_act: bool,
        picker: &mut ManagerPicker,
        clock: &mut Clock,
    ) -> Option<Action> {
        let blocker = self.blocker(monitor, view, may_act, clock);
        let due = match self.phase {
            Phase::Writing | Phase::Restarting => return None,
            _ if blocker.is_some() => {
                self.phase = Phase::Blocked;
                return None;
            }
            Phase::Written => {
                self.phase = Phase::Restarting;
                self.budget.spend(clock.now);
                return Some(Action::RestartDocker);
            }
            Phase::Blocked => clock.now + clock.up_to(self.splay),
            Phase::Waiting(due) => due,
        };
        self.phase = Phase::Waiting(due);
        if !clock.reached(due) {
            return None;
        }
        let Some(manager) = picker.manager(clock.now).cloned() else {
            return picker.plan(view, clock).map(Action::Join);
        };
        let data_folder = monitor.node()?.data_folder.clone();
        self.phase = Phase::Writing;
        Some(Action::WriteManager { data_folder, manager })
    }

    pub fn written(&mut self, outcome: Result<(), Problem>, now: Instant) {
        self.phase = if outcome.is_ok() { Phase::Written } else { Phase::Waiting(now + RETRY) };
        self.problem = outcome.err();
    }

    pub fn restarted(&mut self, outcome: Result<(), Problem>) {
        (self.phase, self.problem) = (Phase::Blocked, outcome.err());
    }
}
