//! Reads the local server. Consul and Nomad have the same routes for that.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::engine::raft::{Autopilot, Member, OwnServer, RaftView, Reading};
use crate::model::text::some_of;
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason};
use crate::system::http::json::{self, or_default};
use crate::system::http::{Call, Client, Reply};
use crate::telemetry::Metrics;

const TIMEOUT: Duration = secs(3);

#[derive(Deserialize)]
struct AgentSelf {
    #[serde(alias = "Member")]
    member: OwnMember,
    #[serde(alias = "Stats")]
    stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OwnMember {
    addr: String,
    port: NonZeroU16,
    tags: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Stats {
    raft: HashMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ClusterHealth {
    #[serde(deserialize_with = "or_default")]
    servers: Vec<ServerHealth>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServerHealth {
    address: String,
    voter: bool,
    healthy: bool,
}

impl AgentSelf {
    fn own_server(&self) -> Option<OwnServer> {
        let OwnMember { addr, port: gossip_port, tags } = &self.member;
        let host = tags.get("rpc_addr").unwrap_or(addr).parse().ok()?;
        let address = Endpoint { host, port: tags.get("port")?.parse().ok()? };
        // It reads "[{Suffrage:Voter ID:… Address:…} …]". Raft's second protocol has addresses for IDs.
        let set = self.stats.raft.get("latest_configuration")?;
        let held_under = |id: &str| {
            set.split_once(&format!("ID:{id} Address:"))?.1.split('}').next()?.parse().ok()
        };
        let held_at = tags
            .get("id")
            .and_then(|id| held_under(id))
            .or_else(|| held_under(&address.to_string()));
        let bootstrap_expect = tags.get("expect").and_then(|count| count.parse().ok());
        Some(OwnServer { address, held_at, gossip_port: *gossip_port, bootstrap_expect })
    }
}

/// `agent` is the product's name. `cluster` has a token that the leader knows, which a Consul agent's
/// recovery token is not.
pub async fn read_server(agent: &str, api: &Client, cluster: &Client) -> Result<Reading, Problem> {
    let problem = |reason, why: &str| {
        Problem::new(reason, format!("{agent} at {}: {why}", api.settings.location))
    };
    let unreachable = |why: String| problem(Reason::AgentUnreachable, &why);
    let leader: String = status(api, "leader").await.map_err(unreachable)?;
    let peers: Option<Vec<String>> = status(api, "peers").await.map_err(unreachable)?;
    let peers = peers.iter().flatten().filter_map(|peer| peer.parse().ok()).collect();
    let view = RaftView { leader: leader.parse().ok(), peers, ..RaftView::default() };
    let own = match api.call(Call::get("/v1/agent/self").within(TIMEOUT)).await {
        Ok(reply) if is_denial(&reply) => Err(problem(
            Reason::AgentDenied,
            "the token is missing, is unknown, or lacks agent:read",
        )),
        Ok(reply) => {
            let own = json::parse(&reply.body).ok().and_then(|it: AgentSelf| it.own_server());
            own.ok_or_else(|| {
                unreachable(format!(
                    "it does not say which server it is (HTTP {})",
                    reply.status.as_u16()
                ))
            })
        }
        Err(error) => Err(unreachable(error.to_string())),
    };
    let autopilot =
        if view.leader.is_some() { autopilot(cluster).await } else { Autopilot::Unanswered };
    Ok(Reading { view, own, autopilot })
}

pub fn note_join(
    agent: &str,
    peers: &[Endpoint],
    outcome: &Result<(), Problem>,
    metrics: &Metrics,
) {
    metrics.reload(outcome.is_ok());
    if outcome.is_ok() {
        tracing::info!(peers = some_of(peers), "joined the {agent} server to its peers");
    }
}

async fn status<T: DeserializeOwned>(api: &Client, what: &str) -> Result<T, String> {
    let call = Call::get(format!("/v1/status/{what}?stale")).without_token().within(TIMEOUT);
    Ok(json::parse(&api.call(call).await.map_err(|error| error.to_string())?.body)?)
}

/// The reply has the status 429 while any server is unhealthy.
async fn autopilot(api: &Client) -> Autopilot {
    let Ok(reply) = api.call(Call::get("/v1/operator/autopilot/health").within(TIMEOUT)).await
    else {
        return Autopilot::Unanswered;
    };
    let member = |it: ServerHealth| {
        Some(Member {
            address: it.address.parse().ok()?,
            is_voter: it.voter,
            is_healthy: it.healthy,
        })
    };
    match json::parse(&reply.body) {
        Ok(ClusterHealth { servers }) => {
            Autopilot::Members(servers.into_iter().filter_map(member).collect())
        }
        Err(_) if is_denial(&reply) => Autopilot::Denied,
        Err(_) => Autopilot::Unanswered,
    }
}

/// A follower passes the leader's refusal on with the status 500.
fn is_denial(reply: &Reply) -> bool {
    reply.status == 403 || (reply.status == 500 && reply.excerpt().contains("Permission denied"))
}
