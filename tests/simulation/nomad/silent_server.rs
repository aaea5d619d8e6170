//! One server vanishes, and the others go on counting the client's heartbeats.

use super::model::Setup;
use super::model::cluster::Liveness;
use super::model::faults::{ADD_STRAY, Change};
use super::model::fleet::nomad_ttl;
use super::model::world::World;
use crate::harness::consul::Behaviour;
use crate::harness::{MINUTE, SECOND};

/// Consul goes on listing the server as healthy, as when only this host's path to it is cut.
fn silence_the_server_in_use(setup: &Setup, seed: u64, beforehand: &[Change]) -> World {
    let mut world = World::new(setup.clone(), seed);
    let longest_ttl = *setup.ttl.end();
    world.run_for(longest_ttl + fastrand::Rng::with_seed(seed).u64(..longest_ttl)).unwrap();
    beforehand.iter().for_each(|change| world.apply(*change));
    let in_use = world.agent.process.as_ref().unwrap().known[0];
    world.apply(Change::Server(in_use, Liveness::BlackHole));
    world.run_for(longest_ttl + MINUTE).unwrap();
    world
}

fn was_marked_down(world: &World) -> bool {
    world.agent.process.as_ref().unwrap().was_marked_down
}

#[test]
fn the_node_is_never_marked_down_whatever_the_splay() {
    for (hosts, splay) in [(3, None), (3, Some(MINUTE)), (3000, None)] {
        for (acls, seed) in (0..60).map(|seed| (seed % 2 == 0, seed)) {
            let setup = Setup { acls, splay, ttl: nomad_ttl(hosts), ..Setup::default() };
            let world = silence_the_server_in_use(&setup, seed, &[]);
            assert!(!was_marked_down(&world), "seed {seed}: {setup:?}");
            assert!(!world.log.closes.is_empty(), "seed {seed}: {setup:?}");
            // With ACLs, an unseen heartbeat can leave the client overdue before the close.
            assert!(acls || world.log.pushes.is_empty(), "seed {seed}: {setup:?}");
        }
    }
}

#[test]
fn that_needs_no_consul() {
    for seed in 0..20 {
        let down = Change::Consul(Behaviour::Failing);
        assert!(!was_marked_down(&silence_the_server_in_use(&Setup::default(), seed, &[down])));
    }
}

#[test]
fn a_heartbeat_that_rejoin_did_not_see_can_bring_the_next_one_forward() {
    for seed in 0..100 {
        let setup = Setup { ttl: nomad_ttl(3000), ..Setup::default() };
        let world = silence_the_server_in_use(&setup, seed, &[Change::ForwardedCall]);
        assert!(!was_marked_down(&world), "seed {seed}");
    }
}

#[test]
fn without_the_right_to_close_or_while_paused_the_node_is_lost() {
    let unable = Setup { can_close: false, ..Setup::default() };
    let worlds = [
        silence_the_server_in_use(&unable, 1, &[]),
        silence_the_server_in_use(&Setup::default(), 1, &[Change::Paused(true)]),
    ];
    assert!(worlds.iter().all(|world| was_marked_down(world) && world.log.closes.is_empty()));
}

#[test]
fn a_live_server_of_another_cluster_is_no_reason_to_close() {
    let setup = Setup { servers: 1, ..Setup::default() };
    let stray = [ADD_STRAY];
    assert!(silence_the_server_in_use(&setup, 1, &stray).log.closes.is_empty());
}

#[test]
fn a_pause_of_two_seconds_closes_nothing() {
    for begins_at in (0..20 * SECOND).step_by(250) {
        let mut world = World::new(Setup::default(), 1);
        let pause = [(begins_at, Liveness::BlackHole), (begins_at + 2 * SECOND, Liveness::Up)];
        world.play(pause.map(|(at, life)| (at, Change::Server(0, life))).into()).unwrap();
        world.run_for(MINUTE).unwrap();
        assert!(world.log.closes.is_empty(), "{begins_at}");
    }
}
