//! Lists the members of the local agent's gossip pool, for the roll call.

use serde::Deserialize;

use super::Consul;
use crate::model::time::secs;
use crate::model::{ClusterNode, Presence, Problem};
use crate::system::http::Call;

const ALIVE: u8 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    name: String,
    addr: String,
    status: u8,
    tags: Tags,
}

#[derive(Deserialize)]
struct Tags {
    #[serde(default)]
    role: String,
}

impl Consul {
    /// Unlike the catalog, this has a member for a day after it left. `force-leave -prune` ends that.
    pub async fn members(&self) -> Result<Vec<ClusterNode>, Problem> {
        let members: Vec<Member> =
            self.json(Call::get(self.url("agent/members", "")).within(secs(20))).await?;
        let node = |it: Member| ClusterNode {
            name: it.name,
            address: it.addr,
            presence: if it.status == ALIVE { Presence::Up } else { Presence::Down },
            group: it.tags.role,
        };
        Ok(members.into_iter().map(node).collect())
    }
}
