//! A Consul client agent whose servers fail and are replaced, beside a second cluster.

mod agent;
mod executor;
mod faults;
mod races;
mod rules;
mod sabotage;
mod world;

use faults::{Change, Discovery, Site};
use rejoin::model::{Reason, State};
use world::World;

use crate::harness::consul::Behaviour;
use crate::harness::schedules::{assert_share, run_all};
use crate::harness::{MINUTE, SECOND};

#[test]
fn every_schedule_keeps_every_rule() {
    let logs = run_all(600, |seed, is_traced| World::run_seed(seed, None, is_traced));
    assert_share(logs.iter().map(|log| log.joins > 0), 4, "a join");
    assert_share(logs.iter().map(|log| log.closes > 0), 30, "a closed connection");
    assert_share(logs.iter().map(|log| log.restarts > 0), 30, "a restart");
    assert_share(logs.iter().map(|log| log.strays_probed > 0), 30, "a stray server in a search");
    assert_share(logs.iter().map(|log| log.offers > 0), 10, "an unknown cluster on offer");
    assert_share(logs.iter().map(|log| log.changes_of_cluster > 0), 10, "a change of cluster");
    assert_share(logs.iter().map(|log| log.forgotten > 0), 30, "forgotten servers");
    assert_share(logs.iter().map(|log| log.adoptions > 0), 60, "an adoption");
}

#[test]
fn a_slow_check_joins_nothing_even_if_every_listed_server_is_gone() {
    run_all(20, |seed, is_traced| {
        let site = Site { has_late_calls: true, ..Site::plain(Discovery::Fallback) };
        let mut world = World::new(seed, site, is_traced);
        world.changes.add(10 * SECOND, Change::Catalog(Behaviour::Failing));
        world
            .changes
            .add(20 * SECOND, Change::Replace { is_silent: false, elects_in: 0, keeps_data: true });
        world.run_until(10 * MINUTE)
    });
}

#[test]
fn servers_that_go_just_after_a_restart_get_a_second_one() {
    let site = Site { may_restart: true, ..Site::plain(Discovery::Cloud) };
    let mut world = World::new(1, site, false);
    let replace = Change::Replace { is_silent: true, elects_in: 0, keeps_data: true };
    world.changes.add(10 * SECOND, replace);
    while world.log.restarts == 0 || !world.reaches_leader() {
        assert!(world.now < 5 * MINUTE);
        world.run_until(world.now + 1).unwrap();
    }
    world.changes.add(world.now + 1, replace);
    world.run_until(10 * MINUTE).unwrap();
    assert!(world.log.restarts == 2 && world.reaches_leader());
}

#[test]
fn black_holed_servers_are_left_within_6_s_of_the_new_leader() {
    run_all(100, |seed, is_traced| {
        let mut world = World::new(seed, Site::plain(Discovery::Fallback), is_traced);
        // New servers take at least a second to start and elect a leader.
        let (replaced_at, elects_in) = (10 * SECOND + seed * 31, (1 + seed % 10) * SECOND);
        world
            .changes
            .add(replaced_at, Change::Replace { is_silent: true, elects_in, keeps_data: true });
        world.run_until(replaced_at + elects_in + 6 * SECOND)?;
        assert!(world.reaches_leader());
        Ok(())
    });
}

#[test]
fn a_host_among_10_000_seldom_troubles_the_servers() {
    let site = Site { members: 10_000, ..Site::plain(Discovery::Fallback) };
    let mut world = World::new(1, site, false);
    world.run_until(10 * MINUTE).unwrap();
    assert!((30..=35).contains(&world.log.checks) && world.log.searches == 0);
    assert!((10..=12).contains(&world.log.entry_reads), "{}", world.log.entry_reads);
    world.changes.add(
        world.now + 1,
        Change::Replace { is_silent: true, elects_in: 60 * MINUTE, keeps_data: true },
    );
    world.run_until(20 * MINUTE).unwrap();
    assert!((8..=12).contains(&world.log.searches), "{}", world.log.searches);
}

#[test]
fn a_failed_node_is_named_within_2_s_and_is_not_joined_between_two_failures() {
    let mut world = World::new(1, Site::plain(Discovery::Fallback), false);
    for (second, fails) in [(10, true), (20, false), (70, true), (80, false)] {
        world.changes.add(second * SECOND, Change::NodeFails(fails));
    }
    let mut at = |second| {
        world.run_until(second * SECOND).unwrap();
        let status = &world.daemon.as_ref().unwrap().status;
        (status.state, status.problems.first().map(|problem| problem.reason))
    };
    assert_eq!(at(9), (State::Joined, None));
    (12..70)
        .for_each(|it| assert_eq!(at(it), (State::NotJoined, Some(Reason::NodeFailed)), "{it}"));
    (72..135)
        .for_each(|it| assert_eq!(at(it), (State::NotJoined, Some(Reason::GossipFailed)), "{it}"));
    assert_eq!(at(141), (State::Joined, None));
}

#[test]
fn a_failure_that_a_restart_explains_ends_at_once() {
    let mut world = World::new(1, Site::plain(Discovery::Fallback), false);
    world.changes.add(10 * SECOND, Change::AgentRuns(false));
    world.changes.add(15 * SECOND, Change::NodeFails(true));
    world.changes.add(30 * SECOND, Change::AgentRuns(true));
    world.changes.add(33 * SECOND, Change::NodeFails(false));
    world.run_until(36 * SECOND).unwrap();
    assert_eq!(world.daemon.unwrap().status.state, State::Joined);
}
