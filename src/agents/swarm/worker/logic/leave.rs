//! The opt-in leave of a dead swarm, in order to join the one that has the name.
//!
//! The name passes only on the operator's word, so a worker need not judge the two swarms itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::Action;
use crate::agents::swarm::logic::{
    Cause, Departure, MANAGER_NEVER_LEAVES, ManagerData, ManagerPicker, NodeMonitor, after_leave,
};
use crate::engine::{Gate, Obstacle, Plan, ServerView};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

/// A whole fleet is stuck at the same moment, and each leave is followed by a join.
const MAX_DEFAULT_SPLAY: Duration = secs(60);

/// Why the node is not leaving, apart from the gate's own reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blocker {
    /// Its own managers answer, no live swarm is published, or an operator removed it.
    NotNeeded,
    /// A repair keeps the node's ID.
    RepairIsBetter,
    DataFolderUnseen,
    MayBeManager,
    /// Without a token that the publishers confirm, a leave could leave the node in no swarm.
    NoConfirmedToken,
    NotDeadLongEnough,
}

/// The rest of the worker, on which a leave depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub monitor: &'a NodeMonitor,
    pub view: &'a ServerView,
    pub has_token: bool,
    pub can_repair: bool,
}

#[derive(Debug)]
pub struct Leave {
    pub gate: Gate,
    splay: Duration,
    dead_after: Duration,
}

/// A leave was in vain only if the node is back in the same swarm. The swarm that it joined instead
/// may have been re-created since, on the same addresses.
fn fingerprint(monitor: &NodeMonitor, view: &ServerView) -> u32 {
    let mut hasher = DefaultHasher::new();
    monitor.node().map(|node| &node.cluster).hash(&mut hasher);
    view.servers.fingerprint() ^ hasher.finish() as u32
}

impl Leave {
    pub fn new(gate: Gate, splay: Option<Duration>, dead_after: Duration) -> Self {
        let splay = splay.unwrap_or((dead_after / 4).min(MAX_DEFAULT_SPLAY));
        Self { gate, splay, dead_after }
    }

    /// Every condition for a leave is here. Those that only the operator can lift come first.
    fn blocker(&self, situation: Situation, clock: &mut Clock) -> Option<Blocker> {
        let Situation { monitor, has_token, can_repair, .. } = situation;
        let Some((node, (_, since))) = monitor.node().zip(monitor.stuck()) else {
            return Some(Blocker::NotNeeded);
        };
        if can_repair {
            Some(Blocker::RepairIsBetter)
        } else if node.manager_data == ManagerData::Unknown {
            Some(Blocker::DataFolderUnseen)
        } else if monitor.history.get().may_be_manager(node) {
            Some(Blocker::MayBeManager)
        } else if !has_token {
            Some(Blocker::NoConfirmedToken)
        } else {
            (!clock.reached(since + self.dead_after)).then_some(Blocker::NotDeadLongEnough)
        }
    }

    /// What the operator is told of a node that is stuck. `None` where others have more to say.
    pub fn hint(
        &self,
        situation: Situation,
        may_act: bool,
        would_join: bool,
        clock: &mut Clock,
    ) -> Option<String> {
        let by_hand = format!("Run `docker swarm leave` here. {}", after_leave(would_join));
        let dead_after = humantime::format_duration(self.dead_after);
        Some(match (self.blocker(situation, clock), self.gate.obstacle(clock)) {
            (Some(Blocker::NotNeeded | Blocker::RepairIsBetter), _) => return None,
            (Some(Blocker::DataFolderUnseen), _) => {
                let Problem { message, hint, .. } = situation.monitor.node()?.unseen_data_folder();
                format!("{message}. {hint}")
            }
            (Some(Blocker::MayBeManager), _) => MANAGER_NEVER_LEAVES.into(),
            (_, Some(Obstacle::NotAllowed)) => {
                format!("{by_hand} With allow_leave = true, rejoin does that automatically.")
            }
            _ if !may_act => "rejoin does not leave the swarm while it is paused or observe_only is set.".into(),
            (Some(Blocker::NoConfirmedToken), _) => {
                "rejoin does not leave until it has a token that the live swarm's managers confirm.".into()
            }
            (Some(Blocker::NotDeadLongEnough), _) => format!(
                "rejoin leaves when this node's managers have been gone for dead_after \
                 ({dead_after}). To leave sooner: {by_hand}"
            ),
            (None, Some(Obstacle::DidNotHelp)) => format!("The last leave did not help. {by_hand}"),
            (None, Some(Obstacle::TooSoon)) => format!(
                "The last leave was less than leave_min_interval ago. To leave sooner: {by_hand}"
            ),
            (None, None) => {
                "rejoin leaves after a short random delay, once a manager of the live swarm answers.".into()
            }
        })
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        picker: &mut ManagerPicker,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let Situation { monitor, view, .. } = situation;
        let is_blocked = self.blocker(situation, clock).is_some();
        if !self.gate.is_open(is_blocked, fingerprint(monitor, view), self.splay, clock) {
            return;
        }
        match monitor.node().filter(|_| picker.manager(clock.now).is_some()) {
            Some(node) => {
                let departure = Departure { cause: Cause::DeadManagers, node_id: node.id.clone() };
                self.gate.start(Action::Leave(departure), plan)
            }
            None => plan.extend(picker.plan(view, clock).map(Action::Join)),
        }
    }
}
