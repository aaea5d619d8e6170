//! How little rejoin does, where doing more would harm.

use rejoin::agents::nomad::logic::Action;
use rejoin::model::{Health, Reason, State};

use super::model::Setup;
use super::model::cluster::Liveness;
use super::model::faults::{Change, flapping, replacement};
use super::model::world::World;
use crate::harness::{MINUTE, Ms, SECOND};

fn since(moment: Ms, times: &[Ms]) -> usize {
    times.iter().filter(|at| **at >= moment).count()
}

#[test]
fn an_hour_with_a_never_registered_client_piles_up_no_calls() {
    for old_nomad in [false, true] {
        // The servers answer, so a push is tempting, but the client cannot learn of them.
        let setup =
            Setup { acls: true, first_boot: true, shadowed: true, old_nomad, ..Setup::default() };
        let mut world = World::new(setup, 1);
        world.apply(Change::StartAgent);
        for _ in 0..3600 {
            world.run_for(SECOND).unwrap();
            let open = world.calls.iter().filter(|call| call.is_inside_nomad());
            assert!(open.map(|call| &call.action).all(|action| *action == Action::ReadSelf));
            assert!(world.calls.iter().filter(|call| call.is_inside_nomad()).count() <= 1);
        }
        assert!(world.log.pushes.is_empty());
        assert!(world.problem(Reason::NeverRegistered).is_some());
    }
}

#[test]
fn a_healthy_client_is_read_at_most_twice_per_ttl() {
    for (acls, ttl) in [(false, 15 * SECOND), (true, 15 * SECOND), (true, 2 * MINUTE)] {
        let mut world = World::new(Setup { acls, ttl: ttl..=ttl, ..Setup::default() }, 1);
        world.run_for(40 * ttl).unwrap();
        let reads = world.log.reads.len();
        // One read is for when the heartbeat is due, and one for when an unseen one could be.
        assert!((38..=82).contains(&reads), "{reads} reads in 40 TTLs of {ttl} ms");
        assert!(world.log.server_probes.is_empty() && world.log.writes.is_empty());
        assert!(world.has_converged());
    }
}

#[test]
fn a_client_deep_in_its_backoff_is_woken_at_once() {
    for seed in 0..10 {
        let mut world = World::new(Setup { acls: seed % 2 == 0, ..Setup::default() }, seed);
        world.run_for(SECOND).unwrap();
        world.play(replacement(3, Liveness::Refusing, 90 * SECOND)).unwrap();
        assert_eq!(world.state(), State::NotJoined);
        world.run_for(SECOND).unwrap();
        assert_eq!((world.state(), world.log.pushes.len()), (State::Joined, 1), "seed {seed}");
    }
}

#[test]
fn a_stalled_read_causes_no_stream_of_wakes() {
    let mut wakes = Vec::new();
    for seed in 0..20 {
        let mut world = World::new(Setup { acls: true, ..Setup::default() }, seed);
        world.run_for(SECOND).unwrap();
        world.play(replacement(3, Liveness::BlackHole, 90 * SECOND + seed * 500)).unwrap();
        world.converge().unwrap();
        wakes.push(world.log.wakes.len());
    }
    // Some clients do need many, as their own heartbeat is stuck.
    wakes.sort_unstable();
    assert!(wakes[wakes.len() / 2] <= 3, "{wakes:?}");
}

#[test]
fn a_server_that_came_back_unnoticed_is_probed_again_before_a_push() {
    for seed in 0..20 {
        let setup = Setup { servers: 1, ttl: 5 * MINUTE..=5 * MINUTE, ..Setup::default() };
        let mut world = World::new(setup, seed);
        let changes = vec![
            (SECOND, Change::Server(0, Liveness::Refusing)),
            (SECOND, Change::Listing(0, Some(Health::Maintenance))),
            (60 * SECOND, Change::Server(0, Liveness::Up)),
            (63 * SECOND, Change::Server(1, Liveness::Up)),
            (63 * SECOND, Change::Listing(1, Some(Health::Passing))),
        ];
        world.play(changes).unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"));
        let was_in_time = world.agent.process.as_ref().unwrap().is_in_time(world.now);
        world.run_for(MINUTE).unwrap_or_else(|violation| panic!("seed {seed}: {violation:?}"));
        assert!(!was_in_time || world.log.pushes.is_empty(), "seed {seed}");
    }
}

/// The writes and the pushes in two minutes of flapping by server 0.
fn cost_of_flapping(world: &mut World, down: Liveness) -> (usize, usize) {
    let began = world.now;
    // The watch is paced at one whole cycle, so uneven spells let it see both phases.
    while world.now < began + 2 * MINUTE {
        world.play(flapping(0, down, 0, SECOND)).unwrap();
        world.run_for(330).unwrap();
    }
    (since(began, &world.log.writes), since(began, &world.log.pushes))
}

#[test]
fn flapping_costs_a_joined_client_nothing() {
    // A black hole is left out: it stalls a heartbeat, and so does strand the client.
    for down in [Liveness::Up, Liveness::Refusing] {
        let mut world = World::new(Setup::default(), 1);
        assert_eq!(cost_of_flapping(&mut world, down), (0, 0), "{down:?}");
    }
}

#[test]
fn flapping_causes_no_stream_while_the_client_is_stranded() {
    for down in [Liveness::Up, Liveness::Refusing, Liveness::BlackHole] {
        for others in [Liveness::Up, Liveness::Refusing] {
            let mut world = World::new(Setup::default(), 1);
            world.apply(Change::WipeServers);
            world.apply(Change::Server(1, others));
            world.apply(Change::Server(2, others));
            world.run_for(30 * SECOND).unwrap();
            let (writes, pushes) = cost_of_flapping(&mut world, down);
            assert_eq!(world.state(), State::NotJoined);
            assert!(
                writes <= 2 && pushes <= 2,
                "{down:?}, {others:?}: {writes} writes, {pushes} pushes"
            );
        }
    }
}
