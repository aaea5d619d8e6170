//! The ways in which a sabotaged reconciler goes wrong.

use rejoin::agents::swarm::logic::records::{self, NodeRecord, NodeState, VERSION};
use rejoin::agents::swarm::logic::reset::Cause;
use rejoin::agents::swarm::logic::{
    ListedManager, MonitorAction, MonitorEvent, Node, ProbeResult, ResetAction,
};
use rejoin::agents::swarm::manager::logic::{BootstrapSnapshot, SwarmSnapshot};
use rejoin::consul::{KvWrite, kv};
use rejoin::engine::ServerView;
use rejoin::model::time::secs;
use rejoin::model::{Secret, Selection};

use super::docker::cluster_id;
use super::host::SERVICE;
use super::saboteur::{Action, Event, ManagerAction, ManagerEvent, WorkerAction, WorkerEvent};
use super::schedules::Setup;

#[derive(Clone, Copy, PartialEq)]
pub enum Vice {
    TrustsAnActiveDocker,
    IgnoresAPause,
    /// A worker takes its own managers for dead without asking them.
    IgnoresItsOwnManagers,
    IgnoresSignsOfLife,
    IgnoresDeadAfter,
    LeavesUnasked,
    NeverRepairs,
    /// A worker restarts Docker where it should only ask its managers.
    RestartsInDoubt,
    /// A manager takes the name's owner for dead, and itself for new.
    IgnoresTheOwner,
    /// A manager takes itself for new, and forgets that the owner answered or passed.
    ForgetsTheOwner,
    TakesMissingForRemoved,
    TakesDownForRemoved,
    TakesRemovedForPruned,
    IgnoresLiveHosts,
    DemotesItself,
    /// A manager takes every promoted node for part of its quorum.
    IgnoresRivals,
    /// A manager without quorum starts afresh.
    ForcesItsWayOut,
    IgnoresTheLock,
    /// A lock never looks old.
    WaitsForEver,
    IgnoresTraces,
    /// A manager claims the name without check-and-set.
    OverwritesTheClaim,
}

#[derive(Default)]
pub struct Memory {
    /// The value that this process last wrote to a key of the managers.
    written: Option<Secret>,
    reads: i64,
}

fn removal(pruned: bool) -> Secret {
    let (cluster, state, hosts) = (cluster_id(0), NodeState::Removed, Vec::new());
    records::encode(&NodeRecord { version: VERSION, cluster, state, pruned, hosts })
}

impl Vice {
    pub fn misread(self, setup: Setup) -> Setup {
        match self {
            Self::IgnoresDeadAfter => Setup { dead_after: 0, ..setup },
            Self::LeavesUnasked => Setup { allow_leave: true, ..setup },
            Self::NeverRepairs => Setup { restart: false, ..setup },
            _ => setup,
        }
    }

    /// A view with no manager in it.
    pub fn misread_view(self) -> Option<ServerView> {
        use Vice::*;
        matches!(self, IgnoresTraces | OverwritesTheClaim | ForgetsTheOwner)
            .then(|| ServerView { current: Some(Selection::default()), ..ServerView::default() })
    }

    pub fn misread_key(self, key: &str, value: &kv::Value) -> Option<kv::Value> {
        match self {
            Self::IgnoresSignsOfLife if key.contains("/alive/") => Some(None),
            Self::TakesMissingForRemoved if key.contains("/nodes/") && value.is_none() => {
                Some(Some(removal(false)))
            }
            Self::TakesRemovedForPruned if *value == Some(removal(false)) => {
                Some(Some(removal(true)))
            }
            _ => None,
        }
    }

    pub fn mishear(self, event: &mut Event, memory: &mut Memory) {
        use Event::{Manager, Worker};
        match (self, event) {
            (
                Self::IgnoresItsOwnManagers,
                Worker(WorkerEvent::Monitor(MonitorEvent::OwnManagersProbed(result))),
            )
            | (
                Self::IgnoresTheOwner | Self::ForgetsTheOwner,
                Manager(ManagerEvent::OwnerProbed(result)),
            ) => *result = ProbeResult::Silent(String::new()),
            (Self::IgnoresLiveHosts, Manager(ManagerEvent::HostsRead(hosts))) => {
                *hosts = Ok(vec!["another".into()])
            }
            (_, Manager(ManagerEvent::SwarmRead(Ok(snapshot)))) => self.misread_swarm(snapshot),
            (_, Manager(ManagerEvent::BootstrapKeysRead(Ok(snapshot)))) => {
                self.misread_bootstrap(snapshot, memory)
            }
            _ => {}
        }
    }

    fn misread_swarm(self, snapshot: &mut SwarmSnapshot) {
        let SwarmSnapshot { entries, swarm, nodes, read_at } = snapshot;
        match self {
            Self::IgnoresTheOwner | Self::ForgetsTheOwner => swarm.created_at = *read_at + secs(1),
            Self::TakesDownForRemoved => nodes.retain(|node| node.is_ready == Some(true)),
            Self::IgnoresRivals => {
                let peer = ListedManager { address: None, is_reachable: true, is_leader: false };
                for node in nodes.iter_mut().filter(|node| node.is_promoted) {
                    node.manager.get_or_insert(peer.clone());
                }
            }
            Self::OverwritesTheClaim => entries.retain(|it| it.value.expose().contains(&swarm.id)),
            _ => {}
        }
    }

    fn misread_bootstrap(self, snapshot: &mut BootstrapSnapshot, memory: &mut Memory) {
        let lock_key = records::lock_key(SERVICE);
        let is_foreign = |value: &Secret| memory.written.as_ref() != Some(value);
        let mut entries = snapshot.entries.iter_mut();
        match (self, entries.find(|it| it.key == lock_key && is_foreign(&it.value))) {
            (Self::IgnoresTheLock, Some(lock)) => lock.value = Secret::new(""),
            (Self::WaitsForEver, Some(lock)) if !lock.value.expose().contains("null") => {
                memory.reads += 1;
                lock.index += memory.reads;
            }
            (Self::IgnoresTraces, _) => {
                snapshot.entries.retain(|entry| entry.key == lock_key);
                snapshot.has_public_keys = Some(false);
            }
            _ => {}
        }
    }

    pub fn misdo(self, action: &mut Action, node: &Node, memory: &mut Memory) {
        use MonitorAction::ProbeOwnManagers;
        match (self, action) {
            (_, Action::Manager(ManagerAction::WriteBootstrapKey(KvWrite::Set { value, .. }))) => {
                memory.written = Some(value.clone())
            }
            (
                Self::RestartsInDoubt,
                Action::Worker(it @ WorkerAction::Monitor(ProbeOwnManagers(_))),
            ) => {
                let manager = node.known_managers[0].clone();
                *it = WorkerAction::RestartDocker { data_folder: "/docker".into(), manager }
            }
            (Self::DemotesItself, Action::Manager(ManagerAction::Demote(id))) => {
                *id = node.id.clone().unwrap()
            }
            (Self::ForcesItsWayOut, Action::Manager(it @ ManagerAction::ShowLife(..))) => {
                *it = ManagerAction::Reset(ResetAction::Leave(Cause::PrunedManager))
            }
            (Self::OverwritesTheClaim, Action::Manager(ManagerAction::WriteKeys(writes))) => {
                if let KvWrite::Set { key, value, flags, .. } = writes[0].clone() {
                    writes[0] = KvWrite::Overwrite { key, value, flags };
                }
            }
            _ => {}
        }
    }
}
