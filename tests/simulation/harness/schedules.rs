//! Runs many seeded schedules of faults.

use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use super::{Rule, Violation};

/// A long run keeps the results of only this many schedules, and says when each batch begins.
const BATCH: u64 = 10_000;

fn from_environment(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().expect(name))
}

/// Panics if any schedule broke a rule, and otherwise gives the results of the first batch. `run`
/// takes a seed, and whether to trace it.
///
/// `SIMULATION_SEED=N` traces one schedule. `SIMULATION_SCHEDULES=N` sets how many run, and
/// `SIMULATION_FIRST=N` the first seed.
pub fn run_all<T: Send>(
    count: u64,
    run: impl Fn(u64, bool) -> Result<T, Violation> + RefUnwindSafe + Sync,
) -> Vec<T> {
    if let Some(seed) = from_environment("SIMULATION_SEED") {
        run(seed, true).unwrap();
        return Vec::new();
    }
    let first = from_environment("SIMULATION_FIRST").unwrap_or(0);
    let end = first + from_environment("SIMULATION_SCHEDULES").unwrap_or(count);
    let (next, failures) = (AtomicU64::new(first), AtomicU64::new(0));
    let fail = |seed: u64, what: &str| {
        eprintln!("seed {seed}: {what}");
        failures.fetch_add(1, Ordering::Relaxed);
    };
    let work = || {
        let mut results = Vec::new();
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| *it < end) {
            if seed > first && seed.is_multiple_of(BATCH) {
                eprintln!("reached seed {seed} of {end}");
            }
            match catch_unwind(|| run(seed, false)) {
                Ok(Ok(result)) if seed < first + BATCH => results.push(result),
                Ok(Ok(_)) => {}
                Ok(Err(it)) => fail(seed, &format!("{} at {} ms ({:?})", it.what, it.at, it.rule)),
                Err(_) => fail(seed, "panicked"),
            }
        }
        results
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let results = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let failures = failures.into_inner();
    assert!(failures == 0, "{failures} schedules failed; trace one with SIMULATION_SEED=N");
    results
}

/// Faults that never call for an action would pass every rule.
#[track_caller]
pub fn assert_share(results: impl ExactSizeIterator<Item = bool>, one_in: usize, what: &str) {
    let all = results.len();
    let count = results.filter(|happened| *happened).count();
    eprintln!("{count} of {all} schedules had {what}");
    assert!(count >= all / one_in, "only {count} of {all} schedules had {what}");
}

/// Tells a story with each seed. The story checks its own outcome, and says whether its race occurred.
#[track_caller]
pub fn assert_race_occurs(seeds: u64, story: impl Fn(u64) -> bool) {
    let count = (0..seeds).filter(|seed| story(*seed)).count();
    eprintln!("the race occurred with {count} of {seeds} seeds");
    assert!(count > 0, "the race never occurred");
}

/// Whether a sabotaged reconciler breaks this rule in one of the first schedules.
pub fn is_caught<T>(rule: Rule, run: impl Fn(u64) -> Result<T, Violation>) -> bool {
    (0..300).any(|seed| run(seed).is_err_and(|violation| violation.rule == rule))
}
