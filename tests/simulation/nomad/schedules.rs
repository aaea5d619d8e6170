//! Random faults, with every rule checked on every turn.

use super::model::world::World;
use crate::harness::schedules::{assert_share, run_all};

#[test]
fn every_schedule_keeps_every_rule() {
    let results = run_all(10_000, |seed, is_traced| {
        World::run_seed(seed, None, is_traced)
            .map(|log| [log.pushes, log.restarts, log.closes].map(|it| it.len()))
    });
    assert_share(results.iter().map(|[pushes, ..]| *pushes > 0), 10, "a push");
    assert_share(results.iter().map(|[_, restarts, _]| *restarts > 0), 1000, "a restart");
    assert_share(results.iter().map(|[.., closes]| *closes > 0), 50, "a close");
}

#[test]
fn schedules_that_once_failed_keep_every_rule() {
    for (seed, what) in [
        (96_016, "an unlisted server returns during a stalled read"),
        (181_594, "a wake gets through during a stalled read"),
        (287_543, "a heartbeat names new servers just before a push"),
        (121_423, "the only server that answered a probe dies"),
        (218_989, "that server answers only between two dials"),
        (240_373, "a read hangs for good after one that failed"),
        (270_895, "the servers are wiped during a round of probes"),
    ] {
        World::run_seed(seed, None, false).expect(what);
    }
}

#[test]
fn a_seed_decides_the_whole_run() {
    for seed in 0..20 {
        let [one, other] = [(); 2].map(|()| World::run_seed(seed, None, false).unwrap());
        assert_eq!((one.reads, one.server_probes), (other.reads, other.server_probes));
    }
}
