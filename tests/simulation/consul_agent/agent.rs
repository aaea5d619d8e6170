//! Consul's servers, and the client agent's view of them.

use std::net::IpAddr;
use std::ops::Range;

use rejoin::model::{Endpoint, Host};

use crate::harness::{Ms, NEVER};

/// Server `n` has the address 10.0.0.n. Each cluster has three.
pub type ServerId = usize;
pub type ClusterId = usize;

/// A second cluster, with the same datacenter name and gossip key. The others follow each other.
pub const RIVAL: ClusterId = 0;

pub fn cluster_of(server: ServerId) -> ClusterId {
    server / 3
}

pub fn servers_of(cluster: ClusterId) -> Range<ServerId> {
    cluster * 3..cluster * 3 + 3
}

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

#[derive(Clone, Copy, Default)]
pub struct Cluster {
    /// The first cluster that had its data.
    pub origin: ClusterId,
    pub first_elected_at: Ms,
    pub leaderless_until: Ms,
    /// The last moment at which the host could tell that it lives.
    pub seen_at: Ms,
}

pub struct Servers {
    pub all: Vec<Server>,
    pub clusters: Vec<Cluster>,
}

impl Servers {
    pub fn new() -> Self {
        let clusters = Vec::from([RIVAL, 1].map(|origin| Cluster { origin, ..Cluster::default() }));
        Self { all: vec![Server::default(); 6], clusters }
    }

    pub fn latest(&self) -> ClusterId {
        self.clusters.len() - 1
    }

    pub fn present(&self) -> Range<ServerId> {
        servers_of(self.latest())
    }

    pub fn is_up(&self, server: ServerId, now: Ms) -> bool {
        self.all.get(server).is_some_and(|server| server.is_up(now))
    }

    pub fn has_leader(&self, cluster: ClusterId, now: Ms) -> bool {
        let Cluster { leaderless_until, first_elected_at, .. } = self.clusters[cluster];
        now >= leaderless_until.max(first_elected_at)
    }

    pub fn stop(&mut self, server: ServerId, is_silent: bool, now: Ms, until: Ms) {
        let old = self.all[server];
        let down_since = if old.is_up(now) { now } else { old.down_since };
        self.all[server] = Server { down_since, down_until: until.max(old.down_until), is_silent };
    }

    pub fn replace(&mut self, is_silent: bool, keeps_data: bool, now: Ms, first_elected_at: Ms) {
        self.present().for_each(|server| self.stop(server, is_silent, now, NEVER));
        self.all.extend([Server::default(); 3]);
        let old = self.latest();
        let origin = if keeps_data { self.clusters[old].origin } else { old + 1 };
        self.clusters.push(Cluster { origin, first_elected_at, ..Cluster::default() });
    }
}

#[derive(Default)]
pub struct Agent {
    pub is_running: bool,
    /// Calls go to the first.
    pub known: Vec<ServerId>,
    /// The servers that gossip has given up on, and still dials.
    pub failed: Vec<ServerId>,
    /// The drop-in's entries when it started.
    pub loaded: Vec<Host>,
    /// It has joined nothing since its start.
    pub is_retrying: bool,
    pub has_new_connection: bool,
}

impl Agent {
    pub fn join(&mut self, cluster: ClusterId, servers: &Servers, now: Ms) {
        let new =
            servers_of(cluster).filter(|it| servers.is_up(*it, now) && !self.known.contains(it));
        self.known.extend(new.collect::<Vec<_>>());
        self.failed.retain(|server| !self.known.contains(server));
        self.is_retrying = false;
    }

    /// Gossip drops a server that has been down for `gives_up_after`.
    pub fn gossip(&mut self, servers: &Servers, gives_up_after: Ms, now: Ms) {
        let is_believed = |it: &Server| it.is_up(now) || now < it.down_since + gives_up_after;
        self.failed.extend(self.known.extract_if(.., |it| !is_believed(&servers.all[*it])));
        if let Some(server) = self.known.iter().find(|server| servers.is_up(**server, now)) {
            self.join(cluster_of(*server), servers, now);
        }
    }
}
