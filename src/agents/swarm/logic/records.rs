//! What managers publish: the keys under `rejoin/SERVICE/`, and the service's metadata.

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{JoinToken, ListedNode, Swarm};
use crate::consul::{KvEntry, KvWrite};
use crate::engine::ServerView;
use crate::model::{Endpoint, Problem, Reason, Secret, Server};

/// Every key carries this in its flags. The token's value is bare, so that scripts can use it.
pub const VERSION: u64 = 1;
const MAX_REMOVALS_KEPT: usize = 1000;

const META_CLUSTER: &str = "swarm_cluster";
const META_CA: &str = "swarm_ca";
/// Present only while the manager keeps the keys up to date.
const META_TOKEN: &str = "swarm_token_sha256";
const META_QUORUM: &str = "swarm_quorum";

pub fn prefix(service: &str) -> String {
    format!("rejoin/{service}/")
}

pub fn cluster_key(service: &str) -> String {
    format!("{}cluster", prefix(service))
}

pub fn node_key(service: &str, id: &str) -> String {
    format!("{}nodes/{id}", prefix(service))
}

/// Which swarm owns the service's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub version: u64,
    pub id: String,
    pub managers: Vec<Endpoint>,
}

/// The managers' record on one node. A key each keeps a worker's cost apart from the fleet's size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub version: u64,
    pub cluster: String,
    pub state: NodeState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Ready,
    Down,
    Removed,
}

/// `None` for a value that is corrupt, or from a newer release.
pub fn decode<T: DeserializeOwned>(value: &Secret) -> Option<T> {
    let json: serde_json::Value = serde_json::from_str(value.expose()).ok()?;
    (json.get("version")? == VERSION).then(|| serde_json::from_value(json).ok())?
}

fn encode(record: &impl Serialize) -> Secret {
    Secret::new(serde_json::to_string(record).unwrap_or_default())
}

/// The keys as they were read, by name.
pub struct KvSnapshot<'a> {
    pub service: &'a str,
    pub entries: HashMap<&'a str, &'a KvEntry>,
}

impl<'a> KvSnapshot<'a> {
    pub fn new(service: &'a str, entries: &'a [KvEntry]) -> Result<Self, Problem> {
        if let Some(newer) = entries.iter().find(|entry| entry.flags > VERSION) {
            let message =
                format!("the key {} is in format {}, from a newer rejoin", newer.key, newer.flags);
            return Err(
                Problem::new(Reason::WriteFailed, message).hint("Upgrade rejoin on this manager.")
            );
        }
        Ok(Self {
            service,
            entries: entries.iter().map(|entry| (entry.key.as_str(), entry)).collect(),
        })
    }

    pub fn owner(&self) -> Option<Cluster> {
        decode(&self.entries.get(cluster_key(self.service).as_str())?.value)
    }

    /// The write that makes `key` hold `value`, unless it does already.
    fn set(&self, key: String, value: Secret) -> Option<KvWrite> {
        let entry = self.entries.get(key.as_str());
        let unless_changed_since = entry.map_or(0, |entry| entry.index);
        let differs = entry.is_none_or(|entry| entry.value != value);
        differs.then_some(KvWrite::Set { key, value, flags: VERSION, unless_changed_since })
    }

    /// What it takes to match Docker. The claim to the name comes first, and the rest depend on it.
    pub fn changes(&self, token_key: &str, swarm: &Swarm, nodes: &[ListedNode]) -> Vec<KvWrite> {
        let mut managers: Vec<_> =
            nodes.iter().filter_map(|node| node.manager_address.clone()).collect();
        managers.sort();
        let cluster = Cluster { version: VERSION, id: swarm.id.clone(), managers };
        let record =
            |state| encode(&NodeRecord { version: VERSION, cluster: swarm.id.clone(), state });
        let mut writes = Vec::new();
        writes.extend(self.set(cluster_key(self.service), encode(&cluster)));
        writes.extend(self.set(token_key.to_owned(), swarm.worker_token.secret.clone()));

        let folder = node_key(self.service, "");
        let mut unlisted: BTreeMap<&str, &KvEntry> = self
            .entries
            .iter()
            .filter_map(|(key, entry)| Some((key.strip_prefix(&folder)?, *entry)))
            .collect();
        for node in nodes {
            unlisted.remove(node.id.as_str());
            let state =
                node.is_ready.map(|ready| if ready { NodeState::Ready } else { NodeState::Down });
            writes.extend(
                state.and_then(|state| self.set(node_key(self.service, &node.id), record(state))),
            );
        }
        let mut removals = Vec::new();
        for entry in unlisted.into_values() {
            match decode::<NodeRecord>(&entry.value) {
                // Kept even from an earlier swarm, for a worker that has yet to hear of it.
                Some(NodeRecord { state: NodeState::Removed, .. }) => removals.push(entry),
                Some(old) if old.cluster == swarm.id => {
                    writes.extend(self.set(entry.key.clone(), record(NodeState::Removed)))
                }
                Some(_) => writes.push(KvWrite::Delete { key: entry.key.clone() }),
                None => {}
            }
        }
        removals.sort_by_key(|entry| std::cmp::Reverse(entry.index));
        let oldest = removals.into_iter().skip(MAX_REMOVALS_KEPT);
        writes.extend(oldest.map(|entry| KvWrite::Delete { key: entry.key.clone() }));
        writes
    }
}

/// A manager's metadata. `token` is given while it keeps the keys up to date.
pub fn meta(
    cluster: &str,
    has_quorum: bool,
    token: Option<&JoinToken>,
) -> BTreeMap<String, String> {
    let mut pairs = vec![(META_CLUSTER, cluster.to_owned()), (META_QUORUM, has_quorum.to_string())];
    pairs.extend(
        token
            .into_iter()
            .flat_map(|token| [(META_CA, token.ca.clone()), (META_TOKEN, token.fingerprint())]),
    );
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn has(server: &Server, name: &str, value: &str) -> bool {
    server.meta.get(name).is_some_and(|found| found == value)
}

pub fn has_passing_manager(view: &ServerView, cluster: &str) -> bool {
    view.current
        .iter()
        .flat_map(|found| found.healthy.iter())
        .any(|server| has(server, META_CLUSTER, cluster))
}

pub fn other_passing_swarm(view: &ServerView, own: &str) -> Option<Cluster> {
    let passing = || view.current.iter().flat_map(|found| found.healthy.iter());
    let id = passing().filter_map(|server| server.meta.get(META_CLUSTER)).find(|id| *id != own)?;
    let managers = passing().filter(|server| has(server, META_CLUSTER, id));
    Some(Cluster {
        version: VERSION,
        id: id.clone(),
        managers: managers.map(|server| server.address.clone()).collect(),
    })
}

/// Whether this swarm's managers say that they have no quorum.
pub fn has_lost_quorum(view: &ServerView, cluster: &str) -> bool {
    let mut failing = view.current.iter().flat_map(|found| found.failing.iter());
    !has_passing_manager(view, cluster)
        && failing.any(|one| has(one, META_CLUSTER, cluster) && has(one, META_QUORUM, "false"))
}

/// The passing managers that keep the keys up to date, according to a fresh answer from Consul.
pub struct Publishers<'a> {
    pub cluster: &'a str,
    servers: Vec<&'a Server>,
}

impl<'a> Publishers<'a> {
    /// `None` if there are none, or if for a moment they are of two swarms.
    pub fn in_view(view: &'a ServerView) -> Option<Self> {
        let healthy = view.current.as_ref()?.healthy.iter().map(AsRef::as_ref);
        let servers: Vec<&Server> =
            healthy.filter(|server: &&Server| server.meta.contains_key(META_TOKEN)).collect();
        let cluster = servers.first()?.meta.get(META_CLUSTER)?;
        servers
            .iter()
            .all(|server| has(server, META_CLUSTER, cluster))
            .then_some(Self { cluster, servers })
    }

    /// Spares Docker a join that fails after 10 s, or that would make this host a manager.
    pub fn check(&self, token: &JoinToken) -> Result<(), Problem> {
        let any_has =
            |name, value: &str| self.servers.iter().any(|server| has(server, name, value));
        if any_has(META_TOKEN, &token.fingerprint()) {
            Ok(())
        } else if any_has(META_CA, &token.ca) {
            let message =
                "the token is not the swarm's worker token; it was rotated, or is a manager token";
            Err(Problem::new(Reason::TokenRejected, message))
        } else {
            Err(Problem::new(
                Reason::WrongCluster,
                "the token is from another swarm than the managers'",
            ))
        }
    }
}
