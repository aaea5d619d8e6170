//! The two opt-in remedies for a worker whose own managers are gone.
//!
//! A repair restarts Docker with a live manager's address, and keeps the node's ID, labels and drain
//! status. Docker rewrites its list of managers only when it learns of a change, and a node that is
//! cut off learns of none, so our list survives the restart.
//!
//! A leave loses all that, and is the only way into another swarm. The service's name passes only on
//! the operator's word, so a worker need not judge the two swarms itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::listing::Publishers;
use super::monitor::after_leave;
use super::{Action, Cause, Departure, ManagerData, ManagerPicker, NodeMonitor, Stuck, records};
use crate::consul::kv;
use crate::engine::{Gate, Obstacle, Plan, Proof, ServerView};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

/// A restart stops the host's containers, so a manager that is only slow gets this long.
const REPAIR_AFTER: Duration = secs(10);
/// A whole fleet is stuck at the same moment, and each leave is followed by a join.
const MAX_LEAVE_SPLAY: Duration = secs(60);

#[derive(Debug)]
pub struct Remedy {
    pub repair: Gate,
    pub leave: Gate,
    pub splay: Option<Duration>,
    pub dead_after: Duration,
}

/// The swarm that has the service's name, according to a watch. A watch can be a minute behind
/// without a sign of it, so the executor asks Consul's leader just before a leave.
#[derive(Clone, Debug, PartialEq)]
pub struct NameOwner {
    pub key: kv::Key,
    cluster: String,
}

impl NameOwner {
    fn in_view(service: &str, view: &ServerView) -> Option<Self> {
        let key =
            kv::Key { name: records::cluster_key(service), datacenter: view.datacenter.clone() };
        Some(Self { key, cluster: Publishers::in_view(view)?.cluster.to_owned() })
    }

    /// `value` is what the key holds now.
    pub fn confirm(&self, value: kv::Value) -> Result<(), Problem> {
        let owner = value.as_ref().and_then(records::decode::<records::Cluster>);
        if owner.is_some_and(|owner| owner.id == self.cluster) {
            return Ok(());
        }
        let message = format!(
            "rejoin did not leave the swarm, because the key {} does not name the listed managers' swarm",
            self.key.name
        );
        let hint = "rejoin tries again soon. If this lasts, run `rejoin status` on a manager.";
        Err(Problem::new(Reason::ReloadFailed, message).hint(hint))
    }
}

fn is_repairable(monitor: &NodeMonitor) -> bool {
    matches!(monitor.stuck(), Some((Stuck::ManagersReplaced, _)))
        && monitor.node().is_some_and(|node| node.is_surely_a_worker())
}

fn was_always_a_worker(monitor: &NodeMonitor) -> bool {
    !monitor.history.get().was_manager && monitor.node().is_some_and(|it| it.is_surely_a_worker())
}

impl Remedy {
    /// Whether the operator allows a leave, and nothing better.
    pub fn would_leave(&self, monitor: &NodeMonitor) -> bool {
        let would_repair = self.repair.is_allowed() && is_repairable(monitor);
        self.leave.is_allowed() && was_always_a_worker(monitor) && !would_repair
    }

    /// `has_token` says that a leave would not leave the node in no swarm.
    pub fn plan(
        &mut self,
        monitor: &NodeMonitor,
        view: &ServerView,
        has_token: bool,
        picker: &mut ManagerPicker,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let mut gates = [&mut self.repair, &mut self.leave];
        if gates.iter().any(|gate| gate.tried_with().is_some() || gate.problem().is_some())
            && monitor.verdict(view, |_| Vec::new(), false, clock).proof == Proof::Joined
        {
            gates.iter_mut().for_each(|gate| gate.note_joined());
        }
        let has_one_leader =
            Publishers::in_view(view).is_some_and(|it| it.check_one_leader().is_ok());
        let mut is_stuck_for =
            |span| monitor.stuck().is_some_and(|(_, since)| clock.reached(since + span));
        let may_repair = is_repairable(monitor) && has_one_leader && is_stuck_for(REPAIR_AFTER);
        let may_leave = self.would_leave(monitor) && has_token && is_stuck_for(self.dead_after);

        // A leave was in vain only if the node is back in the same swarm. The swarm that it joined
        // instead may have been re-created since, on the same addresses.
        let (servers, mut own_swarm) = (view.servers.fingerprint(), DefaultHasher::new());
        monitor.node().map(|node| &node.cluster).hash(&mut own_swarm);
        let leave_splay = self.splay.unwrap_or((self.dead_after / 4).min(MAX_LEAVE_SPLAY));
        let repairs =
            self.repair.is_open(!may_repair, servers, self.splay.unwrap_or(REPAIR_AFTER), clock);
        let leaves =
            self.leave.is_open(!may_leave, servers ^ own_swarm.finish() as u32, leave_splay, clock);
        match monitor.node().zip(picker.manager(clock.now).cloned()) {
            Some((node, manager)) if repairs => {
                let data_folder = node.data_folder.clone();
                self.repair.start(Action::RestartDocker { data_folder, manager }, plan)
            }
            Some((node, _)) if leaves => {
                let departure = Departure { cause: Cause::DeadManagers, node_id: node.id.clone() };
                if let Some(owner) = NameOwner::in_view(&monitor.service, view) {
                    self.leave.start(Action::Leave(departure, owner), plan)
                }
            }
            None if repairs || leaves => plan.extend(picker.plan(view, clock)),
            _ => {}
        }
    }

    /// What the operator can do about a node that is stuck, and whether rejoin does it.
    pub fn hint(
        &self,
        monitor: &NodeMonitor,
        view: &ServerView,
        would_join: bool,
        clock: &mut Clock,
    ) -> Option<String> {
        let node = monitor.node().filter(|_| monitor.stuck().is_some())?;
        let mut by_itself = |gate: &Gate, key: &str, when: &str| match gate.obstacle(clock) {
            Some(Obstacle::NotAllowed) => {
                format!("If you set {key} in [swarm], rejoin does that for you.")
            }
            Some(Obstacle::DidNotHelp) => {
                "rejoin has tried that, and it did not help. Look at dockerd's log.".into()
            }
            Some(Obstacle::TooSoon) => {
                "rejoin did that a short time ago, and does not repeat it yet.".into()
            }
            None => format!("Unless it is paused or only observes, rejoin does that {when}."),
        };
        Some(if is_repairable(monitor) && !self.would_leave(monitor) {
            let manager = view.current.as_ref()?.healthy.addresses().next()?;
            format!(
                r#"Stop Docker. In {}/swarm, write [{{"addr":"{manager}"}}] to state.json, and set RemoteAddr to that address in docker-state.json. Start Docker. {}"#,
                node.data_folder.display(),
                by_itself(&self.repair, "restart", "soon")
            )
        } else if was_always_a_worker(monitor) {
            let when =
                format!("after dead_after ({})", humantime::format_duration(self.dead_after));
            let by_itself = by_itself(&self.leave, "allow_leave", &when);
            format!("Run `docker swarm leave` here. {by_itself} {}", after_leave(would_join))
        } else if node.manager_data == ManagerData::Unknown {
            let problem = node.unseen_data_folder();
            format!("{}. {}", problem.message, problem.hint)
        } else {
            "This host is or was a manager, so rejoin never leaves its swarm. Back up its data, then run `docker swarm leave`.".into()
        })
    }
}
