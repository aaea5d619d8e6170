//! The Nomad target's decisions. Nothing here does I/O.
//!
//! On each turn, the [`NomadReconciler`] takes what the `client` says and what the probes of the
//! `servers` have found, and makes one [`Condition`] of them. The `repair`, the `files` and the
//! `report` all follow from that.

mod action;
mod client;
mod condition;
pub mod files;
pub mod pace;
mod reconciler;
mod repair;
mod report;
pub mod servers;

use std::num::NonZeroU16;

pub use action::{Action, Event};
pub use client::{
    Acls, AgentSelf, ClientInfo, ClientMonitor, HealthCheck, JoinConfig, LogExcerpt, LogSource,
    NodeFacts, NodeLookup, NodeRecord, Past, Question, ServersAnswer, TokenCheck, TokenFlaw,
};
pub use condition::Condition;
pub use files::WantedDropIn;
pub use reconciler::{NomadReconciler, Options};
pub use repair::Closing;
pub use report::HostFacts;
pub use servers::{
    Candidate, ClientProfile, ClusterId, ClusterRecord, Liveness, Probe, ProbeResult, Rank,
    Refusal, RoundId, ServerInfo, ServerTable,
};

/// The only port that an address from an `exec=` entry can have.
pub const RPC_PORT: NonZeroU16 = NonZeroU16::new(4647).unwrap();
