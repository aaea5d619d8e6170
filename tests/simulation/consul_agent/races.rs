//! Races that random schedules seldom reach. Each story asserts that its race occurred.

use super::agent::Server;
use super::faults::{Change, Discovery, Lead, Site};
use super::world::{DEAD_AFTER, World};
use crate::harness::schedules::assert_race_occurs;
use crate::harness::{MINUTE, Ms, SECOND};

fn run_for(world: &mut World, span: Ms) {
    world.run_until(world.now + span).unwrap();
}

/// Stops when a check has reached the agent, and its reply is on the way.
fn run_to_next_check(world: &mut World) {
    let (checks, end) = (world.log.checks, world.now + MINUTE);
    while world.log.checks == checks {
        assert!(world.now < end, "no check came");
        run_for(world, 1);
    }
}

fn is_ready(world: &World) -> bool {
    world.daemon.as_ref().unwrap().status.state.is_ready()
}

#[test]
fn a_late_reply_does_not_prolong_the_proof() {
    for latency in [500, 1000, 1400] {
        let mut world = World::new(1, Site::plain(Discovery::Fallback), false);
        run_for(&mut world, 10 * SECOND);
        world.latency = latency;
        run_to_next_check(&mut world);
        assert!(world.reaches_leader());
        world.changes.add(world.now, Change::Outage { is_silent: true, lasts: MINUTE });
        // The check before this one proves nothing by now, so only the late reply can.
        run_for(&mut world, 7 * SECOND);
        assert!(is_ready(&world) && !world.reaches_leader(), "{latency}");
        // A proof lasts for the 4 s between two checks, and 5 s more.
        run_for(&mut world, 2 * SECOND);
        assert!(!is_ready(&world), "{latency}");
    }
}

#[test]
fn a_stranger_that_answers_just_before_the_own_servers_is_not_joined() {
    assert_race_occurs(10, |seed| {
        let mut world = World::new(seed, Site::plain(Discovery::Fallback), false);
        // So it looks when the host's own network fails for long, and comes back bit by bit.
        let lasts = 3 * DEAD_AFTER + seed * 300;
        world.changes.add(10 * SECOND, Change::Lead(Lead::Rival));
        world.changes.add(10 * SECOND, Change::RivalOutage { lasts });
        world
            .changes
            .add(10 * SECOND, Change::Outage { is_silent: true, lasts: lasts + 5 * SECOND });
        run_for(&mut world, lasts + MINUTE);
        assert!(world.log.changes_of_cluster == 0 && is_ready(&world));
        world.log.offers > 0
    });
}

#[test]
fn an_agent_that_is_moved_during_a_search_is_not_joined_to_what_that_finds() {
    assert_race_occurs(10, |seed| {
        let mut world = World::new(seed, Site::plain(Discovery::Fallback), false);
        world.changes.add(10 * SECOND, Change::RivalOutage { lasts: 5 * MINUTE });
        world.changes.add(10 * SECOND, Change::Outage { is_silent: true, lasts: 5 * MINUTE });
        run_for(&mut world, MINUTE + seed * 300);
        world.servers.all[4..].fill(Server::default());
        let searches = world.log.searches;
        while world.log.searches == searches {
            run_for(&mut world, 1);
        }
        // The probes have their answers, and the search waits for the one silent server.
        world.changes.add(world.now, Change::Move);
        run_for(&mut world, 2 * MINUTE);
        assert_eq!(world.log.joins, 0);
        world.log.offers > 0
    });
}

#[test]
fn an_agent_that_is_moved_while_a_join_is_on_its_way_does_not_take_it() {
    let mut world = World::new(1, Site::plain(Discovery::Fallback), false);
    world.changes.add(10 * SECOND, Change::RivalOutage { lasts: 5 * MINUTE });
    world.changes.add(10 * SECOND, Change::Outage { is_silent: false, lasts: MINUTE });
    while world.log.joins_sent == 0 {
        assert!(world.now < 2 * MINUTE, "no join came");
        run_for(&mut world, 1);
    }
    world.changes.add(world.now, Change::Move);
    run_for(&mut world, MINUTE);
    assert_eq!((world.log.joins_sent, world.log.joins), (1, 0));
}

#[test]
fn a_moved_agent_is_offered_its_new_cluster_even_if_rejoin_never_saw_it_there() {
    let mut world = World::new(1, Site::plain(Discovery::Command), false);
    world.changes.add(10 * SECOND, Change::RejoinRuns(false));
    world.changes.add(11 * SECOND, Change::Move);
    world.changes.add(12 * SECOND, Change::Outage { is_silent: false, lasts: 10 * MINUTE });
    world.changes.add(15 * SECOND, Change::RivalOutage { lasts: MINUTE });
    world.changes.add(2 * MINUTE, Change::RejoinRuns(true));
    run_for(&mut world, 3 * MINUTE);
    world.check_asks_for_adopt().unwrap();
}

/// A stranger replaces the agent's cluster as soon as `run` has ended. The seed decides how soon
/// gossip gives up, and only a quick one leaves time for a join that is too early.
fn waits_in_full_after(first: Change, run: impl Fn(&mut World)) {
    for seed in 0..20 {
        let mut world = World::new(seed, Site::plain(Discovery::Fallback), false);
        world.changes.add(10 * SECOND, first);
        run(&mut world);
        let changes = world.log.changes_of_cluster;
        let replace = Change::Replace { is_silent: false, elects_in: 0, keeps_data: false };
        world.changes.add(world.now, replace);
        run_for(&mut world, DEAD_AFTER);
        assert_eq!(world.log.changes_of_cluster, changes, "{seed}");
        run_for(&mut world, 2 * MINUTE);
        assert_eq!(world.log.changes_of_cluster, changes + 1, "{seed}");
    }
}

#[test]
fn dead_after_begins_anew_with_each_change_of_cluster() {
    let replace = Change::Replace { is_silent: false, elects_in: 0, keeps_data: false };
    waits_in_full_after(replace, |world| {
        while world.log.changes_of_cluster == 0 {
            assert!(world.now < 5 * MINUTE, "no join came");
            run_for(world, 1);
        }
    });
}

#[test]
fn dead_after_begins_anew_if_only_gossip_has_seen_the_own_servers() {
    let outage = Change::Outage { is_silent: true, lasts: 14 * SECOND };
    waits_in_full_after(outage, |world| run_for(world, 24 * SECOND + 1));
}

#[test]
fn a_restart_for_servers_that_have_just_died_does_not_rule_out_one_for_their_successors() {
    let site = Site { is_join_denied: true, may_restart: true, ..Site::plain(Discovery::Fallback) };
    let mut world = World::new(1, site, false);
    let replace = Change::Replace { is_silent: true, elects_in: SECOND, keeps_data: true };
    world.changes.add(10 * SECOND, replace);
    while world.restarted_at.is_none() {
        assert!(world.now < 5 * MINUTE, "no restart came");
        run_for(&mut world, 1);
    }
    world.changes.add(world.now, replace);
    run_for(&mut world, 6 * MINUTE);
    assert!(world.log.restarts == 2 && is_ready(&world));
}

#[test]
fn a_former_server_that_rejoin_never_saw_is_forgotten_too() {
    let mut world = World::new(1, Site::plain(Discovery::Fallback), false);
    let replace = Change::Replace { is_silent: false, elects_in: 0, keeps_data: false };
    world.changes.add(10 * SECOND, replace);
    run_for(&mut world, 20 * SECOND);
    world.changes.add(world.now, Change::RejoinRuns(false));
    run_for(&mut world, SECOND);
    world.memory.as_mut().unwrap().cluster.servers.pop();
    world.changes.add(world.now, Change::RejoinRuns(true));
    run_for(&mut world, DEAD_AFTER + MINUTE);
    assert_eq!((world.log.changes_of_cluster, world.log.forgotten), (1, 3));
}
