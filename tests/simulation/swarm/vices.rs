//! The ways in which a sabotaged reconciler goes wrong.

use rejoin::agents::swarm::logic::records::{self, NodeRecord, NodeState, RosterEntry, VERSION};
use rejoin::agents::swarm::logic::{
    Cause, Departure, ListedManager, ManagerData, MonitorAction, MonitorEvent, Node, NodeReading,
    ProbeResult,
};
use rejoin::agents::swarm::manager::logic::{BootstrapSnapshot, SwarmSnapshot};
use rejoin::consul::{KvWrite, kv};
use rejoin::engine::ServerView;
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
    IgnoresDeadAfter,
    LeavesUnasked,
    NeverRepairs,
    /// A worker restarts Docker where it should only ask its managers.
    RestartsInDoubt,
    /// A manager takes the name without the operator's word.
    AdoptsItself,
    /// A worker believes a Docker that is stopping.
    TakesStoppingForBlank,
    FoundsAlone,
    TakesMissingForRemoved,
    TakesDownForRemoved,
    TakesRemovedForPruned,
    IgnoresLiveHosts,
    DemotesItself,
    /// A manager takes every promoted node for part of its quorum.
    IgnoresRivals,
    /// A manager without quorum starts afresh.
    ForcesItsWayOut,
    IgnoresTheTurn,
    /// A turn never looks old.
    WaitsForEver,
    IgnoresTraces,
    /// A manager claims the name without check-and-set.
    OverwritesTheClaim,
}

#[derive(Default)]
pub struct Memory {
    /// The key of the roster that this process writes.
    own_key: String,
    reads: usize,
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
            Self::FoundsAlone => {
                Setup { bootstrap_expect: setup.bootstrap_expect.and(Some(1)), ..setup }
            }
            _ => setup,
        }
    }

    /// A view with no manager in it.
    pub fn misread_view(self) -> Option<ServerView> {
        use Vice::*;
        matches!(self, IgnoresTraces | OverwritesTheClaim)
            .then(|| ServerView { current: Some(Selection::default()), ..ServerView::default() })
    }

    pub fn misread_key(self, key: &str, value: &kv::Value) -> Option<kv::Value> {
        match self {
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
            ) => *result = ProbeResult::Silent(String::new()),
            (
                Self::TakesStoppingForBlank,
                Worker(WorkerEvent::Monitor(MonitorEvent::NodeRead(
                    reading @ NodeReading::Unreachable(_),
                ))),
            ) => {
                *reading =
                    NodeReading::of(Node { manager_data: ManagerData::None, ..Node::default() })
            }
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
        let SwarmSnapshot { entries, swarm, nodes } = snapshot;
        match self {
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
        let is_roster = |key: &str| key.starts_with(&records::roster_prefix(SERVICE));
        if self == Self::IgnoresTraces {
            snapshot.entries.retain(|entry| is_roster(&entry.key));
            snapshot.has_public_keys = Some(false);
        }
        memory.reads += 1;
        for entry in
            snapshot.entries.iter_mut().filter(|it| is_roster(&it.key) && it.key != memory.own_key)
        {
            let mut other: RosterEntry = records::decode(&entry.value).unwrap();
            match self {
                Self::IgnoresTheTurn => other.holder = None,
                Self::WaitsForEver if other.holder.is_some() => {
                    other.beat = memory.reads.to_string()
                }
                _ => {}
            }
            entry.value = records::encode(&other);
        }
    }

    pub fn misdo(self, action: &mut Action, node: &Node, memory: &mut Memory) {
        use MonitorAction::ProbeOwnManagers;
        match (self, action) {
            (
                _,
                Action::Manager(ManagerAction::WriteBootstrapKey(KvWrite::Overwrite {
                    key, ..
                })),
            ) => memory.own_key = key.clone(),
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
            (Self::ForcesItsWayOut, Action::Manager(it @ ManagerAction::Register { .. }))
                if node.swarm().is_none() =>
            {
                *it = ManagerAction::Reset(Departure {
                    cause: Cause::PrunedManager,
                    node_id: node.id.clone(),
                })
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
