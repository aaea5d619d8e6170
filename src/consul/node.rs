//! Reads what the catalog holds about one node. No reply here grows with the fleet.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Consul, Right, has_rights, reply};
use crate::model::text::{one_line, url_part};
use crate::model::time::secs;
use crate::model::{Problem, Reason};
use crate::system::http::json::or_default;
use crate::system::http::{Call, json};

const TIMEOUT: Duration = secs(3);
/// It bounds the load where checks change so fast that no query ever waits.
const QUERIES_PER_WATCH: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeQuery {
    pub name: String,
    pub has_acls: bool,
    /// A follower may lag, so bad news about a node that was fine is checked with the leader.
    pub was_alive: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeEntry {
    pub id: String,
    pub address: String,
    /// Its `serfHealth` check passes.
    pub is_alive: bool,
    /// The agent has written to it. The leader creates it from gossip alone, with no tagged address.
    pub was_synced: bool,
    /// The local agent's services that it lacks, of those that the token may read.
    pub missing_services: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReading {
    /// It is absent if the catalog has no such node, or ACLs hide it.
    pub entry: Option<NodeEntry>,
    pub hidden: Option<Hidden>,
}

/// What ACLs keep from the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// Consul does not know the token.
    Everything,
    Node,
    Services,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    node: ListedNode,
    #[serde(default, deserialize_with = "or_default")]
    services: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedNode {
    #[serde(default, rename = "ID")]
    id: String,
    address: String,
    #[serde(default, deserialize_with = "or_default")]
    tagged_addresses: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Check {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "Status")]
    status: String,
}

fn is_alive(checks: &[Check]) -> bool {
    checks.iter().any(|it| it.id == "serfHealth" && it.status == "passing")
}

impl Consul {
    pub async fn read_node(&self, query: &NodeQuery) -> Result<NodeReading, Problem> {
        let mut reading = match self.read_entry(&query.name, "&stale").await {
            Err(problem) if problem.reason == Reason::ConsulDenied => {
                return Ok(NodeReading { entry: None, hidden: Some(Hidden::Everything) });
            }
            outcome => outcome?,
        };
        if query.was_alive && !reading.entry.as_ref().is_some_and(|entry| entry.is_alive) {
            reading = self.read_entry(&query.name, "&consistent").await?;
        }
        if query.has_acls {
            let read = |resource, segment| Right { resource, segment, access: "read" };
            match has_rights(&self.client, [read("node", &query.name), read("service", "")]).await {
                Some([false, _]) => reading.hidden = Some(Hidden::Node),
                Some([_, false]) => reading.hidden = Some(Hidden::Services),
                Some([true, true]) => {}
                None if reading.entry.is_some() => {}
                None => return Err(self.bad_reply("it does not say whether ACLs hide this node")),
            }
        }
        Ok(reading)
    }

    /// Waits for a while, and says whether the node has stopped being alive.
    ///
    /// The index is that of all checks in the datacenter, and a query on an old one ends at once. So
    /// each query follows the last with no pause, and then waits only for this node's checks.
    pub async fn await_node_failure(&self, name: &str) -> Result<bool, Problem> {
        let (wait, mut options) = (self.settings.wait, "&stale".to_owned());
        for _ in 0..QUERIES_PER_WATCH {
            let (checks, index) = self.read_checks(name, &options, wait + wait / 16).await?;
            if !is_alive(&checks) {
                return Ok(true);
            }
            let index = index.ok_or_else(|| self.bad_reply("the reply has no index"))?;
            options = format!("&stale&index={index}&wait={}ms", wait.as_millis());
        }
        Ok(false)
    }

    async fn read_checks(
        &self,
        name: &str,
        options: &str,
        wait: Duration,
    ) -> Result<(Vec<Check>, Option<NonZeroU64>), Problem> {
        // A node's own checks are in the default namespace. Consul takes the first `ns` of a URL.
        let namespace = if self.settings.namespace.is_some() { "&ns=default" } else { "" };
        self.read(
            &format!("health/node/{}", url_part(name)),
            &format!("{options}{namespace}"),
            wait,
        )
        .await
    }

    async fn read_entry(&self, name: &str, mode: &str) -> Result<NodeReading, Problem> {
        // The agent is asked first, so that a service which it has just taken does not look lost.
        let (own, _): (BTreeMap<String, IgnoredAny>, _) =
            self.read("agent/services", "", Duration::ZERO).await?;
        let (checks, _) = self.read_checks(name, mode, Duration::ZERO).await?;
        let route = format!("catalog/node/{}", url_part(name));
        let (listing, _): (Option<Listing>, _) = self.read(&route, mode, Duration::ZERO).await?;
        let entry = listing.map(|Listing { node, services }| NodeEntry {
            id: one_line(&node.id, 64),
            address: one_line(&node.address, 64),
            is_alive: is_alive(&checks),
            was_synced: !node.tagged_addresses.is_empty(),
            missing_services: own.into_keys().filter(|id| !services.contains_key(id)).collect(),
        });
        Ok(NodeReading { entry, hidden: None })
    }

    async fn read<T: DeserializeOwned>(
        &self,
        route: &str,
        mode: &str,
        wait: Duration,
    ) -> Result<(T, Option<NonZeroU64>), Problem> {
        let call = Call { limit: reply::MAX_BYTES, ..Call::get(self.url(route, mode)) };
        let reply = self.send_for_success(call.within(TIMEOUT + wait)).await?;
        self.staleness(&reply).map_or(Ok(()), Err)?;
        Ok((json::parse(&reply.body).map_err(|why| self.bad_reply(why))?, reply::index(&reply)))
    }
}
