//! The members of the local agent's gossip pool.

use std::net::IpAddr;
use std::num::NonZeroU16;

use serde::Deserialize;

use super::Consul;
use crate::model::time::secs;
use crate::model::{ClusterNode, Presence, Problem};
use crate::system::http::Call;

/// The states of a member.
pub const ALIVE: u8 = 1;
pub const FAILED: u8 = 4;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    pub name: String,
    pub addr: IpAddr,
    pub port: NonZeroU16,
    pub status: u8,
    tags: Tags,
}

#[derive(Deserialize)]
struct Tags {
    #[serde(default)]
    role: String,
}

impl Member {
    pub fn is_server(&self) -> bool {
        self.tags.role == "consul"
    }
}

impl Consul {
    /// Unlike the catalog, this has a member for a day after it left. `force-leave -prune` ends that.
    pub async fn members(&self) -> Result<Vec<ClusterNode>, Problem> {
        let members: Vec<Member> =
            self.json(Call::get(self.url("agent/members", "")).within(secs(20))).await?;
        let node = |it: Member| ClusterNode {
            name: it.name,
            address: it.addr.to_string(),
            presence: if it.status == ALIVE { Presence::Up } else { Presence::Down },
            group: it.tags.role,
        };
        Ok(members.into_iter().map(node).collect())
    }
}
