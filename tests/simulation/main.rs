//! The real driver, reconcilers and Consul cursor against models of their surroundings, on
//! simulated time. Each kind of agent has a folder.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stderr)]

mod consul_agent;
mod harness;
mod nomad;
mod servers;
mod swarm;
mod template;
