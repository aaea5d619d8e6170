//! Tests of the built binary against the real programs. Each runs in namespaces of its own.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stderr)]

mod commands;
mod consul_agent;
mod deployment;
mod doctor;
mod faults;
mod fleet;
mod history;
mod lab;
mod locked_consul;
mod monitoring;
mod nomad;
mod package;
mod registration;
mod released;
mod roll_call;
mod scripts;
mod selection;
mod servers;
mod stored_data;
mod swarm;
mod template;
mod warnings;
