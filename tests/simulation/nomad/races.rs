//! Races that random schedules reach only once in 100,000 runs. Each story asserts that its race
//! occurred, so it fails when a change moves the race out of its reach.

use rejoin::model::{Health, Reason};

use super::model::Setup;
use super::model::cluster::Liveness::{BlackHole, Refusing, Up};
use super::model::cluster::ServerId;
use super::model::faults::Change;
use super::model::world::World;
use crate::harness::schedules::assert_race_occurs;
use crate::harness::{MINUTE, Ms, NEVER, SECOND};

/// Says whether the condition came true within the limit, and stops in that millisecond.
fn reaches(world: &mut World, limit: Ms, condition: impl Fn(&World) -> bool) -> bool {
    let end = world.now + limit;
    while !condition(world) && world.now < end {
        world.run_for(1).unwrap();
    }
    condition(world)
}

fn joined(setup: Setup, seed: u64) -> World {
    let mut world = World::new(Setup { remove_after: 0, ..setup }, seed);
    world.run_for(30 * SECOND).unwrap();
    assert!(world.has_converged());
    world
}

fn last_heartbeat(world: &World) -> Ms {
    world.agent.process.as_ref().unwrap().last_heartbeat
}

fn has_stalled_call(world: &World) -> bool {
    world.calls.iter().any(|call| call.stalled_on.is_some())
}

/// How many of a rescue's probes have reached a live server since then.
fn answers_since(world: &World, moment: Ms) -> usize {
    let probes = world.log.server_probes.iter();
    probes.filter(|(at, requests)| *at >= moment && *requests > 0).count()
}

fn add_server(world: &mut World, server: ServerId) {
    world.apply(Change::Server(server, Up));
    world.apply(Change::Listing(server, Some(Health::Passing)));
}

fn recover(world: &mut World) {
    world.apply(Change::EndFaults);
    world.converge().unwrap();
    assert!(world.has_converged());
}

/// Server 0 vanishes just after a heartbeat, and the next read hangs on it to check its token.
fn with_a_stalled_read(servers: usize, seed: u64) -> World {
    let mut world =
        joined(Setup { servers, acls: true, can_close: false, ..Setup::default() }, seed);
    let before = last_heartbeat(&world);
    assert!(reaches(&mut world, MINUTE, |world| last_heartbeat(world) > before));
    world.agent.process.as_mut().unwrap().token_checked_at = Some(0);
    world.apply(Change::Server(0, BlackHole));
    assert!(reaches(&mut world, 11 * SECOND, has_stalled_call));
    world
}

/// Consul lists only a new server. Says whether a rescue found it before the stalled read ended.
fn is_tempted_to_push(world: &mut World, new: ServerId) -> bool {
    (0..new).for_each(|old| world.apply(Change::Listing(old, None)));
    add_server(world, new);
    let listed_at = world.now;
    assert!(reaches(world, MINUTE, |world| !has_stalled_call(world)));
    let is_tempted = answers_since(world, listed_at) > 0;
    assert!(world.log.pushes.is_empty());
    recover(world);
    is_tempted
}

#[test]
fn no_push_follows_when_an_unlisted_server_returns_during_a_stalled_read() {
    assert_race_occurs(5, |seed| {
        let mut world = with_a_stalled_read(1, seed);
        world.play(vec![(10, Change::Server(0, Up)), (20, Change::ForwardedCall)]).unwrap();
        assert_eq!(last_heartbeat(&world), world.now);
        is_tempted_to_push(&mut world, 1)
    });
}

#[test]
fn no_push_follows_when_a_server_in_maintenance_returns_during_a_stalled_read() {
    assert_race_occurs(5, |seed| {
        let mut world = with_a_stalled_read(1, seed);
        world.apply(Change::Listing(0, Some(Health::Maintenance)));
        world.play(vec![(4000, Change::Server(0, Up)), (4010, Change::ForwardedCall)]).unwrap();
        world.run_for(2500).unwrap();
        add_server(&mut world, 1);
        let listed_at = world.now;
        assert!(reaches(&mut world, MINUTE, |world| !has_stalled_call(world)));
        assert!(world.log.pushes.is_empty());
        answers_since(&world, listed_at) > 0
    });
}

#[test]
fn no_push_follows_a_wake_that_got_through_during_a_stalled_read() {
    assert_race_occurs(5, |seed| {
        let mut world = with_a_stalled_read(2, seed);
        let stalled_at = world.now;
        assert!(reaches(&mut world, MINUTE, |world| last_heartbeat(world) > stalled_at));
        let was_woken = !world.log.wakes.is_empty() && has_stalled_call(&world);
        was_woken && world.log.pushes.is_empty() && is_tempted_to_push(&mut world, 2)
    });
}

#[test]
fn a_push_that_crosses_a_heartbeat_with_new_servers_does_no_harm() {
    assert_race_occurs(40, |seed| {
        let mut world = joined(Setup { servers: 1, ..Setup::default() }, seed);
        world.apply(Change::Server(0, Refusing));
        world.apply(Change::Listing(0, None));
        // A late client is read often, and a push may rest on the last of those reads.
        let due = last_heartbeat(&world) + world.agent.process.as_ref().unwrap().ttl;
        world.run_for(due - world.now + seed * 70).unwrap();
        add_server(&mut world, 1);
        assert!(reaches(&mut world, MINUTE, |world| answers_since(world, 0) > 0));
        let is_in_time = world.agent.process.as_ref().unwrap().is_in_time(world.now);
        world.apply(Change::Server(0, Up));
        world.apply(Change::ForwardedCall);
        let is_first = last_heartbeat(&world) == world.now && world.log.pushes.is_empty();
        world.run_for(MINUTE).unwrap();
        recover(&mut world);
        assert!(world.log.pushes.len() <= 1 && !world.agent.process.unwrap().was_marked_down);
        is_in_time && is_first && world.log.pushes.len() == 1
    });
}

/// Both servers vanish. One returns during a round of probes, for `least` to `most` ms, and goes just
/// after it answers. The rules fail a close that takes it for both the dead server and the live one.
fn answers_and_dies(seed: u64, least: Ms, most: Ms) -> bool {
    let mut world = joined(Setup { servers: 2, ..Setup::default() }, seed);
    (0..2).for_each(|server| world.apply(Change::Server(server, BlackHole)));
    world.run_for(35 * SECOND + seed * 130).unwrap();
    let probes = world.log.server_probes.len();
    assert!(reaches(&mut world, MINUTE, |world| world.log.server_probes.len() > probes));
    assert!(world.log.closes.is_empty());
    world.apply(Change::Server(1, Up));
    world.run_for(least).unwrap();
    let since = world.now;
    let has_answered = reaches(&mut world, most - least, |world| answers_since(world, since) > 0);
    world.apply(Change::Server(1, BlackHole));
    world.run_for(10 * SECOND).unwrap();
    recover(&mut world);
    has_answered
}

#[test]
fn a_server_that_died_after_its_probe_allows_no_close() {
    assert_race_occurs(20, |seed| answers_and_dies(seed, 300, 3 * SECOND));
}

#[test]
fn a_server_that_answers_only_between_two_dials_allows_no_close() {
    assert_race_occurs(20, |seed| answers_and_dies(seed, 0, 20));
}

#[test]
fn a_failed_read_is_forgotten_when_the_next_one_hangs_for_good() {
    let hangs = |world: &World| world.calls.iter().any(|call| call.due == NEVER);
    assert_race_occurs(5, |seed| {
        let mut world =
            World::new(Setup { acls: true, first_boot: true, ..Setup::default() }, seed);
        world.play(vec![(0, Change::Leader(false)), (SECOND, Change::StartAgent)]).unwrap();
        assert!(reaches(&mut world, MINUTE, hangs));
        // The restart cuts the read, and is over before the next health check.
        world.apply(Change::StopAgent);
        world.apply(Change::StartAgent);
        let is_unreachable = |world: &World| world.problem(Reason::AgentUnreachable).is_some();
        let has_failed = reaches(&mut world, SECOND, is_unreachable);
        world.run_for(20 * SECOND).unwrap();
        let is_race = has_failed && hangs(&world);
        assert!(!is_unreachable(&world));
        recover(&mut world);
        is_race
    });
}

#[test]
fn servers_that_are_wiped_during_a_round_of_probes_are_joined_after_one_restart() {
    assert_race_occurs(5, |seed| {
        let mut world =
            joined(Setup { restart_min_interval: Some(MINUTE), ..Setup::default() }, seed);
        (0..3).for_each(|server| world.apply(Change::Server(server, Refusing)));
        world.run_for(30 * SECOND).unwrap();
        (0..3).for_each(|server| world.apply(Change::Server(server, Up)));
        // The client may find its servers before rejoin does.
        if !reaches(&mut world, 5 * SECOND, |world| answers_since(world, 0) > 0) {
            return false;
        }
        let before = answers_since(&world, 0);
        world.apply(Change::WipeServers);
        world.run_for(5).unwrap();
        let is_within_a_round = answers_since(&world, 0) > before;
        recover(&mut world);
        assert_eq!(world.log.restarts.len(), 1);
        is_within_a_round
    });
}
