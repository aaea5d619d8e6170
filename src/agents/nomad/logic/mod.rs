//! The Nomad target's decisions. Nothing here does I/O.

mod action;
pub mod client;
pub mod drop_in;
mod failure_detector;
pub mod files;
pub mod other_files;
mod outlook;
mod probe_round;
mod reconciler;
mod rescue;
mod restart;
pub mod servers;

use std::num::NonZeroU16;

pub use action::{Action, Event, RESTART_TIMEOUT};
pub use client::{AgentSelf, ClientInfo, HealthCheck, JoinConfig};
pub use files::{SyncResult, WantedFiles};
pub use outlook::HostFacts;
pub use reconciler::{NomadReconciler, Options};
pub use servers::{Candidate, ProbeResult, Rank};

/// The only port that an address from an `exec=` entry can have.
pub const RPC_PORT: NonZeroU16 = NonZeroU16::new(4647).unwrap();
