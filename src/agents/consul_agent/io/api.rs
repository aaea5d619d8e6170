//! The local agent's own routes.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::{Method, StatusCode};
use serde::Deserialize;

use crate::agents::consul_agent::logic::{AgentInfo, Contact, JoinAddress, RECOVERY_TOKEN_HINT};
use crate::consul::{Consul, reply};
use crate::model::text::{one_line, url_part};
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason, Secret};
use crate::system::http::json::or_default;
use crate::system::http::{Call, Client, ClientSettings, Error, Reply, json};
use crate::system::lock;

const READ_TIMEOUT: Duration = secs(3);
/// Just over the time that the agent gives a silent server.
const JOIN_TIMEOUT: Duration = secs(12);

pub struct Api {
    consul: Arc<Consul>,
    client: Client,
    /// Whether this token is an ordinary one. Asking about the recovery token puts an error in the
    /// agent's log, so it is asked once.
    judged_token: Mutex<Option<(Secret, bool)>>,
}

impl Api {
    pub fn new(consul: Arc<Consul>, settings: ClientSettings) -> Self {
        Self { consul, client: Client::new(settings), judged_token: Mutex::default() }
    }

    /// Also says whether the agent may be a new process.
    pub async fn check_leader(&self) -> (Contact, bool) {
        let reply = match self.consul.ask_for_leader(&self.client).await {
            Ok(reply) => reply,
            Err(Error::Timeout) => return (Contact::Unanswered(self.unanswered()), false),
            Err(error) => return (Contact::AgentDown(self.unreachable(&error)), false),
        };
        let page = reply.excerpt();
        let contact = if reply.status.is_success() {
            match json::parse::<String>(&reply.body).map(|text| (text.is_empty(), text.parse())) {
                Ok((true, _)) => Contact::Leaderless,
                Ok((_, Ok(leader))) => Contact::Leader(leader),
                _ => Contact::AgentDown(
                    self.consul.bad_reply("the leader in the reply is not a valid address"),
                ),
            }
        } else if reply::is_stranded(reply.status, &page) {
            Contact::Stranded(self.consul.refusal(reply.status, &page))
        } else if reply.status == StatusCode::INTERNAL_SERVER_ERROR {
            Contact::Unanswered(self.unanswered().detail(page))
        } else {
            Contact::AgentDown(self.consul.refusal(reply.status, &page))
        };
        (contact, reply.reconnected)
    }

    pub async fn read_self(&self) -> Result<AgentInfo, Problem> {
        let reply = self.call(Call::get("/v1/agent/self").within(READ_TIMEOUT)).await?;
        if !reply.status.is_success() {
            return Err(self.consul.refusal(reply.status, &reply.excerpt()));
        }
        let found: AgentSelf =
            json::parse(&reply.body).map_err(|why| self.consul.bad_reply(why))?;
        let needs_recovery_token =
            found.debug_config.acls_enabled && self.has_ordinary_token().await;
        Ok(AgentInfo { needs_recovery_token, ..found.into() })
    }

    /// The servers know every token but the agent's own recovery token.
    async fn has_ordinary_token(&self) -> bool {
        let Ok(Some(token)) = self.client.token().await else { return true };
        let known = lock(&self.judged_token).clone().filter(|(judged, _)| *judged == token);
        if let Some((_, is_ordinary)) = known {
            return is_ordinary;
        }
        let call = Call::get("/v1/acl/token/self?stale").within(secs(1));
        let Ok(reply) = self.client.call(call).await else { return false };
        let is_ordinary = reply.status.is_success();
        if is_ordinary || reply.status.is_client_error() {
            *lock(&self.judged_token) = Some((token, is_ordinary));
        }
        is_ordinary
    }

    pub async fn join(&self, server: &Endpoint) -> Result<(), Problem> {
        let path = format!("/v1/agent/join/{}", url_part(&server.to_string()));
        let reply = self.call(Call::new(Method::PUT, path).within(JOIN_TIMEOUT)).await?;
        if reply.status.is_success() {
            return Ok(());
        }
        Err(Problem::new(Reason::ReloadFailed, "the agent could not join a server that answers")
            .hint("Compare the agent's gossip key, datacenter and gossip port with the servers'.")
            .detail(reply.excerpt()))
    }

    /// Fails if the agent is out of reach, or refuses the token.
    async fn call(&self, call: Call) -> Result<Reply, Problem> {
        let reply = self.client.call(call).await.map_err(|error| self.unreachable(&error))?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let page = reply.excerpt();
        match self.consul.refusal(reply.status, &page).reason {
            // With no server, the agent cannot look up an ordinary token.
            Reason::ConsulDenied | Reason::ConsulAgentStranded => {
                Err(Problem::new(Reason::AgentDenied, "the Consul agent refused the token")
                    .hint(RECOVERY_TOKEN_HINT)
                    .detail(page))
            }
            _ => Ok(reply),
        }
    }

    fn unanswered(&self) -> Problem {
        Problem::new(Reason::ServersUnreachable, "the Consul agent gets no answer from its servers")
    }

    fn unreachable(&self, error: &Error) -> Problem {
        let location = &self.client.settings.location;
        match error {
            Error::Token(why) => Problem::new(Reason::AgentDenied, why).hint(RECOVERY_TOKEN_HINT),
            _ => Problem::new(Reason::AgentUnreachable, format!("Consul at {location}: {error}")),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AgentSelf {
    config: Config,
    #[serde(default)]
    debug_config: DebugConfig,
    #[serde(default)]
    stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    datacenter: String,
    #[serde(default, rename = "NodeID")]
    node_id: String,
    server: bool,
}

/// Consul does not promise to keep these, so each may be missing.
#[derive(Default, Deserialize)]
#[serde(default)]
struct DebugConfig {
    #[serde(rename = "RetryJoinLAN", deserialize_with = "or_default")]
    retry_join: Vec<String>,
    #[serde(rename = "RetryJoinMaxAttemptsLAN")]
    retry_max: i64,
    #[serde(rename = "SerfPortLAN")]
    gossip_port: i64,
    #[serde(rename = "ServerPort")]
    rpc_port: i64,
    #[serde(rename = "ACLsEnabled")]
    acls_enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stats {
    serf_lan: HashMap<String, String>,
}

impl From<AgentSelf> for AgentInfo {
    fn from(AgentSelf { config, debug_config: debug, stats }: AgentSelf) -> Self {
        let port = |number: i64| NonZeroU16::new(number.try_into().ok()?);
        let entries = debug.retry_join.iter().filter_map(|entry| entry.parse().ok());
        Self {
            node_id: Some(one_line(&config.node_id, 64)).filter(|id| !id.is_empty()),
            datacenter: one_line(&config.datacenter, 200),
            is_server: config.server,
            members: stats.serf_lan.get("members").and_then(|it| it.parse().ok()).unwrap_or(1),
            gossip_port: port(debug.gossip_port),
            rpc_port: port(debug.rpc_port),
            join_names: entries.filter(|entry: &JoinAddress| entry.host.ip().is_none()).collect(),
            has_auto_join: debug.retry_join.iter().any(|entry| entry.contains("provider=")),
            has_retry_max: debug.retry_max > 0,
            needs_recovery_token: false,
        }
    }
}
