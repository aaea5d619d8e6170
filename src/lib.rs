//! The inside of the `rejoin` binary.
//!
//! This library is not a supported API: it exists so that tests and benchmarks can reach the
//! code, and any release may change it. The supported interface is the command line, the config
//! file, the HTTP routes and the metrics.
//!
//! The modules are layers, and each imports only from those below it. `docs/architecture.md` has
//! their order, and `tests/layout.rs` enforces it.

pub mod agents;
pub mod cli;
pub mod config;
pub mod consul;
pub mod daemon;
pub mod engine;
pub mod model;
pub mod system;
pub mod telemetry;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(4649), failure_persistence: None, ..Config::default() }
}
