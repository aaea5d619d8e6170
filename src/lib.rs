//! The inside of the `rejoin` binary.
//!
//! This library is not a supported API: it exists so that tests and benchmarks can reach the
//! code, and any release may change it. The supported interface is the command line, the config
//! file, the HTTP routes and the metrics.

pub mod cli;
pub mod command;
pub mod config;
pub mod consul;
pub mod daemon;
pub mod disk;
pub mod observe;
pub mod problem;
pub mod schedule;
pub mod servers;
pub mod target;
pub mod text;
pub mod transport;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. Ours guard single assignments, so a poisoned one still holds a whole value.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(4649), failure_persistence: None, ..Config::default() }
}
