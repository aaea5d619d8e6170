//! The Nomad servers, as they really are.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rejoin::agents::nomad::logic::ClusterId;
use rejoin::model::{Endpoint, ServerSet};

use super::Setup;
use crate::harness::Ms;

/// The last byte of a server's address.
pub type ServerId = u8;

pub const STRAY: ServerId = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Up,
    Refusing,
    /// A terminated machine: packets to it vanish.
    BlackHole,
}

pub struct Cluster {
    /// Each server's state, and when that began.
    servers: Vec<(Liveness, Ms)>,
    /// When each last stopped being up.
    last_up: BTreeMap<ServerId, Ms>,
    rpc_port: u16,
    pub has_leader: bool,
    /// Each wipe gives the cluster another key.
    pub wipes: u32,
    pub wiped_at: Ms,
    /// A one-node cluster of its own, which answers and refuses the client.
    pub has_stray: bool,
    /// The servers hold the node as down, although they take its heartbeats.
    pub holds_node_down: bool,
    /// Of the latest change to an allocation.
    pub allocation_index: u64,
}

impl Cluster {
    pub fn new(setup: &Setup) -> Self {
        let servers = vec![(Liveness::Up, 0); setup.servers];
        Self {
            servers,
            last_up: BTreeMap::new(),
            rpc_port: setup.rpc_port,
            has_leader: true,
            wipes: 0,
            wiped_at: 0,
            has_stray: false,
            holds_node_down: false,
            allocation_index: 1000,
        }
    }

    pub fn set(&mut self, server: ServerId, life: Liveness, now: Ms) {
        let place = usize::from(server);
        if place >= self.servers.len() {
            self.servers.resize(place + 1, (Liveness::Refusing, 0));
        }
        if self.is_up(server) {
            self.last_up.insert(server, now);
        }
        if self.servers[place].0 != life {
            self.servers[place] = (life, now);
        }
    }

    /// An address that was never used refuses connections.
    fn state(&self, server: ServerId) -> (Liveness, Ms) {
        if server == STRAY && self.has_stray {
            return (Liveness::Up, 0);
        }
        self.servers.get(usize::from(server)).copied().unwrap_or((Liveness::Refusing, 0))
    }

    pub fn life(&self, server: ServerId) -> Liveness {
        self.state(server).0
    }

    pub fn up_since(&self, server: ServerId) -> Option<Ms> {
        let (life, since) = self.state(server);
        (life == Liveness::Up).then_some(since)
    }

    pub fn was_up_since(&self, server: ServerId, moment: Ms) -> bool {
        self.is_up(server) || self.last_up.get(&server).is_some_and(|at| *at >= moment)
    }

    pub fn is_up(&self, server: ServerId) -> bool {
        matches!(self.life(server), Liveness::Up)
    }

    pub fn live(&self) -> Vec<ServerId> {
        (0..self.unused_id()).filter(|server| self.is_up(*server)).collect()
    }

    pub fn live_set(&self) -> ServerSet {
        self.live().into_iter().map(|server| self.address(server)).collect()
    }

    pub fn id_behind(&self, server: ServerId) -> ClusterId {
        match server {
            STRAY => ClusterId::new(vec!["stray".into()], [self.address(STRAY)]),
            _ => ClusterId::new(vec![self.wipes.to_string()], self.live_set().addresses().cloned()),
        }
    }

    pub fn unused_id(&self) -> ServerId {
        self.servers.len().try_into().unwrap()
    }

    pub fn address(&self, server: ServerId) -> Endpoint {
        let host = IpAddr::from([192, 0, 2, server]).try_into().unwrap();
        Endpoint { host, port: self.rpc_port.try_into().unwrap() }
    }
}

pub fn id_of(address: &Endpoint) -> ServerId {
    match address.host.ip() {
        Some(IpAddr::V4(ip)) => ip.octets()[3],
        _ => panic!("{address} was never in the catalog"),
    }
}
