//! A Nomad client. Unless it has discovery, every recovery is rejoin's doing.

use std::time::Duration;

use fastrand::Rng;
use rejoin::agents::nomad::logic::{ClientInfo, NodeFacts};

use super::Setup;
use super::cluster::{Cluster, Liveness, ServerId, Side, id_of};
use super::host::Disk;
use crate::harness::{Ms, NEVER, SECOND};

pub const REGION: &str = "global";
/// How long a call to a black hole takes to fail.
pub const DIAL_TIMEOUT: Ms = 10 * SECOND;
/// How late a heartbeat may be and still count as in time.
pub const SLACK: Ms = 5 * SECOND;
const GRACE: Ms = 10 * SECOND;
const MAX_BACKOFF: Ms = 30 * SECOND;
const TOKEN_CACHE: Ms = 30 * SECOND;

/// What becomes of a call that the client makes to its servers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Leader,
    Fails,
    /// It hangs on this server.
    Stalls(ServerId),
}

/// The `retry_join` that was read at start. It is dropped after its first success.
struct RetryJoin {
    listed: Vec<ServerId>,
    has_exec: bool,
    next_round: Ms,
}

pub struct Agent {
    setup: Setup,
    pub ever_registered: bool,
    pub token_revoked: bool,
    /// How often it has started, which tells one connection from the next.
    pub starts: u32,
    pub discoveries: usize,
    pub process: Option<Process>,
}

/// What a restart forgets.
#[derive(Default)]
pub struct Process {
    /// The first is the one in use.
    pub known: Vec<ServerId>,
    /// When a push or `retry_join` last set the list, or a heartbeat added to it.
    pub given_list_at: Ms,
    /// Zero until the first heartbeat.
    pub ttl: Ms,
    pub last_heartbeat: Ms,
    /// The start of the present run of heartbeats that all came in time.
    pub in_time_since: Ms,
    /// A heartbeat came later than the servers allow.
    pub was_marked_down: bool,
    /// The servers lost their state, and refuse this process's heartbeats.
    pub rejected: bool,
    /// It has seen a higher index of allocations than the servers have now.
    pub ignores_work: bool,
    pub token_checked_at: Option<Ms>,
    next_attempt: Ms,
    /// A heartbeat is stuck on a black hole until then, and misses any wake.
    stuck_until: Ms,
    stuck_on: Option<ServerId>,
    failures: u32,
    retry_join: Option<RetryJoin>,
}

impl Process {
    pub fn is_in_time(&self, now: Ms) -> bool {
        self.ttl > 0 && now <= self.last_heartbeat + self.ttl + SLACK
    }

    pub fn has_fresh_token(&self, now: Ms) -> bool {
        self.token_checked_at.is_some_and(|at| now < at + TOKEN_CACHE)
    }

    /// Servers that refuse are skipped at once. A black hole is skipped only by the next call.
    pub fn route(&mut self, cluster: &Cluster) -> Route {
        for _ in 0..self.known.len() {
            match cluster.life(self.known[0]) {
                Liveness::Up if cluster.serves(self.known[0]) => return Route::Leader,
                Liveness::Up => return Route::Fails,
                Liveness::Refusing => self.known.rotate_left(1),
                Liveness::BlackHole => {
                    let server = self.known[0];
                    self.known.rotate_left(1);
                    return Route::Stalls(server);
                }
            }
        }
        Route::Fails
    }

    /// A forwarded call that succeeds is the only thing that ends a backoff.
    pub fn forward(&mut self, cluster: &Cluster, now: Ms) -> Route {
        let route = self.route(cluster);
        if route == Route::Leader && now >= self.stuck_until {
            self.next_attempt = now;
        }
        route
    }

    /// Fails a heartbeat that hangs on one of these servers, and says whether there was one. The
    /// client then sleeps in its backoff as usual.
    pub fn lose_connections(&mut self, servers: &[ServerId], now: Ms) -> bool {
        let is_stuck = now < self.stuck_until;
        if self.stuck_on.take_if(|server| is_stuck && servers.contains(server)).is_none() {
            return false;
        }
        self.next_attempt -= self.stuck_until - now;
        self.stuck_until = now;
        true
    }

    /// Keeps those that answer a ping. If none does, the old list stays.
    pub fn set_servers(&mut self, mut servers: Vec<ServerId>, cluster: &Cluster, now: Ms) -> bool {
        servers.retain(|server| cluster.is_up(*server));
        if servers.is_empty() {
            return false;
        }
        if self.known.is_empty() {
            self.next_attempt = now;
        }
        (self.known, self.given_list_at) = (servers, now);
        true
    }

    pub fn info(&self, setup: &Setup, cluster: &Cluster, now: Ms) -> ClientInfo {
        let mut known = self.known.clone();
        known.sort_unstable();
        ClientInfo {
            heartbeat_age: Duration::from_millis(now - self.last_heartbeat),
            heartbeat_ttl: Duration::from_millis(self.ttl),
            known_servers: known.into_iter().map(|server| cluster.address(server)).collect(),
            region: REGION.into(),
            node: NodeFacts { id: "node".into(), ..NodeFacts::default() },
            uses_rpc_tls: Some(setup.tls),
            ..ClientInfo::default()
        }
    }

    fn join_round(&mut self, cluster: &Cluster, disk: &Disk, now: Ms) {
        let Some(mut join) = self.retry_join.take() else { return };
        let mut servers = join.listed.clone();
        if join.has_exec {
            let nameable = disk.ip_file.addresses().filter(|one| one.port.get() == 4647);
            servers.extend(nameable.map(id_of));
        }
        servers.sort_unstable();
        servers.dedup();
        let stalls = servers.iter().any(|server| cluster.life(*server) == Liveness::BlackHole);
        if !self.set_servers(servers, cluster, now) {
            join.next_round = now + SECOND + if stalls { DIAL_TIMEOUT } else { 0 };
            self.retry_join = Some(join);
        }
    }
}

impl Agent {
    pub fn new(setup: &Setup, cluster: &Cluster, now: Ms, rng: &mut Rng) -> Self {
        let process = (!setup.first_boot).then(|| {
            let ttl = rng.u64(setup.ttl.clone());
            let last_heartbeat = now - rng.u64(..ttl);
            let next_attempt = last_heartbeat + ttl;
            Process {
                known: cluster.live(),
                ttl,
                last_heartbeat,
                next_attempt,
                ..Process::default()
            }
        });
        let ever_registered = process.is_some();
        Self {
            setup: setup.clone(),
            ever_registered,
            token_revoked: false,
            starts: 0,
            discoveries: 0,
            process,
        }
    }

    pub fn start(&mut self, disk: &Disk, now: Ms) {
        if self.process.is_some() {
            return;
        }
        let loaded = disk.drop_in.as_ref().filter(|_| !self.setup.shadowed);
        let retry_join = loaded.map(|servers| RetryJoin {
            listed: servers.addresses().map(id_of).collect(),
            has_exec: !self.setup.old_nomad,
            next_round: now + 100,
        });
        self.starts += 1;
        self.process = Some(Process {
            last_heartbeat: now,
            next_attempt: NEVER,
            retry_join,
            ..Process::default()
        });
    }

    pub fn due(&self) -> Ms {
        match &self.process {
            Some(Process { retry_join: Some(join), next_attempt, .. }) => {
                join.next_round.min(*next_attempt)
            }
            Some(process) => process.next_attempt,
            None => NEVER,
        }
    }

    /// Does what is due, and says whether that was a heartbeat that got through.
    pub fn step(&mut self, cluster: &Cluster, disk: &Disk, now: Ms, rng: &mut Rng) -> bool {
        let Some(process) = &mut self.process else { return false };
        if now < process.next_attempt {
            process.join_round(cluster, disk, now);
            return false;
        }
        let route = process.route(cluster);
        if route == Route::Leader && !process.rejected {
            if !process.is_in_time(now) {
                process.in_time_since = now;
            }
            let in_use = process.known[0];
            let before = std::mem::replace(&mut process.known, cluster.live_of(Side::of(in_use)));
            if process.known.iter().any(|server| !before.contains(server)) {
                process.given_list_at = now;
            }
            process.known.sort_by_key(|server| *server != in_use);
            process.was_marked_down |=
                process.ttl > 0 && now > process.last_heartbeat + process.ttl + GRACE;
            process.ttl = rng.u64(self.setup.ttl.clone());
            (process.last_heartbeat, process.next_attempt) = (now, now + process.ttl);
            process.failures = 0;
            self.ever_registered = true;
            return true;
        }
        let may_discover = self.setup.has_discovery && route == Route::Fails && cluster.has_leader;
        if may_discover && process.set_servers(cluster.live(), cluster, now) {
            self.discoveries += 1;
            return false;
        }
        (process.stuck_on, process.stuck_until) = match route {
            Route::Stalls(server) => (Some(server), now + DIAL_TIMEOUT),
            Route::Leader | Route::Fails => (None, now),
        };
        process.failures += 1;
        let backoff = match self.ever_registered {
            true => (SECOND << process.failures.min(5)).min(MAX_BACKOFF),
            false => MAX_BACKOFF,
        };
        process.next_attempt = process.stuck_until + rng.u64(backoff / 2..=backoff);
        false
    }

    /// Whether nothing short of a restart can bring it back, whatever rejoin does.
    pub fn is_beyond_rescue(&self, cluster: &Cluster) -> bool {
        let Some(process) = &self.process else { return false };
        let any_up = |servers: &[ServerId]| servers.iter().any(|server| cluster.is_up(*server));
        let takes_a_push = !self.setup.acls || process.token_checked_at.is_some();
        let will_find_one = process.retry_join.as_ref().is_some_and(|join| {
            any_up(&join.listed) || (join.has_exec && self.setup.rpc_port == 4647)
        });
        process.rejected
            || process.ignores_work
            || !(takes_a_push || will_find_one || any_up(&process.known))
    }
}
