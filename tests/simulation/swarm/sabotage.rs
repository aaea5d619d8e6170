//! The proof that the rules can fail: each catches the real reconciler with a single vice.

use super::schedules::{
    Story, amnesia, crowd, formation, outages, removal, replacement, rivals, split,
};
use super::vices::Vice;
use super::world::World;
use crate::harness::{Rule, schedules};

fn is_caught(story: Story, vice: Vice, rule: Rule) -> bool {
    schedules::is_caught(rule, |seed| World::run(story, seed, Some(vice), false))
}

#[test]
fn a_join_without_evidence_is_caught() {
    assert!(is_caught(rivals, Vice::TrustsAnActiveDocker, Rule::JoinedMeansProven));
}

#[test]
fn a_change_during_a_pause_is_caught() {
    assert!(is_caught(outages, Vice::IgnoresAPause, Rule::StillWhilePaused));
}

#[test]
fn a_leave_of_a_live_swarm_is_caught() {
    assert!(is_caught(rivals, Vice::IgnoresItsOwnManagers, Rule::NoLeaveOfALiveSwarm));
}

#[test]
fn a_join_of_a_docker_that_is_stopping_is_caught() {
    assert!(is_caught(rivals, Vice::TakesStoppingForBlank, Rule::KeepsItsId));
}

#[test]
fn not_waiting_for_dead_after_is_caught() {
    assert!(is_caught(rivals, Vice::IgnoresDeadAfter, Rule::WaitsForDeadAfter));
}

#[test]
fn a_leave_without_allow_leave_is_caught() {
    assert!(is_caught(rivals, Vice::LeavesUnasked, Rule::RestartsSparingly));
}

#[test]
fn a_leave_in_place_of_a_repair_is_caught() {
    assert!(is_caught(replacement, Vice::NeverRepairs, Rule::KeepsItsId));
}

#[test]
fn a_restart_of_a_healthy_worker_is_caught() {
    assert!(is_caught(rivals, Vice::RestartsInDoubt, Rule::LeaveHealthyAlone));
}

#[test]
fn a_takeover_without_the_operators_word_is_caught() {
    assert!(is_caught(rivals, Vice::AdoptsItself, Rule::OneOwner));
}

#[test]
fn a_swarm_that_too_few_hosts_create_is_caught() {
    assert!(is_caught(amnesia, Vice::FoundsAlone, Rule::FoundsTogether));
}

#[test]
fn a_missing_record_taken_for_a_removal_is_caught() {
    assert!(is_caught(formation, Vice::TakesMissingForRemoved, Rule::ReportsOnlyWhatHappened));
}

#[test]
fn a_false_record_of_removal_is_caught() {
    assert!(is_caught(outages, Vice::TakesDownForRemoved, Rule::RecordsOnlyRealRemovals));
}

#[test]
fn the_return_of_a_removed_node_is_caught() {
    assert!(is_caught(removal, Vice::TakesRemovedForPruned, Rule::RemovedStaysOut));
}

#[test]
fn a_prune_of_a_live_host_is_caught() {
    assert!(is_caught(outages, Vice::IgnoresLiveHosts, Rule::PrunesOnlyTheGone));
}

#[test]
fn a_prune_that_costs_the_quorum_is_caught() {
    assert!(is_caught(outages, Vice::DemotesItself, Rule::KeepsQuorum));
}

#[test]
fn a_write_by_the_forced_side_is_caught() {
    assert!(is_caught(split, Vice::IgnoresRivals, Rule::ForcedSideWritesNothing));
}

#[test]
fn a_forced_leave_of_a_published_swarm_is_caught() {
    assert!(is_caught(split, Vice::ForcesItsWayOut, Rule::NoForcedLeave));
}

#[test]
fn a_host_that_does_not_wait_its_turn_is_caught() {
    assert!(is_caught(formation, Vice::IgnoresTheTurn, Rule::OneManagerAtATime));
}

#[test]
fn a_turn_that_never_expires_is_caught() {
    assert!(is_caught(formation, Vice::WaitsForEver, Rule::Converges));
}

#[test]
fn a_second_init_is_caught() {
    assert!(is_caught(crowd, Vice::IgnoresTraces, Rule::InitsOnce));
}

#[test]
fn a_second_published_swarm_is_caught() {
    assert!(is_caught(rivals, Vice::OverwritesTheClaim, Rule::OneOwner));
}
