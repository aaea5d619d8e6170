//! The keys that managers publish, and their formats.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::consul::{KvEntry, KvWrite};
use crate::model::{Endpoint, Problem, Reason, Secret};

/// Every key carries this in its flags. A token's value is bare, so that scripts can use it.
pub const VERSION: u64 = 1;

/// Every worker can read the keys under it.
pub fn prefix(service: &str) -> String {
    format!("rejoin/{service}/")
}

/// For keys that workers must not read. It is outside `rejoin/`, which a policy may grant whole.
pub fn managers_prefix(service: &str) -> String {
    format!("rejoin-managers/{service}/")
}

pub fn cluster_key(service: &str) -> String {
    format!("{}cluster", prefix(service))
}

pub fn node_key(service: &str, id: &str) -> String {
    format!("{}nodes/{id}", prefix(service))
}

/// The operator writes it, with the bare ID of the swarm that is to have the name.
pub fn handover_key(service: &str) -> String {
    format!("{}handover", prefix(service))
}

/// It exists while a node is being pruned, so that no manager takes that for an operator's removal.
pub fn pruning_key(service: &str, id: &str) -> String {
    format!("{}pruned/{id}", prefix(service))
}

pub fn manager_token_key(service: &str) -> String {
    format!("{}manager-token", managers_prefix(service))
}

/// Each host's key of the roster has this, a slash and its hostname.
pub fn roster_prefix(service: &str) -> String {
    format!("{}lock", managers_prefix(service))
}

/// Which swarm owns the service's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub version: u64,
    pub id: String,
    pub managers: Vec<Endpoint>,
}

/// The managers' record on one node. Each node has its own key, so a worker reads only one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub version: u64,
    pub cluster: String,
    pub state: NodeState,
    /// It was removed by `prune_after`, and not by an operator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pruned: bool,
    /// The hosts that take turns at being this node, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Ready,
    Down,
    Removed,
}

/// A blank manager says that it is there, and perhaps that it wants the turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RosterEntry {
    pub version: u64,
    /// The random name of the process, while it wants or has the turn.
    pub holder: Option<String>,
    /// It knows of no swarm, and would create one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub founder: bool,
    /// A random text, so that each write is a change.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub beat: String,
}

/// `None` for a value that is corrupt, or from a newer release.
pub fn decode<T: DeserializeOwned>(value: &Secret) -> Option<T> {
    let json: serde_json::Value = serde_json::from_str(value.expose()).ok()?;
    (json.get("version")? == VERSION).then(|| serde_json::from_value(json).ok())?
}

pub fn encode(record: &impl Serialize) -> Secret {
    Secret::new(serde_json::to_string(record).unwrap_or_default())
}

/// A manager must not write beside keys that it may misread.
pub fn check_formats(entries: &[KvEntry]) -> Result<(), Problem> {
    let Some(newer) = entries.iter().find(|entry| entry.flags > VERSION) else { return Ok(()) };
    let message =
        format!("the key {} is in format {}, from a newer rejoin", newer.key, newer.flags);
    Err(Problem::new(Reason::WriteFailed, message).hint("Upgrade rejoin on this manager."))
}

/// A check-and-set of `key`, which was read as `entry`.
pub fn replace(key: String, entry: Option<&KvEntry>, value: Secret) -> KvWrite {
    let unless_changed_since = entry.map_or(0, |entry| entry.index);
    KvWrite::Set { key, value, flags: VERSION, unless_changed_since }
}
