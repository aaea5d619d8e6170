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

/// These stories must end with one swarm, whatever Consul has lost.
fn run_to_one_swarm(story: Story, seed: u64, is_traced: bool) -> Result<Log, Violation> {
    let log = World::run(story, seed, None, is_traced)?;
    assert_eq!(log.swarms, [0].into(), "the swarms that hosts are in");
    Ok(log)
}

fn form(seed: u64, is_traced: bool) -> Result<Log, Violation> {
    let log = run_to_one_swarm(schedules::formation, seed, is_traced)?;
    assert_eq!(log.members, (3, 2), "managers and workers");
    Ok(log)
}

/// For `make simulate`. The seed also chooses the story.
#[test]
#[ignore = "the other tests run each story"]
fn every_schedule_keeps_every_rule() {
    run_all(1000, |seed, is_traced| {
        let story = match seed % 50 {
            0..20 => return form(seed, is_traced),
            20..25 => return run_to_one_swarm(schedules::amnesia, seed, is_traced),
            25..37 => schedules::rivals,
            37..41 => schedules::outages,
            41..43 => schedules::removal,
            43..45 => schedules::replacement,
            45..48 => schedules::split,
            48 => return run_to_one_swarm(schedules::crowd, seed, is_traced),
            _ => schedules::clone,
        };
        World::run(story, seed, None, is_traced)
    });
}

/// A debug build needs minutes for 10,000 of these, so that takes `SIMULATION_SCHEDULES`.
#[test]
fn hosts_that_boot_from_nothing_make_one_swarm() {
    let logs = run_all(600, form);
    assert_share(logs.iter().map(|log| log.crashes > 0), 3, "a crash");
    assert_share(logs.iter().map(|log| log.expired_turns > 0), 20, "a turn that expired");
}

#[test]
fn too_few_new_managers_wait_for_a_swarm_that_consul_has_forgotten() {
    let logs = run_all(40, |seed, is_traced| run_to_one_swarm(schedules::amnesia, seed, is_traced));
    assert_share(logs.iter().map(|log| !log.reported_too_few.is_empty()), 2, "a host that said so");
    assert!(logs.iter().all(|log| log.leaves == 0));
}

#[test]
fn enough_new_managers_wait_for_a_swarm_that_consul_knows() {
    let logs = run_all(10, |seed, is_traced| run_to_one_swarm(schedules::crowd, seed, is_traced));
    assert!(logs.iter().all(|log| log.members == (4, 0)));
}

#[test]
fn the_name_and_the_workers_stay_with_a_swarm_while_it_lives() {
    let logs = run(schedules::rivals, 150);
    assert_share(logs.iter().map(|log| log.leaves > 0), 10, "a leave");
    assert_share(logs.iter().map(|log| log.handovers > 0), 10, "a handover");
    assert_share(logs.iter().map(|log| log.cleared_joins > 0), 50, "a stuck join to clear");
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
