//! Races that random schedules seldom reach. Each story asserts that its race occurred.

use super::agent::Server;
use super::faults::{Change, Discovery, Site};
use super::world::World;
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
fn servers_that_cannot_be_asked_are_joined_only_after_a_new_check() {
    assert_race_occurs(10, |seed| {
        let site = Site { is_rpc_mute: true, ..Site::plain(Discovery::Fallback) };
        let mut world = World::new(seed, site, false);
        world.changes.add(10 * SECOND, Change::Outage { is_silent: true, lasts: 5 * MINUTE });
        run_for(&mut world, MINUTE + seed * 300);
        run_to_next_check(&mut world);
        assert!(world.agent.known.is_empty());
        // Just after the agent said that it knows no server, it meets the old ones, which then go.
        world.servers.all.fill(Server::default());
        world.agent.join(&world.servers, world.now);
        world.changes.add(world.now, Change::Replace { is_silent: true, elects_in: 10 * SECOND });
        let searches = world.log.searches;
        run_for(&mut world, SECOND);
        let has_searched_on_old_news = world.log.searches > searches;
        run_for(&mut world, 9 * SECOND - 1);
        assert_eq!(world.log.joins, 0);
        run_for(&mut world, 2 * MINUTE);
        assert!(world.reaches_leader() && is_ready(&world));
        has_searched_on_old_news
    });
}
