//! The kinds of agent that rejoin keeps joined.
//!
//! Each has a folder with its config section, its pure `logic` and its `io`, and is registered in
//! [`KINDS`].

mod connections;
pub mod consul_agent;
mod drop_in;
mod kind;
pub mod nomad;
mod own_address;
mod raft;
mod restart;
pub mod swarm;
mod target;
pub mod template;

pub use kind::{Agent, ConfigContext, Kind, Sections};
pub use target::{Carryover, Context, Shared, Target};

/// Targets are listed in this order everywhere.
pub const KINDS: &[Kind] = &[nomad::KIND, consul_agent::KIND, swarm::KIND, template::KIND];
