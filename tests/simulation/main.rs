//! The real tracker, cursor and Nomad reconciler against a model of their surroundings, on
//! simulated time.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stderr)]

mod fleet;
mod model;
mod newcomers;
mod restarts;
mod restraint;
mod sabotage;
mod schedules;
