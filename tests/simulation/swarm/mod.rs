//! Swarm's managers and workers on one Consul, through random faults.

mod changes;
mod docker;
mod executor;
mod host;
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

/// Formation must end in one whole swarm, unless Consul lost the keys of the first.
fn form(seed: u64, is_traced: bool) -> Result<Log, Violation> {
    let log = World::run(schedules::formation, seed, None, is_traced)?;
    if log.members != (3, 2) {
        assert!(log.forgotten_owners > 0, "ended with {:?} managers and workers", log.members);
        eprintln!("Consul lost its keys, and seed {seed} ended with two swarms");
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
    assert_share(logs.iter().map(|log| log.crashes > 0), 2, "a crash");
    assert_share(logs.iter().map(|log| log.expired_locks > 0), 10, "a lock that expired");
    assert_share(
        logs.iter().map(|log| log.discarded_swarms > 0),
        100,
        "a swarm that lost the race",
    );
}

#[test]
fn an_owner_that_was_read_while_docker_hung_is_remembered() {
    assert_eq!(form(145_959, false).unwrap().members, (3, 2));
}

#[test]
fn a_lock_whose_index_is_used_again_still_makes_one_swarm() {
    form(198_374, false).unwrap();
}

#[test]
fn a_release_that_crosses_a_loss_of_consuls_state_does_no_further_harm() {
    form(352_210, false).unwrap();
}

#[test]
fn a_leave_may_cross_a_handover_to_the_swarm_that_removed_the_node() {
    assert!(World::run(schedules::rivals, 415_380, None, false).unwrap().leaves > 0);
}

#[test]
fn a_late_sign_of_life_may_hide_a_swarm_that_was_created_just_after_it() {
    assert_eq!(World::run(schedules::rivals, 673_634, None, false).unwrap().takeovers, 1);
}

#[test]
fn a_handover_ends_the_wait_of_two_swarms_that_yield_to_each_other() {
    form(224_059, false).unwrap();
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
fn a_handover_that_a_crash_left_in_consul_still_counts() {
    World::run(schedules::rivals, 267_834, None, false).unwrap();
}

#[test]
fn a_successor_loses_its_claim_when_the_owner_comes_back() {
    run(schedules::comeback, 15);
}

#[test]
fn only_hosts_that_are_gone_are_pruned_and_they_can_return() {
    let logs = run(schedules::outages, 40);
    assert_share(logs.iter().map(|log| log.returns_after_a_prune > 0), 4, "a pruned host's return");
}

#[test]
fn a_node_that_an_operator_removed_stays_out() {
    run(schedules::removal, 20);
}

#[test]
fn a_worker_outlasts_all_its_managers() {
    let logs = run(schedules::replacement, 20);
    assert_share(logs.iter().map(|log| log.repairs > 0), 4, "a repair");
}

/// Their watches still show a removed manager, which looks like a second leader.
#[test]
fn managers_in_doubt_claim_the_name_again_when_consul_loses_it() {
    World::run(schedules::replacement, 1794, None, false).unwrap();
}

#[test]
fn a_worker_joins_again_if_its_join_finishes_as_it_is_cleared() {
    World::run(schedules::rivals, 18_280, None, false).unwrap();
}

#[test]
fn two_leaders_are_named_and_the_forced_one_writes_nothing() {
    run(schedules::split, 20);
}

#[test]
fn a_cloned_worker_is_named_on_both_hosts() {
    run(schedules::clone, 5);
}
