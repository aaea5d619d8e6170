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
    /// The index of the node's checks.
    pub index: Option<NonZeroU64>,
    pub hides_node: bool,
    pub hides_services: bool,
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

impl Consul {
    pub async fn read_node(&self, query: &NodeQuery) -> Result<NodeReading, Problem> {
        let mut reading = match self.read_entry(&query.name, "&stale").await {
            Err(problem) if problem.reason == Reason::ConsulDenied => {
                return Ok(NodeReading { hides_node: true, ..NodeReading::default() });
            }
            outcome => outcome?,
        };
        if query.was_alive && !reading.entry.as_ref().is_some_and(|entry| entry.is_alive) {
            reading = self.read_entry(&query.name, "&consistent").await?;
        }
        if query.has_acls {
            let read = |resource, segment| Right { resource, segment, access: "read" };
            match has_rights(&self.client, [read("node", &query.name), read("service", "")]).await {
                Some([node, services]) => {
                    (reading.hides_node, reading.hides_services) = (!node, !services)
                }
                None if reading.entry.is_some() => {}
                None => return Err(self.bad_reply("it does not say whether ACLs hide this node")),
            }
        }
        Ok(reading)
    }

    /// Ends when one of the node's checks changes, or after `wait`. Says whether one did.
    pub async fn await_node_change(&self, name: &str, index: NonZeroU64) -> bool {
        let wait = self.settings.wait;
        let options = format!("&stale&index={index}&wait={}ms", wait.as_millis());
        let url = self.url(&format!("health/node/{}", url_part(name)), &options);
        let call = Call { limit: reply::MAX_BYTES, ..Call::get(url) };
        let reply = self.send_for_success(call.within(wait + wait / 16 + TIMEOUT)).await;
        reply.is_ok_and(|reply| reply::index(&reply) != Some(index))
    }

    async fn read_entry(&self, name: &str, mode: &str) -> Result<NodeReading, Problem> {
        let name = url_part(name);
        // The agent is asked first, so that a service which it has just taken does not look lost.
        let (own, _): (BTreeMap<String, IgnoredAny>, _) = self.read("agent/services", "").await?;
        let (checks, index): (Vec<Check>, _) =
            self.read(&format!("health/node/{name}"), mode).await?;
        let (listing, _): (Option<Listing>, _) =
            self.read(&format!("catalog/node/{name}"), mode).await?;
        let entry = listing.map(|Listing { node, services }| NodeEntry {
            id: one_line(&node.id, 64),
            address: one_line(&node.address, 64),
            is_alive: checks.iter().any(|it| it.id == "serfHealth" && it.status == "passing"),
            was_synced: !node.tagged_addresses.is_empty(),
            missing_services: own.into_keys().filter(|id| !services.contains_key(id)).collect(),
        });
        Ok(NodeReading { entry, index, ..NodeReading::default() })
    }

    async fn read<T: DeserializeOwned>(
        &self,
        route: &str,
        mode: &str,
    ) -> Result<(T, Option<NonZeroU64>), Problem> {
        let call = Call { limit: reply::MAX_BYTES, ..Call::get(self.url(route, mode)) };
        let reply = self.send_for_success(call.within(TIMEOUT)).await?;
        self.staleness(&reply).map_or(Ok(()), Err)?;
        Ok((json::parse(&reply.body).map_err(|why| self.bad_reply(why))?, reply::index(&reply)))
    }
}
