//! When rejoin asks for a restart, and when it runs one.

use rejoin::model::Reason;

use super::model::Setup;
use super::model::cluster::Liveness;
use super::model::faults::{Change, replacement};
use super::model::world::World;
use crate::harness::{MINUTE, Ms, SECOND};

fn with_command(min_interval: Ms) -> Setup {
    Setup { restart_min_interval: Some(min_interval), ..Setup::default() }
}

/// Runs until `restart_needed`, and gives the time that took and the message.
fn await_need(world: &mut World) -> (Ms, String) {
    let began = world.now;
    loop {
        if let Some(problem) = world.problem(Reason::RestartNeeded) {
            return (world.now - began, problem.message.clone());
        }
        assert!(world.now < began + 5 * MINUTE, "no restart_needed: {:?}", world.status());
        // The restart may follow at once, and end the need.
        world.run_for(20).unwrap();
    }
}

fn rejected(setup: Setup, seed: u64) -> World {
    let mut world = World::new(setup, seed);
    world.apply(Change::WipeServers);
    world
}

/// Under ACLs, the client restarts while it has no server, and then new servers come.
fn restarted_while_stranded(setup: Setup) -> World {
    let mut world = World::new(Setup { acls: true, ..setup }, 1);
    let mut changes = replacement(3, Liveness::Refusing, 10 * SECOND);
    changes.extend([(SECOND, Change::StopAgent), (2 * SECOND, Change::StartAgent)]);
    world.play(changes).unwrap();
    world
}

#[test]
fn rejected_heartbeats_need_a_restart_after_two_minutes() {
    let (took, message) = await_need(&mut rejected(Setup::default(), 1));
    assert!((120 * SECOND..=150 * SECOND).contains(&took), "{took}");
    assert!(message.contains("reaches a leader"), "{message}");
}

#[test]
fn an_exec_entry_that_cannot_help_is_named() {
    let cases = [
        (Setup { shadowed: true, ..Setup::default() }, 45, "overridden by nomad.hcl"),
        (Setup { old_nomad: true, ..Setup::default() }, 45, "older than Nomad 1.7"),
        (Setup { rpc_port: 5647, ..Setup::default() }, 5, "port 4647"),
    ];
    for (setup, seconds, words) in cases {
        let (took, message) = await_need(&mut restarted_while_stranded(setup));
        assert!(message.contains(words), "{message}");
        assert!((seconds..=seconds + 2).contains(&(took / SECOND)), "{words}: {took}");
    }
}

#[test]
fn an_exec_entry_that_was_never_loaded_is_named() {
    let mut world = World::new(Setup { acls: true, first_boot: true, ..Setup::default() }, 1);
    world.apply(Change::StartAgent);
    assert!(await_need(&mut world).1.contains("has not loaded it"));
}

#[test]
fn a_spent_exec_entry_is_named() {
    // The servers go before the client has checked our token even once.
    let mut world = World::new(Setup { acls: true, ..Setup::default() }, 1);
    world.play(replacement(3, Liveness::Refusing, SECOND)).unwrap();
    assert!(await_need(&mut world).1.contains("is no longer read"));
}

#[test]
fn a_working_exec_entry_needs_no_restart() {
    let mut world = restarted_while_stranded(with_command(MINUTE));
    for _ in 0..300 {
        world.run_for(SECOND).unwrap();
        assert_eq!(world.problem(Reason::RestartNeeded), None);
    }
    assert!(world.has_converged() && world.log.restarts.is_empty());
}

#[test]
fn nothing_restarts_without_a_command() {
    let mut world = rejected(Setup::default(), 1);
    world.run_for(10 * MINUTE).unwrap();
    assert!(world.problem(Reason::RestartNeeded).is_some() && world.log.restarts.is_empty());
}

#[test]
fn a_restart_waits_for_a_server_that_answers() {
    let mut world = rejected(with_command(MINUTE), 1);
    await_need(&mut world);
    (0..3).for_each(|server| world.apply(Change::Server(server, Liveness::Refusing)));
    world.run_for(10 * MINUTE).unwrap();
    assert!(world.log.restarts.is_empty());
    world.apply(Change::EndFaults);
    world.converge().unwrap();
    assert_eq!(world.log.restarts.len(), 1);
}

#[test]
fn restarts_are_spread_over_a_minute() {
    let delay = |seed| {
        let mut world = rejected(Setup { splay: Some(0), ..with_command(MINUTE) }, seed);
        await_need(&mut world);
        let needed_at = world.now;
        world.converge().unwrap();
        world.log.restarts[0].saturating_sub(needed_at)
    };
    let mut delays: Vec<Ms> = (0..20).map(delay).collect();
    delays.sort_unstable();
    assert!(delays[0] < 15 * SECOND && (45 * SECOND..=MINUTE).contains(&delays[19]), "{delays:?}");
}

/// Restarts rejoin every five minutes, for 35.
fn restarts_under(mut world: World, meanwhile: Change) -> Vec<Ms> {
    for _ in 0..7 {
        let restart = [(5 * MINUTE, Change::KillRejoin), (5 * MINUTE, Change::StartRejoin)];
        world.play([(0, meanwhile)].into_iter().chain(restart).collect()).unwrap();
    }
    world.log.restarts
}

#[test]
fn the_least_interval_outlives_rejoin_itself() {
    let restarts = restarts_under(World::new(with_command(10 * MINUTE), 1), Change::WipeServers);
    assert!(restarts.len() >= 3, "{restarts:?}");
    assert!(restarts.windows(2).all(|pair| pair[1] - pair[0] >= 10 * MINUTE), "{restarts:?}");
}

#[test]
fn a_shadowed_list_gets_no_restart_and_a_restart_that_did_not_help_gets_no_second() {
    for (is_shadow_unseen, expected) in [(false, 0), (true, 1)] {
        let setup = Setup { shadowed: true, is_shadow_unseen, ..with_command(MINUTE) };
        let restarts = restarts_under(restarted_while_stranded(setup), Change::Reregister);
        assert_eq!(restarts.len(), expected);
    }
}
