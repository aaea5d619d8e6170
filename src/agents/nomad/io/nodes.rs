//! Lists the cluster's nodes, for the roll call.

use serde::Deserialize;

use crate::config::Environment;
use crate::model::time::secs;
use crate::model::{ClusterNode, Presence};
use crate::system::http::{Call, Client, ClientSettings, Location, json};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    name: String,
    address: String,
    datacenter: String,
    status: String,
    scheduling_eligibility: String,
}

/// An operator's shell may name a server. The daemon never obeys that variable.
pub async fn list_nodes(mut api: ClientSettings) -> Result<Vec<ClusterNode>, String> {
    let environment = Environment::of_process();
    if let Some(address) = environment.get("NOMAD_ADDR") {
        let location =
            Location::parse(address, 4646, false).map_err(|why| format!("NOMAD_ADDR: {why}"))?;
        // The local client's name is not in that server's certificate.
        if location != api.location && environment.get("NOMAD_TLS_SERVER_NAME").is_none() {
            api.tls.server_name = None;
        }
        (api.location, api.local_only) = (location, false);
    }
    let (location, call) = (api.location.clone(), Call::get("/v1/nodes?stale").within(secs(20)));
    let failed = |why: &str| format!("Nomad at {location}: {why}");
    let reply = Client::new(api).call(Call { limit: 128 << 20, ..call }).await;
    let reply = reply.map_err(|error| failed(&error.to_string()))?;
    if !reply.status.is_success() {
        return Err(failed(&reply.excerpt()));
    }
    let nodes: Vec<Node> = json::parse(&reply.body).map_err(failed)?;
    let node = |it: Node| ClusterNode {
        presence: match (&*it.status, &*it.scheduling_eligibility) {
            ("down" | "disconnected", "ineligible") => Presence::Retired,
            ("down" | "disconnected", _) => Presence::Down,
            _ => Presence::Up,
        },
        name: it.name,
        address: it.address,
        group: it.datacenter,
    };
    Ok(nodes.into_iter().map(node).collect())
}
