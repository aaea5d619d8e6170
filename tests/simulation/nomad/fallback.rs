//! The servers are replaced while Consul is down, so only a name leads to the new ones.

use super::model::Setup;
use super::model::cluster::Liveness;
use super::model::faults::{Change, replacement};
use super::model::world::World;
use crate::harness::consul::Behaviour;
use crate::harness::{MINUTE, SECOND};

fn is_back_within_five_seconds(setup: Setup, death: Liveness, seed: u64) -> bool {
    let mut world = World::new(setup, seed);
    world.run_for(SECOND).unwrap();
    world.apply(Change::Consul(Behaviour::Failing));
    world.play(replacement(3, death, MINUTE + seed * 137)).unwrap();
    let replaced_at = world.now;
    world.run_for(5 * SECOND).unwrap();
    world.agent.process.as_ref().unwrap().last_heartbeat >= replaced_at
}

#[test]
fn a_fallback_name_brings_the_client_back() {
    for death in [Liveness::Refusing, Liveness::BlackHole] {
        for seed in 0..20 {
            let setup = Setup { has_fallback: true, acls: seed % 2 == 0, ..Setup::default() };
            assert!(is_back_within_five_seconds(setup, death, seed), "{death:?}, seed {seed}");
        }
        assert!(!is_back_within_five_seconds(Setup::default(), death, 1));
    }
}
