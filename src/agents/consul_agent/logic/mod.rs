//! The decisions for a Consul agent. Nothing here does I/O.

mod action;
mod address;
mod choice;
mod dead_servers;
pub mod drop_in;
mod monitor;
mod reconciler;
mod rescue;
mod restart;

pub use action::{Action, Event};
pub use address::JoinAddress;
pub use choice::{Candidate, Probe, ProbeResult, Search, Source};
pub use monitor::{AgentInfo, Contact};
pub use reconciler::{ConsulAgentReconciler, Options};

pub const RECOVERY_TOKEN_HINT: &str =
    "Put the agent's recovery token, acl.tokens.agent_recovery, in [consul_agent] token_file.";
