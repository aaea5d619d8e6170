//! Three running Nomad servers.

use std::time::SystemTime;

use serde_json::Value;

use super::network::Host;
use crate::lab::consul::Consul;
use crate::lab::nomad::Server;
use crate::lab::{until, until_some};

pub struct Member {
    /// Names the server's log, and its data, which its replacements inherit.
    pub name: String,
    pub host: Host,
    pub server: Server,
    pub consul: Consul,
}

pub struct Cluster {
    pub members: Vec<Member>,
    pub led_at: SystemTime,
}

#[derive(Clone, Copy)]
pub enum Role {
    Leader,
    Follower,
}

impl Cluster {
    pub fn ips(&self) -> Vec<&str> {
        self.members.iter().map(|member| member.host.ip.as_str()).collect()
    }

    /// Repeats the call until it succeeds, because some fail around an election.
    pub fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let attempt = || {
            let answer = self.members[0].server.call(method, path, body);
            (answer.code == 200).then(|| answer.json())
        };
        until_some(&format!("{method} {path} to succeed"), attempt)
    }

    /// The place in `members` of a server with this role.
    pub fn find(&self, role: Role) -> usize {
        until_some("a leader", || {
            let leader = self.call("GET", "status/leader", "");
            let place = self.ips().iter().position(|ip| leader == format!("{ip}:4647"))?;
            Some(match role {
                Role::Leader => place,
                Role::Follower => (place + 1) % self.members.len(),
            })
        })
    }

    /// After this, the cluster can lose any one server.
    pub fn await_redundancy(&self) {
        until("three healthy voters", || {
            let health = self.call("GET", "operator/autopilot/health", "");
            health["Healthy"] == true && health["FailureTolerance"] == 1
        });
    }
}
