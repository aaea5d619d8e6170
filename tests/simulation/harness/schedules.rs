//! Runs many seeded schedules of faults.

use std::panic::{RefUnwindSafe, catch_unwind};
use std::thread;

use super::{Rule, Violation};

fn from_environment(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().expect(name))
}

/// Gives each schedule's result, and panics if any broke a rule. `run` takes a seed, and whether to
/// trace it.
///
/// `SIMULATION_SEED=N` traces one schedule, and `SIMULATION_SCHEDULES=N` sets how many run.
pub fn run_all<T: Send>(
    count: u64,
    run: impl Fn(u64, bool) -> Result<T, Violation> + RefUnwindSafe + Sync,
) -> Vec<T> {
    if let Some(seed) = from_environment("SIMULATION_SEED") {
        run(seed, true).unwrap();
        return Vec::new();
    }
    let count = from_environment("SIMULATION_SCHEDULES").unwrap_or(count);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let run = &run;
    let run_share = move |first: usize| {
        let seeds = (0..count).skip(first).step_by(threads);
        seeds.map(|seed| (seed, catch_unwind(|| run(seed, false)))).collect::<Vec<_>>()
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let shares: Vec<_> =
            (0..threads).map(|first| scope.spawn(move || run_share(first))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let (mut results, mut failures) = (Vec::new(), Vec::new());
    for (seed, outcome) in outcomes {
        match outcome {
            Ok(Ok(result)) => results.push(result),
            Ok(Err(it)) => {
                failures.push(format!("seed {seed}: {} at {} ms ({:?})", it.what, it.at, it.rule))
            }
            Err(_) => failures.push(format!("seed {seed}: panicked")),
        }
    }
    failures.truncate(10);
    assert!(failures.is_empty(), "trace one with SIMULATION_SEED=N\n{}", failures.join("\n"));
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

/// Whether a sabotaged reconciler breaks this rule in one of the first schedules.
pub fn is_caught<T>(rule: Rule, run: impl Fn(u64) -> Result<T, Violation>) -> bool {
    (0..300).any(|seed| run(seed).is_err_and(|violation| violation.rule == rule))
}
