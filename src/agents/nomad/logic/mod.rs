//! The Nomad target's decisions. Nothing here does I/O.

mod action;
pub mod client;
mod clusters;
mod dead_servers;
mod diagnosis;
pub mod drop_in;
mod explain;
mod failure_detector;
mod fallback;
pub mod files;
mod log_excerpt;
mod memory;
mod node_record;
pub mod other_files;
mod outlook;
mod probe;
mod probe_round;
mod reconciler;
mod rescue;
mod restart;
pub mod servers;
pub mod splay;
mod survey;

use std::num::NonZeroU16;

pub use action::{Action, Event, RESTART_TIMEOUT};
pub use client::{Acls, AgentSelf, ClientInfo, HealthCheck, JoinConfig};
pub use dead_servers::{Closing, Liveness};
pub use files::{SyncResult, WantedFiles};
pub use log_excerpt::{LogExcerpt, LogSource};
pub use memory::{ClusterId, Memory};
pub use node_record::{NodeFacts, NodeLookup, NodeRecord, TokenFlaw};
pub use outlook::HostFacts;
pub use probe::{ClientProfile, Probe, ProbeResult, Refusal, ServerInfo};
pub use probe_round::RoundId;
pub use reconciler::{NomadReconciler, Options};
pub use servers::{Candidate, Rank};

/// The only port that an address from an `exec=` entry can have.
pub const RPC_PORT: NonZeroU16 = NonZeroU16::new(4647).unwrap();
