//! The decisions for a Consul agent. Nothing here does I/O.

mod action;
mod address;
mod choice;
mod consent;
mod dead_servers;
pub mod drop_in;
mod entry;
pub mod log;
mod memory;
mod monitor;
mod own_cluster;
mod reconciler;
mod report;
mod rescue;
mod restart;

use std::num::NonZeroU16;

pub use action::{Action, Event};
pub use address::JoinAddress;
pub use choice::{Candidate, Probe, ProbeResult, Search, Source};
pub use memory::{Cluster, Marks, Memory, RetryJoin, Setup};
pub use monitor::{AgentInfo, Contact};
pub use reconciler::{ConsulAgentReconciler, Options};

const RPC_PORT: NonZeroU16 = NonZeroU16::MIN.saturating_add(8299);
const GOSSIP_PORT: NonZeroU16 = RPC_PORT.saturating_add(1);

pub const RECOVERY_TOKEN_HINT: &str =
    "Put the agent's recovery token, acl.tokens.agent_recovery, in [consul_agent] token_file.";
