//! Brings back a worker whose managers were all replaced, with its ID, labels and drain status.
//!
//! Docker reads the managers' addresses from a file at its start, and rewrites that file only when
//! it learns of a change. A node that is cut off learns of none, so our list survives the restart.

use std::time::{Duration, Instant};

use super::Action;
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{ManagerPicker, Node, NodeMonitor, Stuck};
use crate::engine::{Gate, Obstacle, Plan, ServerView};
use crate::model::time::{Clock, secs};

/// A restart stops the host's containers, so a manager that is only slow gets this long.
const STUCK_FOR: Duration = secs(10);
const DEFAULT_SPLAY: Duration = secs(10);

/// Why the node is not being repaired, apart from the gate's own reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blocker {
    /// It is not a worker that is stuck in its own swarm.
    NotNeeded,
    TwoLeaders,
    NotStuckLongEnough,
}

#[derive(Debug)]
pub struct Repair {
    pub gate: Gate,
    splay: Duration,
}

fn repairable(monitor: &NodeMonitor) -> Option<(&Node, Instant)> {
    let (Stuck::ManagersReplaced, since) = monitor.stuck()? else { return None };
    Some((monitor.node().filter(|node| node.is_surely_a_worker())?, since))
}

fn blocker(monitor: &NodeMonitor, view: &ServerView, clock: &mut Clock) -> Option<Blocker> {
    let Some((_, since)) = repairable(monitor) else { return Some(Blocker::NotNeeded) };
    if Publishers::in_view(view).is_some_and(|live| live.check_one_leader().is_err()) {
        Some(Blocker::TwoLeaders)
    } else if !clock.reached(since + STUCK_FOR) {
        Some(Blocker::NotStuckLongEnough)
    } else {
        None
    }
}

impl Repair {
    pub fn new(gate: Gate, splay: Option<Duration>) -> Self {
        Self { gate, splay: splay.unwrap_or(DEFAULT_SPLAY) }
    }

    /// Whether the node needs a repair, and the operator allows one.
    pub fn is_possible(&self, monitor: &NodeMonitor) -> bool {
        self.gate.is_allowed() && repairable(monitor).is_some()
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
            r#"To keep this node's ID, stop Docker. In {}/swarm, write [{{"addr":"{manager}"}}] to state.json, and set RemoteAddr to that address in docker-state.json. Start Docker."#,
            node.data_folder.display()
        );
        Some(match (self.gate.obstacle(clock), blocker(monitor, view, clock)) {
            (Some(Obstacle::NotAllowed), _) => format!("{steps} With [swarm] restart set, rejoin does that."),
            (Some(Obstacle::DidNotHelp), _) => {
                "A restart did not help, so rejoin will not restart Docker again. Look at dockerd's log.".into()
            }
            (Some(Obstacle::TooSoon), _) => {
                format!("The last restart was less than restart_min_interval ago. {steps}")
            }
            _ if !may_act => format!(
                "rejoin does not repair this node while it is paused or observe_only is set. {steps}"
            ),
            (_, Some(Blocker::TwoLeaders)) => "rejoin repairs this node once the swarm has one leader.".into(),
            _ => "rejoin is about to give Docker a live manager's address, and restart it.".into(),
        })
    }

    pub fn plan(
        &mut self,
        monitor: &NodeMonitor,
        view: &ServerView,
        picker: &mut ManagerPicker,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let is_blocked = blocker(monitor, view, clock).is_some();
        if !self.gate.is_open(is_blocked, view.servers.fingerprint(), self.splay, clock) {
            return;
        }
        match monitor.node().zip(picker.manager(clock.now).cloned()) {
            Some((node, manager)) => {
                let data_folder = node.data_folder.clone();
                self.gate.start(Action::RestartDocker { data_folder, manager }, plan)
            }
            None => plan.extend(picker.plan(view, clock).map(Action::Join)),
        }
    }
}
