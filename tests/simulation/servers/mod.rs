//! A host that is one of three servers, beside a second cluster. The reconciler is Nomad's. The part
//! of it that follows a server is the same for Consul.

mod clusters;
mod world;

use world::{Vice, World};

use crate::harness::Rule;
use crate::harness::schedules::{assert_share, is_caught, run_all};

#[test]
fn every_schedule_keeps_the_rules() {
    let logs = run_all(300, |seed, is_traced| World::run_seed(seed, None, is_traced));
    assert_share(logs.iter().map(|log| log.repairs > 0), 5, "a join that brought a leader");
    assert_share(logs.iter().map(|log| log.met_a_stranger), 5, "a stranger at a peer's address");
}

#[test]
fn a_bridge_a_false_proof_and_a_missing_join_are_caught() {
    for (vice, rule) in [
        (Vice::JoinsWhatItAsks, Rule::NoBridge),
        (Vice::TrustsAddresses, Rule::NoBridge),
        (Vice::ImaginesALeader, Rule::JoinedMeansProven),
        (Vice::NeverJoins, Rule::Converges),
    ] {
        assert!(is_caught(rule, |seed| World::run_seed(seed, Some(vice), false)), "{vice:?}");
    }
}
