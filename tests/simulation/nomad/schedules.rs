//! Random faults, with every rule checked on every turn.

use super::model::world::World;
use crate::harness::schedules::{assert_share, run_all};

#[test]
fn every_schedule_keeps_every_rule() {
    let results = run_all(1200, |seed, is_traced| {
        World::run_seed(seed, None, is_traced)
            .map(|log| [log.pushes, log.restarts, log.closes].map(|it| it.len()))
    });
    assert_share(results.iter().map(|[pushes, ..]| *pushes > 0), 10, "a push");
    assert_share(results.iter().map(|[_, restarts, _]| *restarts > 0), 1000, "a restart");
    assert_share(results.iter().map(|[.., closes]| *closes > 0), 50, "a close");
}

#[test]
fn a_seed_decides_the_whole_run() {
    for seed in 0..20 {
        let [one, other] = [(); 2].map(|()| World::run_seed(seed, None, false).unwrap());
        assert_eq!((one.reads, one.server_probes), (other.reads, other.server_probes));
    }
}
