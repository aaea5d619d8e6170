//! Random faults, with every rule checked on every turn.

use crate::model::faults::Schedule;
use crate::model::host::real;
use crate::model::world::World;

const SCHEDULES: u64 = 10_000;

fn from_environment(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().expect(name))
}

/// `SIMULATION_SEED=N` traces one schedule, and `SIMULATION_SCHEDULES=N` sets how many run.
#[test]
fn every_schedule_keeps_every_rule() {
    if let Some(seed) = from_environment("SIMULATION_SEED") {
        eprintln!("{:?}", Schedule::of_seed(seed).setup);
        World::run_seed(seed, real, true).unwrap();
        return;
    }
    let count = from_environment("SIMULATION_SCHEDULES").unwrap_or(SCHEDULES);
    let (mut with_a_push, mut with_a_restart, mut breaches) = (0, 0, Vec::new());
    for seed in 0..count {
        match std::panic::catch_unwind(|| World::run_seed(seed, real, false)) {
            Ok(Ok(log)) => {
                with_a_push += u64::from(!log.pushes.is_empty());
                with_a_restart += u64::from(!log.restarts.is_empty());
            }
            Ok(Err(it)) => {
                breaches.push(format!("seed {seed}: {} at {} ms ({:?})", it.what, it.at, it.rule))
            }
            Err(_) => breaches.push(format!("seed {seed}: panicked")),
        }
        if breaches.len() == 10 {
            break;
        }
    }
    assert!(breaches.is_empty(), "trace one with SIMULATION_SEED=N\n{}", breaches.join("\n"));
    eprintln!("of {count} schedules, {with_a_push} had a push and {with_a_restart} a restart");
    // Faults that strand nobody would pass every rule.
    assert!(with_a_push >= count / 10 && with_a_restart >= count / 1000);
}

#[test]
fn a_seed_decides_the_whole_run() {
    for seed in 0..20 {
        let [one, other] = [(); 2].map(|()| World::run_seed(seed, real, false).unwrap());
        assert_eq!((one.looks, one.surveys), (other.looks, other.surveys));
    }
}
