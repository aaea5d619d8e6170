//! Managers of two swarms, and two workers, on one Consul through random faults.

mod docker;
mod executor;
mod faults;
mod rules;
mod sabotage;
mod world;

use world::World;

use crate::harness::schedules::{assert_share, run_all};

#[test]
fn every_schedule_keeps_every_rule() {
    let logs = run_all(300, |seed, is_traced| World::run_seed(seed, None, is_traced));
    assert_share(logs.iter().map(|log| log.leaves > 0), 10, "a leave");
    assert_share(logs.iter().map(|log| log.takeovers > 0), 10, "a takeover");
    assert_share(logs.iter().map(|log| log.cleared_joins > 0), 50, "a stuck join to clear");
}
