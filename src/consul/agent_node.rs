//! Asks this host's Consul agent for its name and address.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Consul;
use super::quota::QUOTA;
use crate::model::{Problem, Reason};
use crate::system::http::{Call, Client, ClientSettings, json};

/// This host, as the catalog knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentNode {
    #[serde(rename = "Name")]
    pub name: String,
    #[serde(rename = "Addr")]
    pub address: IpAddr,
}

#[derive(Deserialize)]
struct AgentSelf {
    #[serde(rename = "Member")]
    member: AgentNode,
}

impl Consul {
    pub async fn agent_node(&self) -> Result<AgentNode, Problem> {
        self.read_agent_node().await.map_err(|problem| {
            let message = format!("{}, when asked for this host's name", problem.message);
            let problem = Problem { message, ..problem };
            match problem.reason {
                Reason::ConsulDenied => problem.hint("Give the token agent:read on this node."),
                _ => problem,
            }
        })
    }

    async fn read_agent_node(&self) -> Result<AgentNode, Problem> {
        let _turn = QUOTA.turn().await.map_err(|error| self.unreachable(&error))?;
        // An agent on another host would give that host's name.
        let client = Client::new(ClientSettings { local_only: true, ..self.settings.http.clone() });
        let reply = client.call(Call::get("/v1/agent/self")).await;
        let reply = reply.map_err(|error| self.unreachable(&error))?;
        if !reply.status.is_success() {
            return Err(self.refusal(reply.status, &reply.excerpt()));
        }
        let AgentSelf { member } = json::parse(&reply.body).map_err(|why| self.bad_reply(why))?;
        Ok(member)
    }
}
