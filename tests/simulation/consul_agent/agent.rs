//! Consul's servers, and the client agent's view of them.

use std::net::IpAddr;

use rejoin::model::{Endpoint, Host};

use crate::harness::{Ms, NEVER};

/// Server `n` has the address 10.0.0.n. Each generation has three.
pub type ServerId = usize;

pub fn rpc_address(server: ServerId) -> Endpoint {
    format!("10.0.0.{server}:8300").parse().unwrap()
}

pub fn server_at(host: &Host) -> Option<ServerId> {
    let IpAddr::V4(ip) = host.ip()? else { return None };
    let [10, 0, 0, server] = ip.octets() else { return None };
    Some(server.into())
}

pub const STRAY: ServerId = 250;

#[derive(Clone, Copy, Default)]
pub struct Server {
    pub down_since: Ms,
    pub down_until: Ms,
    pub is_silent: bool,
}

impl Server {
    pub fn is_up(&self, now: Ms) -> bool {
        now >= self.down_until
    }
}

#[derive(Default)]
pub struct Servers {
    /// The last three are the present cluster.
    pub all: Vec<Server>,
    pub first_elected_at: Ms,
    pub leaderless_until: Ms,
}

impl Servers {
    pub fn present(&self) -> std::ops::Range<ServerId> {
        self.all.len().saturating_sub(3)..self.all.len()
    }

    pub fn is_up(&self, server: ServerId, now: Ms) -> bool {
        self.all.get(server).is_some_and(|server| server.is_up(now))
    }

    pub fn has_leader(&self, now: Ms) -> bool {
        now >= self.leaderless_until.max(self.first_elected_at)
    }

    pub fn stop(&mut self, server: ServerId, is_silent: bool, now: Ms, until: Ms) {
        let old = self.all[server];
        let down_since = if old.is_up(now) { now } else { old.down_since };
        self.all[server] = Server { down_since, down_until: until.max(old.down_until), is_silent };
    }

    pub fn replace(&mut self, is_silent: bool, now: Ms, elected_at: Ms) {
        self.present().for_each(|server| self.stop(server, is_silent, now, NEVER));
        self.all.extend([Server::default(); 3]);
        (self.first_elected_at, self.leaderless_until) = (elected_at, 0);
    }
}

#[derive(Default)]
pub struct Agent {
    pub is_running: bool,
    /// Calls go to the first.
    pub known: Vec<ServerId>,
    /// The drop-in's entries when it started, until its `retry_join` has succeeded once.
    pub retrying: Option<Vec<Host>>,
    pub has_new_connection: bool,
}

impl Agent {
    pub fn join(&mut self, servers: &Servers, now: Ms) {
        let new =
            servers.present().filter(|it| servers.is_up(*it, now) && !self.known.contains(it));
        self.known.extend(new.collect::<Vec<_>>());
    }

    /// Gossip drops a server that has been down for `gives_up_after`.
    pub fn gossip(&mut self, servers: &Servers, gives_up_after: Ms, now: Ms) {
        let is_believed = |it: &Server| it.is_up(now) || now < it.down_since + gives_up_after;
        self.known.retain(|server| is_believed(&servers.all[*server]));
        if self.known.iter().any(|server| servers.is_up(*server, now)) {
            self.join(servers, now);
        }
    }
}
