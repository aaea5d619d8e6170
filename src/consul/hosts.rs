//! Lists the hosts whose Consul agent is alive.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Consul;
use crate::model::Problem;
use crate::model::time::secs;
use crate::system::http::Call;
use crate::system::http::json::or_default;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    node: String,
    address: String,
    #[serde(default, deserialize_with = "or_default")]
    tagged_addresses: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Check {
    #[serde(rename = "Node")]
    node: String,
    #[serde(rename = "CheckID")]
    id: String,
}

impl Consul {
    /// Their node names and their addresses. A dead host stays in the catalog for three days, so
    /// only its `serfHealth` check tells it from a live one.
    pub async fn live_hosts(&self) -> Result<Vec<String>, Problem> {
        let nodes: Vec<Node> = self.read_from_leader("catalog/nodes").await?;
        let failing: Vec<Check> = self.read_from_leader("health/state/critical").await?;
        let dead: BTreeSet<String> = failing
            .into_iter()
            .filter(|check| check.id == "serfHealth")
            .map(|it| it.node)
            .collect();
        let live = nodes.into_iter().filter(|node| !dead.contains(&node.node));
        let names =
            |it: Node| [it.node, it.address].into_iter().chain(it.tagged_addresses.into_values());
        Ok(live.flat_map(names).collect())
    }

    async fn read_from_leader<T: DeserializeOwned>(&self, path: &str) -> Result<T, Problem> {
        self.json(Call::get(self.url(path, "&consistent")).within(secs(10))).await
    }
}
