//! What can happen to a host, and the schedule that a seed stands for.

use fastrand::Rng;
use rejoin::model::Health;

use super::Setup;
use super::cluster::{Liveness, ServerId, Side};
use crate::harness::consul::Behaviour;
use crate::harness::{MINUTE, Ms, SECOND};

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Server(ServerId, Liveness),
    /// What Consul says of a server, true or not. With no health, it is deregistered.
    Listing(ServerId, Option<Health>),
    Leader(bool),
    WipeServers,
    NodeDown(bool),
    /// The servers come back from an older copy of their disks.
    RollBack,
    /// All servers of a cluster start or stop together, and Consul lists them so at once.
    Cluster(Side, Liveness, Option<Health>),
    Consul(Behaviour),
    LoseConsulState,
    Reregister,
    BrokenDisk(bool),
    /// Work on files hangs for this long.
    HungDisk(Ms),
    FreezeStream,
    LoseSavedList,
    /// A reload of the config that gives the service another name.
    Reconfigure,
    KillRejoin,
    StartRejoin,
    Paused(bool),
    StopAgent,
    StartAgent,
    RevokedToken(bool),
    /// The client makes a call of its own, as for an allocation, and so heartbeats early.
    ForwardedCall,
    /// Every fault ends, enough servers run, and the catalog is true.
    EndFaults,
}

pub const ADD_STRAY: Change = Change::Cluster(Side::Second, Liveness::Up, Some(Health::Passing));

#[derive(Debug)]
pub struct Schedule {
    pub setup: Setup,
    /// In order, from the start of the run. The last is `Change::EndFaults`.
    pub changes: Vec<(Ms, Change)>,
}

impl Schedule {
    pub fn of_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = random_setup(&mut rng);
        // Short runs are cheap. Long ones reach the longest backoffs and outlast the token cache.
        let length = match rng.u8(..50) {
            0 => 150 * SECOND,
            1..10 => 45 * SECOND,
            _ => 15 * SECOND,
        };
        let servers = setup.servers.try_into().unwrap();
        let mut draft = Draft { rng, length, servers, changes: Vec::new() };
        if setup.first_boot {
            let at = draft.rng.u64(..SECOND);
            draft.changes.push((at, Change::StartAgent));
        }
        for _ in 0..draft.rng.u8(2..=7) {
            draft.add_fault();
        }
        let mut changes = draft.changes;
        changes.retain(|(at, _)| *at < length);
        changes.sort_by_key(|(at, _)| *at);
        changes.push((length, Change::EndFaults));
        Self { setup, changes }
    }
}

fn random_setup(rng: &mut Rng) -> Setup {
    let first_boot = rng.u8(..5) == 0;
    Setup {
        servers: rng.usize(usize::from(!first_boot)..=3),
        acls: rng.bool(),
        old_nomad: rng.u8(..6) == 0,
        first_boot,
        min_servers: if rng.u8(..8) == 0 { 2 } else { 1 },
        remove_after: if rng.u8(..8) == 0 { 30 * SECOND } else { 3 * SECOND },
        splay: (rng.u8(..5) == 0).then(|| rng.u64(..5 * SECOND)),
        restart_min_interval: rng.bool().then_some(MINUTE),
        can_close: rng.u8(..4) > 0,
        has_fallback: rng.u8(..4) == 0,
        ..Setup::default()
    }
}

struct Draft {
    rng: Rng,
    length: Ms,
    /// How many addresses have been used.
    servers: ServerId,
    changes: Vec<(Ms, Change)>,
}

impl Draft {
    fn add_fault(&mut self) {
        use Change::*;
        let from = self.rng.u64(..self.length * 3 / 4);
        let longest = if self.rng.u8(..4) == 0 { SECOND } else { self.length / 2 };
        let until = from + self.rng.u64(1..longest);
        let server = self.rng.u8(..self.servers.max(1));
        let (begin, end) = match self.rng.u8(..100) {
            0..18 => {
                (0..self.servers).for_each(|old| self.kill(old, from));
                let overlaps = self.rng.u8(..4) == 0;
                return (0..self.rng.u8(1..=2)).for_each(|_| {
                    self.add_server(if overlaps { from } else { until });
                });
            }
            18..26 => {
                for server in 0..self.servers {
                    self.kill(server, from);
                    self.boot(server, until);
                }
                return;
            }
            26..32 => {
                self.kill(server, from);
                return self.add_server(until);
            }
            32..38 => return self.flap(server, from, until.min(from + 4 * SECOND)),
            38..40 => return self.changes.push((from, FreezeStream)),
            40..43 => return self.changes.push((from, HungDisk(self.rng.u64(..30 * SECOND)))),
            43..46 => return self.changes.push((from, Reconfigure)),
            46..54 => (Consul(Behaviour::any_fault(&mut self.rng)), Consul(Behaviour::Sound)),
            54..58 => (LoseConsulState, Reregister),
            58..61 => {
                let health = self.rng.choice([Health::Critical, Health::Maintenance]);
                self.changes.push((from, Server(server, Liveness::Up)));
                (Listing(server, health), Reregister)
            }
            61..66 => (Leader(false), Leader(true)),
            66..71 => (BrokenDisk(true), BrokenDisk(false)),
            71..81 => {
                if self.rng.u8(..4) == 0 {
                    self.changes.push((until, LoseSavedList));
                }
                (KillRejoin, StartRejoin)
            }
            81..91 => (StopAgent, StartAgent),
            91 => (NodeDown(true), NodeDown(false)),
            92..96 => (Paused(true), Paused(false)),
            // It is rare because the cure takes minutes.
            99 if self.rng.u8(..4) == 0 => return self.changes.push((from, WipeServers)),
            _ => (RevokedToken(true), RevokedToken(false)),
        };
        self.changes.extend([(from, begin), (until, end)]);
    }

    /// Consul learns of a change at its next check.
    fn check_lag(&mut self) -> Ms {
        if self.rng.bool() { self.rng.u64(..200) } else { self.rng.u64(..10 * SECOND) }
    }

    fn death(&mut self) -> Liveness {
        if self.rng.bool() { Liveness::Refusing } else { Liveness::BlackHole }
    }

    fn kill(&mut self, server: ServerId, at: Ms) {
        let (life, noticed) = (self.death(), at + self.check_lag());
        let health = self.rng.bool().then_some(Health::Critical);
        self.changes.push((at, Change::Server(server, life)));
        self.changes.push((noticed, Change::Listing(server, health)));
    }

    fn boot(&mut self, server: ServerId, at: Ms) {
        let noticed = at + self.check_lag();
        self.changes.push((at, Change::Server(server, Liveness::Up)));
        self.changes.push((at, Change::Listing(server, Some(Health::Critical))));
        self.changes.push((noticed, Change::Listing(server, Some(Health::Passing))));
    }

    fn add_server(&mut self, at: Ms) {
        self.boot(self.servers, at);
        self.servers += 1;
    }

    fn flap(&mut self, server: ServerId, from: Ms, until: Ms) {
        let down = if self.rng.bool() { Liveness::Up } else { self.death() };
        self.changes.extend(flapping(server, down, from, until));
    }
}

/// A server's check changes every 200 ms. While it fails, the server itself is `down`.
pub fn flapping(server: ServerId, down: Liveness, from: Ms, until: Ms) -> Vec<(Ms, Change)> {
    let phase = |at, life, health| {
        [(at, Change::Server(server, life)), (at, Change::Listing(server, Some(health)))]
    };
    let cycle =
        |at| [phase(at, down, Health::Critical), phase(at + 200, Liveness::Up, Health::Passing)];
    (from..until).step_by(400).flat_map(cycle).flatten().collect()
}

/// The first `count` servers die, and as many new ones pass their checks after `outage`.
pub fn replacement(count: ServerId, death: Liveness, outage: Ms) -> Vec<(Ms, Change)> {
    let old = |id| [(0, Change::Server(id, death)), (0, Change::Listing(id, None))];
    let new = |id| {
        [
            (outage, Change::Server(id, Liveness::Up)),
            (outage, Change::Listing(id, Some(Health::Passing))),
        ]
    };
    (0..count).flat_map(old).chain((count..2 * count).flat_map(new)).collect()
}
