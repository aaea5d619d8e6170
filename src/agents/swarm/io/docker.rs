//! Calls to the local Docker.

use std::path::PathBuf;
use std::time::Duration;

use hyper::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::activation::{ActivationGuard, STOPPED};
use super::docker_replies::{ErrorReply, Info, NodeEntry, SwarmEntry};
use super::handshake::handshake;
use super::identity;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::{
    Control, JoinToken, ListedNode, ManagerData, Node, NodeReading, Swarm,
};
use crate::model::text::url_part;
use crate::model::time::secs;
use crate::model::{ClusterNode, Endpoint, Presence, Problem, Reason};
use crate::system::files::off_thread;
use crate::system::http::{Call, Client, Location, json};

/// Docker gives up on a join after 20 s, and a leave waits for a join that goes on behind it.
const CHANGE_TIMEOUT: Duration = secs(90);
/// The list of a large swarm's nodes takes many megabytes.
const MAX_BYTES: usize = 64 << 20;

pub struct Docker(Client);

impl Docker {
    pub fn new(socket: PathBuf) -> Self {
        Self(Client::guarded(Location::Unix(socket.clone()), ActivationGuard::new(socket)))
    }

    /// Speaks the daemon's own API version: old daemons refuse new ones, and new daemons old ones.
    async fn call(&self, call: Call) -> Result<Vec<u8>, String> {
        let ping = self.0.call(Call::get("/_ping")).await.map_err(|error| error.to_string())?;
        let is_version =
            |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let version = ping.header("api-version").filter(is_version).ok_or("it is not Docker")?;
        let call = Call { path: format!("/v{version}{}", call.path), limit: MAX_BYTES, ..call };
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
        let info: Info = match self.get("/info", secs(15)).await {
            Ok(info) => info,
            Err(why) => return self.unreachable(&why),
        };
        let (hostname, Info { swarm: info, docker_root_dir, .. }) = (info.hostname(), info);
        let data_folder = docker_root_dir.clone();
        let (identity, certificate, manager_data) =
            off_thread(move || identity::on_disk(&docker_root_dir)).await;
        let (certified_id, cluster) =
            identity.map(|identity| (identity.node, identity.cluster)).unzip();
        let control = match info.control_available {
            true => Some(self.control(info.advertised()).await),
            false => None,
        };
        NodeReading::of(Node {
            state: info.local_node_state,
            known_managers: info.known_managers(),
            error: info.error,
            id: Some(info.node_id).filter(|id| identity::is_id(id)).or(certified_id),
            cluster,
            hostname,
            certificate,
            data_folder,
            manager_data: if control.is_some() { ManagerData::Present } else { manager_data },
            control,
        })
    }

    /// Only a manager has this list.
    pub async fn cluster_nodes(self) -> Result<Vec<ClusterNode>, String> {
        let node = |it: ListedNode| ClusterNode {
            presence: match (it.is_ready, it.is_drained) {
                (Some(false), true) => Presence::Retired,
                (Some(false), false) => Presence::Down,
                _ => Presence::Up,
            },
            name: it.hostname,
            address: it.address,
            group: String::new(),
        };
        Ok(self.nodes().await?.into_iter().map(node).collect())
    }

    async fn control(&self, advertised: Option<Endpoint>) -> Control {
        let path = format!("/nodes?filters={}", url_part(r#"{"role":{"manager":true}}"#));
        let (swarm, mut managers) = match tokio::try_join!(self.swarm(), self.list(&path, secs(3)))
        {
            Ok((swarm, managers)) => (Ok(swarm), managers),
            Err(why) => (Err(why), Vec::new()),
        };
        managers.retain(|node| node.manager.is_some());
        let is_unreached = match (&swarm, &advertised, &managers[..]) {
            (Ok(swarm), Some(address), [only]) => !self.is_reached(address, swarm, only).await,
            _ => false,
        };
        Control { advertised, swarm, managers, is_unreached }
    }

    /// For a manager that has no peer to vouch for its address. Behind NAT it may not reach itself,
    /// and then a worker's session is the proof.
    async fn is_reached(&self, address: &Endpoint, swarm: &Swarm, own: &ListedNode) -> bool {
        let is_connected = |node: &ListedNode| node.id != own.id && node.is_ready == Some(true);
        handshake(address).await.is_ok_and(|(_, cluster)| cluster == swarm.id)
            || self.list("/nodes", secs(3)).await.is_ok_and(|nodes| nodes.iter().any(is_connected))
    }

    fn unreachable(&self, why: &str) -> NodeReading {
        let message = format!("Docker at {}: {why}", self.0.settings.location);
        if why.contains("Permission denied") {
            let hint = "Run rejoin as root, or in the socket's group.";
            return NodeReading::Denied(Problem::new(Reason::AgentDenied, message).hint(hint));
        }
        let hint = match why {
            STOPPED => "Run `systemctl start docker`. rejoin does not start it.",
            _ => {
                "Check that dockerd is running, and that [swarm] socket is the path of its socket."
            }
        };
        NodeReading::Unreachable(Problem::new(Reason::AgentUnreachable, message).hint(hint))
    }

    /// Only a manager that can reach its leader answers this.
    pub async fn swarm(&self) -> Result<Swarm, String> {
        self.get::<SwarmEntry>("/swarm", secs(3)).await?.into_swarm()
    }

    pub async fn nodes(&self) -> Result<Vec<ListedNode>, String> {
        self.list("/nodes", secs(20)).await
    }

    async fn list(&self, path: &str, deadline: Duration) -> Result<Vec<ListedNode>, String> {
        let entries: Vec<NodeEntry> = self.get(path, deadline).await?;
        Ok(entries.into_iter().map(ListedNode::from).collect())
    }

    async fn change(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(), String> {
        let call = Call::new(method, path).within(CHANGE_TIMEOUT);
        let body = body.map(Value::to_string).unwrap_or_default().into();
        self.call(Call { body, ..call }).await.map(drop)
    }

    pub async fn init(&self, settings: &SwarmSettings) -> Result<(), Problem> {
        let outcome = self.change(Method::POST, "/swarm/init", Some(&addresses(settings))).await;
        outcome.map_err(|why| explain_refusal("Docker could not create the swarm", &why))
    }

    /// Docker tries only the first address that it is given, so it gets one.
    pub async fn join(
        &self,
        manager: &Endpoint,
        token: &JoinToken,
        settings: &SwarmSettings,
    ) -> Result<(), Problem> {
        let mut request = addresses(settings);
        request["RemoteAddrs"] = json!([manager]);
        request["JoinToken"] = token.secret.expose().into();
        let outcome = self.change(Method::POST, "/swarm/join", Some(&request)).await;
        outcome.map_err(|why| explain_join(&why.replace(token.secret.expose(), "[redacted]")))
    }

    pub async fn leave(&self, force: bool) -> Result<(), Problem> {
        let path = if force { "/swarm/leave?force=true" } else { "/swarm/leave" };
        self.change(Method::POST, path, None).await.map_err(|why| {
            Problem::new(Reason::ReloadFailed, "Docker did not leave its swarm").detail(why)
        })
    }

    /// Docker refuses a demotion that would cost the quorum.
    pub async fn demote(&self, node: &str) -> Result<(), String> {
        let path = format!("/nodes/{}", url_part(node));
        let entry: Value = self.get(&path, secs(3)).await?;
        let (Some(spec), Some(version)) =
            (entry["Spec"].as_object(), entry["Version"]["Index"].as_u64())
        else {
            return Err("the reply does not describe a node".into());
        };
        // An update replaces the whole spec, with its labels and its availability.
        let mut spec = spec.clone();
        spec.insert("Role".into(), "worker".into());
        self.change(Method::POST, &format!("{path}/update?version={version}"), Some(&spec.into()))
            .await
    }

    /// Never forced, so Docker itself refuses a node that has come back.
    pub async fn remove(&self, node: &str) -> Result<(), String> {
        self.change(Method::DELETE, &format!("/nodes/{}", url_part(node)), None).await
    }
}

fn addresses(settings: &SwarmSettings) -> Value {
    json!({
        "ListenAddr": settings.listen_addr,
        "AdvertiseAddr": settings.advertise_addr,
        "DataPathAddr": settings.data_path_addr,
    })
}

fn explain_refusal(message: &str, why: &str) -> Problem {
    let problem = if why.contains("incompatible with swarm mode") {
        Problem::new(Reason::ReloadFailed, format!("{message}: {why}"))
            .hint("Turn that setting off in Docker's daemon.json, and restart Docker.")
    } else {
        Problem::new(Reason::ReloadFailed, message)
            .hint("See the detail in `rejoin status`, and check listen_addr and advertise_addr.")
    };
    problem.detail(why)
}

fn explain_join(why: &str) -> Problem {
    let mentions = |words: &[&str]| words.iter().any(|phrase| why.contains(phrase));
    let problem = if mentions(&["remote CA does not match"]) {
        Problem::new(Reason::WrongCluster, "the token and the managers belong to different swarms")
    } else if mentions(&["invalid join token"]) {
        Problem::new(Reason::TokenMalformed, "Docker cannot read the token")
    } else if mentions(&["join token"]) {
        Problem::new(
            Reason::TokenRejected,
            "the managers refuse the token; it may have been rotated",
        )
    } else if mentions(&["using its advertised address"]) {
        let message = "the managers cannot connect to this host's advertised address, so it cannot become a manager";
        Problem::new(Reason::ServerIsolated, message)
            .hint("Open the managers' port on this host, or correct advertise_addr.")
    } else if mentions(&["rpc error", "Timeout was reached"]) {
        Problem::new(
            Reason::ServersUnreachable,
            "a manager answers, but could not complete the join",
        )
    } else {
        explain_refusal("Docker could not join", why)
    };
    problem.detail(why)
}
