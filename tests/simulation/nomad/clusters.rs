//! A stray one-node server in the catalog, and what it costs to know the right cluster.

use rejoin::model::{Health, Reason, State};

use super::model::Setup;
use super::model::cluster::{Liveness, STRAY, Side};
use super::model::faults::{ADD_STRAY, Change};
use super::model::world::World;
use crate::harness::{MINUTE, Ms, SECOND};

fn joined(servers: usize, seed: u64) -> World {
    let mut world =
        World::new(Setup { servers, remove_after: 3 * SECOND, ..Setup::default() }, seed);
    world.run_for(2 * SECOND).unwrap();
    world
}

fn set_all(world: &mut World, life: Liveness, health: Health) {
    for server in 0..world.cluster.unused_id() {
        world.apply(Change::Server(server, life));
        world.apply(Change::Listing(server, Some(health)));
    }
}

fn has_stray(world: &World) -> bool {
    let stray = world.cluster.address(STRAY);
    world.agent.process.as_ref().is_some_and(|client| client.known.contains(&STRAY))
        || world.disk.drop_in.as_ref().unwrap().contains(&stray)
        || world.disk.ip_file.contains(&stray)
}

#[track_caller]
fn assert_kept_out(world: &mut World, span: Ms) {
    for _ in 0..span / SECOND {
        world.run_for(SECOND).unwrap();
        assert!(!has_stray(world), "at {} ms", world.elapsed());
    }
}

#[test]
fn a_stray_that_was_seen_beside_our_cluster_is_never_used_even_by_a_new_process() {
    for seed in 0..20 {
        let mut world = joined(1, seed);
        world.apply(ADD_STRAY);
        assert_kept_out(&mut world, 2 * SECOND);
        assert_eq!(world.state(), State::Joined);
        set_all(&mut world, Liveness::Refusing, Health::Critical);
        assert_kept_out(&mut world, MINUTE);
        [Change::KillRejoin, Change::StartRejoin].into_iter().for_each(|it| world.apply(it));
        assert_kept_out(&mut world, 10 * MINUTE);
        assert!(
            world.problem(Reason::UnknownCluster).unwrap().message.contains("ran at the same time")
        );
        set_all(&mut world, Liveness::Up, Health::Passing);
        world.converge().unwrap();
    }
}

#[test]
fn a_smaller_cluster_that_appears_in_an_outage_waits_for_the_operator() {
    for seed in 0..10 {
        let mut world = joined(3, seed);
        set_all(&mut world, Liveness::Refusing, Health::Critical);
        world.run_for(SECOND).unwrap();
        world.apply(ADD_STRAY);
        assert_kept_out(&mut world, 20 * MINUTE);
        assert!(world.problem(Reason::UnknownCluster).unwrap().message.contains("smaller"));
        world.adopt().unwrap();
        assert_eq!(world.status().unwrap().offers, []);
        world.run_for(SECOND).unwrap();
        assert_eq!(world.agent.process.as_ref().unwrap().known, [STRAY]);
    }
}

#[test]
fn a_host_with_no_memory_takes_the_larger_of_two_clusters() {
    let mut world = World::new(Setup { first_boot: true, ..Setup::default() }, 1);
    world.apply(ADD_STRAY);
    world.run_for(SECOND).unwrap();
    world.apply(Change::StartAgent);
    assert_kept_out(&mut world, MINUTE);
    assert!(world.has_converged(), "{:?}", world.status());
}

#[test]
fn a_larger_cluster_beside_ours_is_reported_until_it_goes() {
    let mut world = World::new(Setup { servers: 1, second_servers: 3, ..Setup::default() }, 1);
    world.play(vec![(2 * SECOND, ADD_STRAY)]).unwrap();
    assert_kept_out(&mut world, MINUTE);
    assert!(world.problem(Reason::SeveralClusters).is_some());
    world.apply(Change::Cluster(Side::Second, Liveness::Refusing, None));
    world.converge().unwrap();
}

#[test]
fn a_healthy_host_probes_each_server_once_an_hour_and_two_for_a_newcomer() {
    let mut world = joined(3, 1);
    world.run_for(50 * MINUTE).unwrap();
    assert_eq!(world.log.survey_probes.len(), 3);
    world.run_for(15 * MINUTE).unwrap();
    assert_eq!(world.log.survey_probes.len(), 6);
    world.apply(ADD_STRAY);
    world.run_for(30 * MINUTE).unwrap();
    assert_eq!((world.log.survey_probes.len(), world.log.server_probes.len()), (8, 0));
}
