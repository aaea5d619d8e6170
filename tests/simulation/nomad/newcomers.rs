//! A new server, in the seconds before Consul's checks have caught up with it.

use rejoin::model::Health;

use super::model::Setup;
use super::model::cluster::Liveness;
use super::model::faults::Change;
use super::model::world::World;
use crate::harness::{MINUTE, SECOND};

/// One server, and no heartbeat due for as long as a test runs.
fn between_heartbeats() -> World {
    let ttl = 50 * MINUTE;
    let setup = Setup { servers: 1, ttl: ttl..=ttl, splay: Some(0), ..Setup::default() };
    let mut world = World::new(setup, 1);
    world.run_for(5 * SECOND).unwrap();
    world
}

#[test]
fn a_client_is_moved_while_its_dead_server_still_passes() {
    for death in [Liveness::Refusing, Liveness::BlackHole] {
        let mut world = between_heartbeats();
        world.apply(Change::Server(0, death));
        world.apply(Change::Server(1, Liveness::Up));
        world.apply(Change::Listing(1, Some(Health::Critical)));
        let replaced_at = world.now;
        world.run_for(1500).unwrap();
        assert!(world.agent.process.as_ref().unwrap().last_heartbeat > replaced_at, "{death:?}");
    }
}

#[test]
fn a_new_server_costs_a_healthy_client_one_probe() {
    let mut world = between_heartbeats();
    world.apply(Change::Server(1, Liveness::Up));
    for health in [Health::Critical, Health::Passing, Health::Critical] {
        world.apply(Change::Listing(1, Some(health)));
        world.run_for(MINUTE).unwrap();
    }
    assert_eq!(world.log.probes.len(), 1);
    assert!(world.log.server_probes.is_empty() && world.log.pushes.is_empty());
}

#[test]
fn a_waiting_client_is_not_offered_a_passing_server_before_it_leads() {
    let mut world = World::new(Setup { servers: 0, first_boot: true, ..Setup::default() }, 1);
    world.apply(Change::StartAgent);
    world.run_for(5 * SECOND).unwrap();
    world.apply(Change::Leader(false));
    world.apply(Change::Server(0, Liveness::Up));
    world.apply(Change::Listing(0, Some(Health::Passing)));
    world.run_for(3 * SECOND).unwrap();
    assert!(world.disk.ip_file.is_empty());
    world.apply(Change::Leader(true));
    world.run_for(3 * SECOND).unwrap();
    assert!(world.has_converged());
}
