//! The Nomad servers, as they really are.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use rejoin::agents::nomad::logic::ClusterId;
use rejoin::model::{Endpoint, ServerSet};

use super::Setup;
use crate::harness::Ms;

/// The last byte of a server's address.
pub type ServerId = u8;

/// The first server of the second cluster.
pub const STRAY: ServerId = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Up,
    Refusing,
    /// A terminated machine: packets to it vanish.
    BlackHole,
}

/// Which of the two clusters a server is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    First,
    Second,
}

impl Side {
    pub fn of(server: ServerId) -> Self {
        if server < STRAY { Self::First } else { Self::Second }
    }
}

pub struct Cluster {
    /// Each server's state, and when that began.
    servers: BTreeMap<ServerId, (Liveness, Ms)>,
    /// When each last stopped being up.
    last_up: BTreeMap<ServerId, Ms>,
    rpc_port: u16,
    pub has_leader: bool,
    /// Each wipe gives the cluster another key.
    pub wipes: u32,
    pub wiped_at: Ms,
    second: Range<ServerId>,
    /// Otherwise the second cluster answers, and refuses the client.
    pub second_takes_clients: bool,
    /// The servers hold the node as down, although they take its heartbeats.
    pub holds_node_down: bool,
    /// Of the latest change to an allocation.
    pub allocation_index: u64,
    /// How long a request waits behind those of other hosts.
    pub backlog: Ms,
}

impl Cluster {
    pub fn new(setup: &Setup) -> Self {
        let servers = (0..).take(setup.servers).map(|server| (server, (Liveness::Up, 0))).collect();
        Self {
            servers,
            last_up: BTreeMap::new(),
            rpc_port: setup.rpc_port,
            has_leader: true,
            wipes: 0,
            wiped_at: 0,
            second: STRAY..STRAY + setup.second_servers,
            second_takes_clients: setup.second_takes_clients,
            holds_node_down: false,
            allocation_index: 1000,
            backlog: 0,
        }
    }

    pub fn set(&mut self, server: ServerId, life: Liveness, now: Ms) {
        if self.is_up(server) {
            self.last_up.insert(server, now);
        }
        let state = self.servers.entry(server).or_insert((Liveness::Refusing, 0));
        if state.0 != life {
            *state = (life, now);
        }
    }

    /// An address that was never used refuses connections.
    fn state(&self, server: ServerId) -> (Liveness, Ms) {
        self.servers.get(&server).copied().unwrap_or((Liveness::Refusing, 0))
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

    pub fn servers_of(&self, side: Side) -> Range<ServerId> {
        match side {
            Side::First => 0..self.unused_id(),
            Side::Second => self.second.clone(),
        }
    }

    pub fn live_of(&self, side: Side) -> Vec<ServerId> {
        self.servers_of(side).filter(|server| self.is_up(*server)).collect()
    }

    pub fn live(&self) -> Vec<ServerId> {
        self.live_of(Side::First)
    }

    pub fn live_set(&self) -> ServerSet {
        self.live().into_iter().map(|server| self.address(server)).collect()
    }

    /// Whether a client's call to this server reaches a leader that takes it.
    pub fn serves(&self, server: ServerId) -> bool {
        self.is_up(server)
            && match Side::of(server) {
                Side::First => self.has_leader,
                Side::Second => self.second_takes_clients,
            }
    }

    pub fn id_behind(&self, server: ServerId) -> ClusterId {
        let side = Side::of(server);
        let key = if side == Side::First { self.wipes.to_string() } else { "second".into() };
        ClusterId::new(vec![key], self.live_of(side).into_iter().map(|one| self.address(one)))
    }

    pub fn unused_id(&self) -> ServerId {
        self.servers.range(..STRAY).next_back().map_or(0, |(last, _)| last + 1)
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
