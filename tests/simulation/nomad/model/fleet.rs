//! A fleet whose servers are all replaced. Its hosts run side by side, and queue up at the leader.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::RangeInclusive;

use super::Setup;
use super::cluster::Liveness;
use super::faults::{Change, replacement};
use super::world::World;
use crate::harness::{MINUTE, Ms, SECOND};

/// The hosts learn of each other's load this often.
const SLICE: Ms = 250;
/// Probes that trail the last join are load too.
const AFTERMATH: Ms = 30 * SECOND;
/// A new leader marks a node down if it has no heartbeat from it in this time.
const FAILOVER_TTL: Ms = 5 * MINUTE;
const REQUESTS_PER_PROBE: f64 = 5.;
/// In the rescue that the benchmark measures, the probe makes two connections and the ping one.
const PROBE_SHARE: f64 = 2. / 3.;

#[derive(Debug, Default)]
pub struct Load {
    pub pushes: usize,
    /// Connections and HTTP calls to the three new servers together.
    pub probe_requests: usize,
    /// In the busiest second.
    pub peak_pushes: usize,
    /// The longest that a request waited for the leader.
    pub longest_wait: Ms,
    /// From the new servers passing until each host's heartbeat, in order.
    pub joins: Vec<Ms>,
}

impl Load {
    pub fn slowest_join(&self) -> Ms {
        *self.joins.last().unwrap()
    }

    pub fn lost_nodes(&self) -> usize {
        self.joins.iter().filter(|join| **join > FAILOVER_TTL).count()
    }
}

/// Rescues for each second of a leader's core: the medians of `make bench BENCH=capacity`, rounded.
fn leader_capacity(has_tls: bool) -> f64 {
    if has_tls { 310. } else { 1000. }
}

/// The TTLs that Nomad hands out to hold a fleet to 50 heartbeats a second.
pub fn nomad_ttl(hosts: u64) -> RangeInclusive<Ms> {
    let least = (hosts * SECOND / 50).max(10 * SECOND);
    least..=2 * least
}

/// The `outage` lasts from the death of the old servers until the new ones pass their checks.
pub fn replace_all_servers(hosts: u64, setup: &Setup, has_rejoin: bool, outage: Ms) -> Load {
    let start = |seed| {
        let mut world = World::new(setup.clone(), seed);
        if !has_rejoin {
            world.apply(Change::KillRejoin);
        }
        // In this time, rejoin finds out which cluster the client is in.
        world.run_for(100 * SECOND).unwrap();
        world.play(replacement(3, Liveness::Refusing, outage)).unwrap();
        world.log = Default::default();
        (world, None)
    };
    let mut fleet: Vec<(World, Option<Ms>)> = (0..hosts).map(start).collect();
    let (replaced_at, rate) = (fleet[0].0.now, leader_capacity(setup.tls));
    let (mut load, mut pushes, mut backlog) = (Load::default(), BTreeMap::<_, usize>::new(), 0);
    while !fleet.is_empty() {
        let mut rescues = 0.;
        for (world, joined_at) in &mut fleet {
            assert!(world.now < replaced_at + 20 * MINUTE, "a host never joined");
            world.cluster.backlog = backlog;
            world.run_for(SLICE).unwrap();
            let log = take(&mut world.log);
            let requests: usize =
                log.server_probes.iter().chain(&log.survey_probes).map(|it| it.1).sum();
            // Nomad's discovery asks one server for its peers, and pings all three.
            let connections = log.pings + 4 * take(&mut world.agent.discoveries);
            rescues += requests as f64 / REQUESTS_PER_PROBE * PROBE_SHARE
                + connections as f64 * (1. - PROBE_SHARE);
            load.probe_requests += requests;
            load.pushes += log.pushes.len();
            log.pushes.iter().for_each(|at| *pushes.entry(at / SECOND).or_default() += 1);
            let heartbeat = world.agent.process.as_ref().unwrap().last_heartbeat;
            if joined_at.is_none() && heartbeat >= replaced_at {
                *joined_at = Some(heartbeat);
                load.joins.push(heartbeat - replaced_at + backlog);
            }
        }
        fleet.retain(|(world, joined_at)| joined_at.is_none_or(|at| world.now < at + AFTERMATH));
        backlog = (backlog + (rescues / rate * SECOND as f64) as Ms).saturating_sub(SLICE);
        load.longest_wait = load.longest_wait.max(backlog);
    }
    load.joins.sort_unstable();
    Load { peak_pushes: pushes.into_values().max().unwrap_or(0), ..load }
}
