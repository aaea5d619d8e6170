//! What a fleet asks of its servers when all of them are replaced.
//!
//! The model's servers never slow down, so hosts do not affect each other and can run one by one.
//! The figures are the load offered, with every host hearing from Consul at the same moment.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Setup;
use super::cluster::Liveness;
use super::faults::replacement;
use super::world::World;
use crate::harness::{MINUTE, Ms, SECOND};

#[derive(Debug)]
pub struct Load {
    /// In the busiest second.
    pub peak_pushes: usize,
    /// Connections and HTTP calls to the three new servers together, in the busiest second.
    pub peak_probe_requests: usize,
    /// From the new servers passing until the last host's heartbeat.
    pub slowest_join: Ms,
}

/// The TTLs that Nomad hands out to hold a fleet to 50 heartbeats a second.
pub fn nomad_ttl(hosts: u64) -> RangeInclusive<Ms> {
    let least = (hosts * SECOND / 50).max(10 * SECOND);
    least..=2 * least
}

/// The `outage` lasts from the death of the old servers until the new ones pass their checks.
pub fn replace_all_servers(hosts: u64, setup: &Setup, outage: Ms) -> Load {
    let (mut pushes, mut requests, mut slowest_join) = (BTreeMap::new(), BTreeMap::new(), 0);
    for seed in 0..hosts {
        let mut world = World::new(setup.clone(), seed);
        world.run_for(SECOND).unwrap();
        world.play(replacement(3, Liveness::Refusing, outage)).unwrap();
        let replaced_at = world.now;
        let last_heartbeat = |world: &World| world.agent.process.as_ref().unwrap().last_heartbeat;
        while last_heartbeat(&world) < replaced_at {
            assert!(world.now < replaced_at + 10 * MINUTE, "host {seed} never joined");
            world.run_for(SECOND).unwrap();
        }
        slowest_join = slowest_join.max(last_heartbeat(&world) - replaced_at);
        // Any probe that trails the join counts too.
        world.run_for(SECOND).unwrap();
        for at in world.log.pushes {
            *pushes.entry(at / SECOND).or_default() += 1;
        }
        for (at, count) in world
            .log
            .server_probes
            .into_iter()
            .chain(world.log.survey_probes.into_iter().filter(|(at, _)| *at >= replaced_at))
        {
            *requests.entry(at / SECOND).or_default() += count;
        }
    }
    let peak = |by_second: BTreeMap<Ms, usize>| by_second.into_values().max().unwrap_or(0);
    Load { peak_pushes: peak(pushes), peak_probe_requests: peak(requests), slowest_join }
}
