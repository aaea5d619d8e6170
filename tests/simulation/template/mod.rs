//! A template target through random faults.

mod faults;
mod rules;
mod sabotage;
mod world;

use world::World;

use crate::harness::schedules::{assert_share, run_all};

#[test]
fn every_schedule_keeps_every_rule() {
    let logs = run_all(2000, |seed, is_traced| World::run_seed(seed, None, is_traced));
    assert_share(logs.iter().map(|log| log.reloads > 2), 2, "several reloads");
    assert_share(logs.iter().map(|log| log.stops_that_waited > 0), 200, "a stop during a reload");
    assert_share(
        logs.iter().map(|log| log.kills_with_a_reload_owed > 0),
        20,
        "a kill between a write and its reload",
    );
}
