//! The opt-in leave of a dead swarm, in order to join the live one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::time::Duration;

use super::Action;
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{
    MANAGER_NEVER_LEAVES, ManagerData, ManagerPicker, NodeMonitor, NodeReading, after_leave,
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
    /// A manager of its own swarm is locked or restarting.
    SwarmIsAlive,
    /// Consul does not let us see whether one is.
    LivenessUnknown,
    NotDeadLongEnough,
}

/// A leave cannot be undone, so the node is read once more just before it.
#[derive(Debug, Default)]
enum LastLook {
    /// Ends when the gate is open, and a manager of the live swarm answers.
    #[default]
    NotAsked,
    /// Ends with the reading.
    Asked,
    /// Ends in the same turn, with the leave or without it.
    Taken(NodeReading),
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
    last_look: LastLook,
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
        Self { gate, last_look: LastLook::NotAsked, splay, dead_after }
    }

    pub fn is_under_way(&self) -> bool {
        self.gate.is_running() || !matches!(self.last_look, LastLook::NotAsked)
    }

    /// Every condition for a leave is here. Those that only the operator can lift come first.
    fn blocker(&self, situation: Situation, clock: &mut Clock) -> Option<Blocker> {
        let Situation { monitor, view, has_token, can_repair } = situation;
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
        } else if !has_token || Publishers::in_view(view).is_none() {
            Some(Blocker::NoConfirmedToken)
        } else {
            match monitor.dead_since() {
                None => Some(Blocker::LivenessUnknown),
                Some(since) if !clock.reached(since + self.dead_after) => {
                    Some(Blocker::NotDeadLongEnough)
                }
                Some(_) => None,
            }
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
            (Some(Blocker::SwarmIsAlive), _) => {
                "A manager of this node's swarm is locked or restarting, so rejoin does not leave. \
                 Look at that manager.".into()
            }
            (_, Some(Obstacle::NotAllowed)) => {
                format!("{by_hand} With allow_leave = true, rejoin does that automatically.")
            }
            _ if !may_act => "rejoin does not leave the swarm while it is paused or observe_only is set.".into(),
            (Some(Blocker::NoConfirmedToken), _) => {
                "rejoin does not leave until it has a token that the live swarm's managers confirm.".into()
            }
            (Some(Blocker::LivenessUnknown), _) => {
                "rejoin does not leave until it can read this swarm's alive key in Consul. Check \
                 the worker's policy.".into()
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
        let node_id = monitor.node().and_then(|node| node.id.clone());
        let leave = Action::Leave { node_id: node_id.clone() };
        let is_open = self.gate.is_open(is_blocked, fingerprint(monitor, view), self.splay, clock)
            && self.gate.allows(&leave, plan);
        match mem::take(&mut self.last_look) {
            LastLook::Asked => self.last_look = LastLook::Asked,
            _ if !is_open => {}
            LastLook::NotAsked if picker.manager(clock.now).is_none() => {
                plan.extend(picker.plan(view, clock).map(Action::Join))
            }
            LastLook::NotAsked => {
                plan.start(Action::ReadBeforeLeave);
                self.last_look = LastLook::Asked;
            }
            LastLook::Taken(reading) => match reading.node() {
                Some(node) if node.id == node_id && node.is_surely_a_worker() => {
                    self.gate.start(leave, plan)
                }
                _ => self.gate.put_off(clock),
            },
        }
    }

    pub fn read_before_leaving(&mut self, reading: NodeReading) {
        self.last_look = LastLook::Taken(reading);
    }
}
