//! Calls to the local Docker.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::identity;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::{
    Control, JoinToken, ListedNode, LocalState, ManagerData, Node, NodeReading, Swarm,
};
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason};
use crate::system::files::off_thread;
use crate::system::http::json::or_default;
use crate::system::http::{Call, Client, Location, json};

const MANAGER_PORT: NonZeroU16 = NonZeroU16::new(2377).unwrap();
/// Docker gives up on a join after 20 s, and a leave waits for a join that goes on behind it.
const CHANGE_TIMEOUT: Duration = secs(90);

pub struct Docker(Client);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    swarm: SwarmInfo,
    docker_root_dir: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SwarmInfo {
    #[serde(rename = "NodeID")]
    node_id: String,
    node_addr: String,
    local_node_state: LocalState,
    control_available: bool,
    error: String,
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

#[derive(Deserialize)]
struct SwarmEntry {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "JoinTokens")]
    tokens: WorkerToken,
}

/// The manager token beside it is not kept.
#[derive(Deserialize)]
struct WorkerToken {
    #[serde(rename = "Worker")]
    worker: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeEntry {
    #[serde(rename = "ID")]
    id: String,
    status: NodeStatus,
    manager_status: Option<Peer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NodeStatus {
    state: String,
}

#[derive(Deserialize)]
struct ErrorReply {
    message: String,
}

impl Docker {
    pub fn new(socket: PathBuf) -> Self {
        Self(Client::new(Location::Unix(socket).into()))
    }

    /// Speaks the daemon's own API version: old daemons refuse new ones, and new daemons old ones.
    async fn call(&self, call: Call) -> Result<Vec<u8>, String> {
        let ping = self.0.call(Call::get("/_ping")).await.map_err(|error| error.to_string())?;
        let is_version =
            |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let version = ping.header("api-version").filter(is_version).ok_or("it is not Docker")?;
        let call = Call { path: format!("/v{version}{}", call.path), limit: 64 << 20, ..call };
        let reply = self.0.call(call).await.map_err(|error| error.to_string())?;
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        Err(json::parse(&reply.body)
            .map_or(format!("HTTP {}", reply.status), |ErrorReply { message }| message))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, deadline: Duration) -> Result<T, String> {
        Ok(json::parse(&self.call(Call::get(path).within(deadline)).await?)?)
    }

    pub async fn read_node(&self) -> NodeReading {
        // A manager without quorum is slow to answer even this.
        let Info { swarm: info, docker_root_dir } = match self.get("/info", secs(15)).await {
            Ok(info) => info,
            Err(why) => return self.unreachable(&why),
        };
        let (identity, manager_data) =
            off_thread(move || identity::on_disk(&docker_root_dir)).await;
        let (certified_id, cluster) =
            identity.map(|identity| (identity.node, identity.cluster)).unzip();
        let mut known_managers: Vec<Endpoint> =
            info.remote_managers.iter().filter_map(|peer| peer.address.parse().ok()).collect();
        known_managers.sort();
        let control = match info.control_available {
            true => Some(Control { advertised: info.advertised(), swarm: self.swarm().await }),
            false => None,
        };
        NodeReading::Read(Box::new(Node {
            state: info.local_node_state,
            error: info.error,
            id: Some(info.node_id).filter(|id| identity::is_id(id)).or(certified_id),
            cluster,
            known_managers,
            manager_data: if control.is_some() { ManagerData::Present } else { manager_data },
            control,
        }))
    }

    fn unreachable(&self, why: &str) -> NodeReading {
        let message = format!("Docker at {}: {why}", self.0.settings.location);
        if why.contains("Permission denied") {
            let hint = "Run rejoin as root, or in the socket's group.";
            return NodeReading::Denied(Problem::new(Reason::AgentDenied, message).hint(hint));
        }
        let hint = "Check that dockerd runs, and that [swarm] socket is its socket.";
        NodeReading::Unreachable(Problem::new(Reason::AgentUnreachable, message).hint(hint))
    }

    /// Only a manager that can reach its leader answers this.
    pub async fn swarm(&self) -> Result<Swarm, String> {
        let SwarmEntry { id, tokens } = self.get("/swarm", secs(3)).await?;
        let worker_token =
            JoinToken::parse(&tokens.worker, "Docker's reply").map_err(|why| why.message)?;
        Ok(Swarm { id, worker_token })
    }

    pub async fn nodes(&self) -> Result<Vec<ListedNode>, String> {
        let entries: Vec<NodeEntry> = self.get("/nodes", secs(20)).await?;
        let listed = entries.into_iter().map(|entry| ListedNode {
            id: entry.id,
            is_ready: match entry.status.state.as_str() {
                "ready" => Some(true),
                "down" => Some(false),
                _ => None,
            },
            manager_address: entry.manager_status.and_then(|peer| peer.address.parse().ok()),
        });
        Ok(listed.collect())
    }

    /// Docker tries only the first address that it is given, so it gets one.
    pub async fn join(
        &self,
        manager: &Endpoint,
        token: &JoinToken,
        settings: &SwarmSettings,
    ) -> Result<(), Problem> {
        let request = json!({
            "ListenAddr": settings.listen_addr,
            "AdvertiseAddr": settings.advertise_addr,
            "DataPathAddr": settings.data_path_addr,
            "RemoteAddrs": [manager],
            "JoinToken": token.secret.expose(),
        });
        let call = Call::new(Method::POST, "/swarm/join").within(CHANGE_TIMEOUT);
        let outcome = self.call(Call { body: request.to_string().into(), ..call }).await;
        outcome
            .map(drop)
            .map_err(|why| explain_join(&why.replace(token.secret.expose(), "[redacted]")))
    }

    /// Never forced, so Docker itself refuses on a working manager.
    pub async fn leave(&self) -> Result<(), Problem> {
        let outcome =
            self.call(Call::new(Method::POST, "/swarm/leave").within(CHANGE_TIMEOUT)).await;
        outcome.map(drop).map_err(|why| {
            Problem::new(Reason::ReloadFailed, "Docker did not leave its swarm").detail(why)
        })
    }
}

impl SwarmInfo {
    fn advertised(&self) -> Option<Endpoint> {
        let own = self.remote_managers.iter().find(|peer| peer.node_id == self.node_id);
        let port = own.and_then(|peer| peer.address.rsplit(':').next()?.parse().ok());
        Some(Endpoint { host: self.node_addr.parse().ok()?, port: port.unwrap_or(MANAGER_PORT) })
    }
}

fn explain_join(why: &str) -> Problem {
    let mentions = |words: &[&str]| words.iter().any(|record| why.contains(record));
    let problem = if mentions(&["remote CA does not match"]) {
        Problem::new(Reason::WrongCluster, "the token is from another swarm than the managers'")
    } else if mentions(&["invalid join token"]) {
        Problem::new(Reason::TokenMalformed, "Docker cannot read the token")
    } else if mentions(&["join token"]) {
        Problem::new(
            Reason::TokenRejected,
            "the managers refuse the token; it may have been rotated",
        )
    } else if mentions(&["rpc error", "Timeout was reached"]) {
        Problem::new(Reason::ServersUnreachable, "a manager answers, but could not take the join")
    } else {
        Problem::new(Reason::ReloadFailed, "Docker could not join")
            .hint("See the detail in `rejoin status`, and check listen_addr and advertise_addr.")
    };
    problem.detail(why)
}
