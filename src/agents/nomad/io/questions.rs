//! Asks, through the client, what only the servers know about this node and our token.

use std::collections::HashMap;
use std::time::SystemTime;

use futures_util::future::OptionFuture;
use hyper::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::Api;
use crate::agents::nomad::logic::{
    NodeFacts, NodeLookup, NodeRecord, Question, ServersAnswer, TokenCheck, TokenFlaw,
};
use crate::model::text::{one_line, url_part};
use crate::model::{Maintenance, MaintenanceKind};
use crate::system::http::json::or_default;
use crate::system::http::{Call, Reply, json};

/// Nomad checks a token's rights only for an allocation that exists. For one that does not, it
/// replies with the index of the latest change to any allocation.
const NO_ALLOCATION: &str = "/v1/allocation/00000000-0000-0000-0000-000000000000";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Drain {
    #[serde(default)]
    started_at: String,
    #[serde(default, deserialize_with = "or_default")]
    meta: HashMap<String, String>,
}

#[derive(Deserialize)]
struct NodeEvent {
    #[serde(rename = "Message")]
    message: String,
}

/// Nomad keeps a node's last drain for ever, so only its events tell that from a new one.
fn was_set_since_drain(events: &[NodeEvent]) -> bool {
    let mut since_drain = events.iter().rev().take_while(|it| !it.message.contains("Node drain"));
    since_drain.any(|event| event.message.contains("eligible for scheduling"))
}

impl Drain {
    fn into_maintenance(self) -> Maintenance {
        let since = self.started_at.parse().ok();
        let reason = self.meta.get("message").map_or("", String::as_str);
        Maintenance { since, ..MaintenanceKind::Drained.because(reason) }
    }
}

impl Api {
    pub async fn ask_servers(&self, question: Question) -> ServersAnswer {
        let mut allocation_index = self.allocation_index("?stale").await;
        if allocation_index.is_some_and(|index| index < question.highest_index) {
            allocation_index = self.allocation_index("").await;
        }
        let node =
            OptionFuture::from(question.node_id.as_ref().map(|id| self.node_record(id))).await;
        let token =
            if question.checks_token { self.check_token().await } else { TokenCheck::Done(None) };
        ServersAnswer { node, allocation_index, token }
    }

    async fn allocation_index(&self, mode: &str) -> Option<u64> {
        let reply = self.get(&format!("{NO_ALLOCATION}{mode}")).await?;
        reply
            .header("x-nomad-index")
            .filter(|_| reply.status == StatusCode::NOT_FOUND)?
            .parse()
            .ok()
    }

    async fn node_record(&self, id: &str) -> NodeLookup {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Node {
            name: String,
            #[serde(rename = "HTTPAddr")]
            http_address: String,
            status: String,
            drain: bool,
            scheduling_eligibility: String,
            last_drain: Option<Drain>,
            #[serde(default, deserialize_with = "or_default")]
            events: Vec<NodeEvent>,
        }
        let reply = self.get(&format!("/v1/node/{}?stale", url_part(id))).await;
        // A server that has lost its leader may be far behind.
        let reply = reply.filter(|it| it.header("x-nomad-knownleader") != Some("false"));
        let Some(reply) = reply else { return NodeLookup::Failed };
        match json::parse::<Node>(&reply.body) {
            Ok(node) => NodeLookup::Found(NodeRecord {
                node: NodeFacts {
                    id: id.to_owned(),
                    name: node.name,
                    http_address: node.http_address,
                },
                status: one_line(&node.status, 40),
                is_draining: node.drain,
                is_eligible: node.scheduling_eligibility != "ineligible",
                last_drain: node
                    .last_drain
                    .filter(|_| !was_set_since_drain(&node.events))
                    .map(Drain::into_maintenance),
            }),
            Err(_) if reply.excerpt() == "node not found" => NodeLookup::Absent,
            Err(_) if self.denial(&reply, "node:read").is_some() => NodeLookup::Denied,
            Err(_) => NodeLookup::Failed,
        }
    }

    /// The client accepts a revoked token until it restarts, so only the servers can tell.
    async fn check_token(&self) -> TokenCheck {
        #[derive(Deserialize)]
        struct Token {
            #[serde(rename = "Roles", default, deserialize_with = "or_default")]
            roles: Vec<IgnoredAny>,
        }
        let mut has_role = false;
        // The anonymous token cannot be looked up. Any other may look itself up.
        if self.calls.settings.token.is_some() {
            let Some(reply) = self.get("/v1/acl/token/self?stale").await else {
                return TokenCheck::Failed;
            };
            match json::parse::<Token>(&reply.body) {
                Ok(token) if reply.status.is_success() => has_role = !token.roles.is_empty(),
                _ if self.denial(&reply, "").is_some() => {
                    return TokenCheck::Done(Some(TokenFlaw::Unknown));
                }
                _ => return TokenCheck::Failed,
            }
        }
        // This needs agent:write as a push does, and changes nothing.
        match self.get("/v1/agent/pprof/cmdline").await {
            Some(reply) if self.denial(&reply, "agent:write").is_some() => {
                TokenCheck::Done(Some(TokenFlaw::LacksWrite))
            }
            Some(reply) if !reply.status.is_server_error() && reply.status != 429 => {
                TokenCheck::Done(has_role.then_some(TokenFlaw::HasRole))
            }
            _ => TokenCheck::Failed,
        }
    }

    /// The client answers this by itself. It needs Nomad 1.11, and node:read.
    pub async fn has_identity_expired(&self) -> Option<bool> {
        let identity: serde_json::Value =
            json::parse(&self.get("/v1/client/identity").await?.body).ok()?;
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok()?;
        Some(identity["Claims"]["exp"].as_f64()? < now.as_secs_f64())
    }

    async fn get(&self, path: &str) -> Option<Reply> {
        self.calls.call(Call::get(path).without_deadline()).await.ok()
    }
}
