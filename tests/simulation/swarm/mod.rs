//! Swarm's managers and workers on one Consul, through random faults.

mod changes;
mod docker;
mod executor;
mod host;
mod races;
mod rules;
mod sabotage;
mod saboteur;
mod schedules;
mod vices;
mod world;

use schedules::Story;
use world::{Log, World};

use crate::harness::Violation;
use crate::harness::schedules::{assert_share, run_all};

fn run(story: Story, count: u64) -> Vec<Log> {
    run_all(count, |seed, is_traced| World::run(story, seed, None, is_traced))
}

/// Formation must end in one whole swarm. The one exception is a known fault: Consul loses its keys
/// while the first swarm has a single manager, which is new or away, and a host that never read the
/// keys founds a second swarm.
fn form(seed: u64, is_traced: bool) -> Result<Log, Violation> {
    let log = World::run(schedules::formation, seed, None, is_traced)?;
    if log.split_foundings.iter().any(|pair| log.swarms == (*pair).into()) {
        eprintln!("Consul lost its keys, and seed {seed} ended with two swarms");
    } else {
        assert_eq!((log.swarms.len(), log.members), (1, (3, 2)), "swarms, managers and workers");
    }
    Ok(log)
}

/// For `make simulate`. The seed also chooses the story.
#[test]
#[ignore = "the other tests run each story"]
fn every_schedule_keeps_every_rule() {
    run_all(1000, |seed, is_traced| {
        let story = match seed % 50 {
            0..25 => return form(seed, is_traced),
            25..37 => schedules::rivals,
            37..41 => schedules::outages,
            41..43 => schedules::removal,
            43..45 => schedules::replacement,
            45..48 => schedules::split,
            48 => schedules::comeback,
            _ => schedules::clone,
        };
        World::run(story, seed, None, is_traced)
    });
}

/// A debug build needs minutes for 10,000 of these, so that takes `SIMULATION_SCHEDULES`.
#[test]
fn hosts_that_boot_from_nothing_make_one_swarm() {
    let logs = run_all(1000, form);
    let splits = logs.iter().filter(|log| log.swarms.len() > 1).count();
    eprintln!("{splits} of {} schedules ended with two swarms", logs.len());
    assert!(splits <= logs.len().div_ceil(500), "two swarms are no longer rare");
    assert_share(logs.iter().map(|log| log.crashes > 0), 2, "a crash");
    assert_share(logs.iter().map(|log| log.expired_locks > 0), 10, "a lock that expired");
    assert_share(
        logs.iter().map(|log| log.discarded_swarms > 0),
        100,
        "a swarm that lost the race",
    );
}

#[test]
fn the_name_and_the_workers_stay_with_a_swarm_while_it_lives() {
    let logs = run(schedules::rivals, 150);
    assert_share(logs.iter().map(|log| log.leaves > 0), 10, "a leave");
    assert_share(logs.iter().map(|log| log.takeovers > 0), 10, "a takeover");
    assert_share(logs.iter().map(|log| log.handovers > 0), 10, "a handover");
    assert_share(logs.iter().map(|log| log.cleared_joins > 0), 50, "a stuck join to clear");
}

#[test]
fn a_successor_loses_its_claim_when_the_owner_comes_back() {
    let logs = run(schedules::comeback, 15);
    assert_share(logs.iter().map(|log| !log.lost_its_claim.is_empty()), 4, "a lost claim");
}

#[test]
fn only_hosts_that_are_gone_are_pruned_and_they_can_return() {
    let logs = run(schedules::outages, 40);
    assert_share(logs.iter().map(|log| log.returns_after_a_prune > 0), 4, "a pruned host's return");
}

#[test]
fn a_node_that_an_operator_removed_stays_out() {
    let logs = run(schedules::removal, 20);
    assert_share(logs.iter().map(|log| !log.reported_removal.is_empty()), 2, "a reported removal");
}

#[test]
fn a_worker_outlasts_all_its_managers() {
    let logs = run(schedules::replacement, 20);
    assert_share(logs.iter().map(|log| log.repairs > 0), 4, "a repair");
}

#[test]
fn two_leaders_are_named_and_the_forced_one_writes_nothing() {
    let logs = run(schedules::split, 20);
    let are_named = logs.iter().map(|log| log.reported_two_leaders.len() == 3);
    assert_share(are_named, 1, "two leaders that every manager named");
}

#[test]
fn a_cloned_worker_is_named_on_both_hosts() {
    let logs = run(schedules::clone, 5);
    assert_share(
        logs.iter().map(|log| log.reported_a_clone.len() == 2),
        1,
        "a clone that both named",
    );
}
