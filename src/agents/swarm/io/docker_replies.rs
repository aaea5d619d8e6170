//! The parts of Docker's replies that rejoin reads.

use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::Deserialize;

use crate::agents::swarm::logic::{JoinToken, ListedManager, ListedNode, LocalState, Swarm};
use crate::model::Endpoint;
use crate::model::text::one_line;
use crate::system::http::json::or_default;

const MANAGER_PORT: NonZeroU16 = NonZeroU16::new(2377).unwrap();
/// A node chooses its own hostname, and we publish it.
const MAX_NAME_CHARS: usize = 255;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Info {
    pub swarm: SwarmInfo,
    #[serde(default)]
    name: String,
    pub docker_root_dir: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SwarmInfo {
    #[serde(rename = "NodeID")]
    pub node_id: String,
    node_addr: String,
    pub local_node_state: LocalState,
    pub control_available: bool,
    pub error: String,
    #[serde(default, deserialize_with = "or_default")]
    remote_managers: Vec<Peer>,
}

#[derive(Deserialize)]
struct Peer {
    #[serde(rename = "NodeID", default)]
    node_id: String,
    #[serde(rename = "Addr")]
    address: String,
}

impl Info {
    pub fn hostname(&self) -> String {
        one_line(&self.name, MAX_NAME_CHARS)
    }
}

impl SwarmInfo {
    pub fn advertised(&self) -> Option<Endpoint> {
        let own = self.remote_managers.iter().find(|peer| peer.node_id == self.node_id);
        let port = own.and_then(|peer| peer.address.rsplit(':').next()?.parse().ok());
        Some(Endpoint { host: self.node_addr.parse().ok()?, port: port.unwrap_or(MANAGER_PORT) })
    }

    pub fn known_managers(&self) -> Vec<Endpoint> {
        let mut managers: Vec<Endpoint> =
            self.remote_managers.iter().filter_map(|peer| peer.address.parse().ok()).collect();
        managers.sort();
        managers
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SwarmEntry {
    #[serde(rename = "ID")]
    pub id: String,
    join_tokens: Tokens,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tokens {
    worker: String,
    manager: String,
}

fn token(text: &str) -> Result<JoinToken, String> {
    JoinToken::parse(text, "Docker's reply").map_err(|why| why.message)
}

impl SwarmEntry {
    /// It leaves the manager token out.
    pub fn into_swarm(self) -> Result<Swarm, String> {
        Ok(Swarm { id: self.id, worker_token: token(&self.join_tokens.worker)? })
    }

    pub fn manager_token(&self) -> Result<JoinToken, String> {
        token(&self.join_tokens.manager)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NodeEntry {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    description: Description,
    status: NodeStatus,
    manager_status: Option<ManagerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NodeSpec {
    role: String,
    availability: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Description {
    hostname: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NodeStatus {
    state: String,
    addr: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ManagerStatus {
    addr: String,
    leader: bool,
    reachability: String,
}

impl From<NodeEntry> for ListedNode {
    fn from(entry: NodeEntry) -> Self {
        Self {
            id: entry.id,
            is_ready: match entry.status.state.as_str() {
                "ready" => Some(true),
                "down" => Some(false),
                _ => None,
            },
            hostname: one_line(&entry.description.hostname, MAX_NAME_CHARS),
            address: one_line(&entry.status.addr, MAX_NAME_CHARS),
            is_promoted: entry.spec.role == "manager",
            is_drained: entry.spec.availability == "drain",
            manager: entry.manager_status.map(|status| ListedManager {
                address: status.addr.parse().ok(),
                is_reachable: status.reachability == "reachable",
                is_leader: status.leader,
            }),
        }
    }
}

#[derive(Deserialize)]
pub struct ErrorReply {
    pub message: String,
}
