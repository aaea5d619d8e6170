//! Two clusters of three servers, as they really are. They draw their addresses from one small pool.

use std::net::IpAddr;

use fastrand::Rng;
use rejoin::engine::raft::RaftView;
use rejoin::model::Endpoint;

/// The server on rejoin's host. The next two are its peers, and the rest are the second cluster.
pub const LOCAL: usize = 0;
const ADDRESSES: u8 = 9;

#[derive(Clone, Debug)]
pub struct Server {
    pub address: u8,
    pub is_up: bool,
    /// Servers gossip with each other if this is the same.
    pool: u32,
    /// Its own copy of the Raft set: the address of each of its cluster's servers.
    pub raft: [Option<u8>; 3],
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Stop(usize),
    /// It starts again, and its `retry_join` finds nobody.
    Restart(usize),
    Move(usize),
    /// What rejoin does on another host of the first cluster.
    PeersMeet,
    /// The leader removes the local server, which it cannot reach.
    DropLocal,
    Cut(bool),
    /// The second cluster is built anew, on any free addresses.
    BuildSecond,
}

#[derive(Debug)]
pub struct Clusters {
    pub servers: Vec<Server>,
    pub is_local_cut: bool,
    pools: u32,
}

pub fn rpc_address(address: u8) -> Endpoint {
    let host = IpAddr::from([192, 0, 2, address]).try_into().unwrap();
    Endpoint { host, port: 4647.try_into().unwrap() }
}

pub fn cluster_of(server: usize) -> usize {
    server / 3
}

impl Change {
    pub fn any(rng: &mut Rng) -> Self {
        match rng.u8(..12) {
            0..3 => Self::Stop(rng.usize(..6)),
            3 | 4 => Self::Restart(rng.usize(..3)),
            5 | 6 => Self::Move(rng.usize(..3)),
            7 => Self::PeersMeet,
            8 => Self::DropLocal,
            9 => Self::Cut(rng.bool()),
            _ => Self::BuildSecond,
        }
    }
}

impl Clusters {
    pub fn new() -> Self {
        let first = |address| Server { address, is_up: true, pool: 0, raft: [1, 2, 3].map(Some) };
        let unbuilt = Server { address: 0, is_up: false, pool: 0, raft: [None; 3] };
        let servers = [1, 2, 3].map(first).into_iter().chain(vec![unbuilt; 3]).collect();
        Self { servers, is_local_cut: false, pools: 0 }
    }

    pub fn running_at(&self, address: &Endpoint) -> Option<usize> {
        self.servers.iter().position(|it| it.is_up && rpc_address(it.address).host == address.host)
    }

    /// The running servers of its cluster that it gossips with, and itself.
    fn group(&self, server: usize) -> impl Iterator<Item = usize> {
        let is_apart = move |other| self.is_local_cut && (server == LOCAL) != (other == LOCAL);
        (0..6).filter(move |other| {
            let (one, two) = (&self.servers[server], &self.servers[*other]);
            cluster_of(*other) == cluster_of(server)
                && one.is_up
                && two.is_up
                && one.pool == two.pool
                && !is_apart(*other)
        })
    }

    pub fn leader(&self, server: usize) -> Option<usize> {
        self.group(server).nth(1)
    }

    pub fn view(&self, server: usize) -> RaftView {
        let leader = self.leader(server).map(|it| rpc_address(self.servers[it].address));
        let marks = leader.iter().map(|_| cluster_of(server).to_string()).collect();
        let peers = self.servers[server].raft.into_iter().flatten().map(rpc_address).collect();
        RaftView { leader, peers, regions: vec!["global".into()], marks }
    }

    pub fn join(&mut self, one: usize, other: usize) {
        let (from, to) = (self.servers[one].pool, self.servers[other].pool);
        self.servers.iter_mut().filter(|it| it.pool == from).for_each(|it| it.pool = to);
        self.replicate();
    }

    /// Each leader puts its followers' addresses into the Raft set, and gives them a copy.
    fn replicate(&mut self) {
        for server in 0..6 {
            let Some(leader) = self.leader(server) else { continue };
            self.servers[leader].raft[server % 3] = Some(self.servers[server].address);
        }
        for server in 0..6 {
            let Some(leader) = self.leader(server) else { continue };
            self.servers[server].raft = self.servers[leader].raft;
        }
    }

    fn new_pool(&mut self) -> u32 {
        self.pools += 1;
        self.pools
    }

    /// A stopped server of the second cluster gives up its address.
    fn free_address(&self, rng: &mut Rng) -> u8 {
        let is_taken = |address: &u8| {
            let mut servers = self.servers.iter().enumerate();
            servers.any(|(id, it)| it.address == *address && (it.is_up || cluster_of(id) == 0))
        };
        // A cluster dials each address in its Raft set, and so makes a bridge without rejoin.
        let is_dialled =
            |address: &u8| self.servers[3..].iter().any(|it| it.raft.contains(&Some(*address)));
        let free = Vec::from_iter((1..=ADDRESSES).filter(|it| !is_taken(it) && !is_dialled(it)));
        // Low addresses are given out first.
        free[rng.usize(..2)]
    }

    pub fn apply(&mut self, change: Change, rng: &mut Rng) {
        match change {
            Change::Stop(server) => self.servers[server].is_up = false,
            Change::Restart(server) => {
                (self.servers[server].is_up, self.servers[server].pool) = (true, self.new_pool())
            }
            Change::Move(server) => {
                self.servers[server].address = self.free_address(rng);
                self.apply(Change::Restart(server), rng);
            }
            Change::PeersMeet => self.join(1, 2),
            Change::DropLocal if self.leader(LOCAL).is_none() && self.leader(1).is_some() => {
                self.servers[1..3].iter_mut().for_each(|it| it.raft[LOCAL] = None);
                self.servers[LOCAL].pool = self.new_pool();
            }
            Change::DropLocal => {}
            Change::Cut(is_cut) => self.is_local_cut = is_cut,
            Change::BuildSecond => {
                let pool = self.new_pool();
                self.servers[3..].fill(Server { address: 0, is_up: false, pool, raft: [None; 3] });
                for server in 3..6 {
                    self.servers[server].address = self.free_address(rng);
                    self.servers[server].is_up = true;
                }
            }
        }
        self.replicate();
    }
}
