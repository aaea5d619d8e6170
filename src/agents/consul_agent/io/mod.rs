//! Speaks to the Consul agent, its servers and its config folder.

mod api;
mod diagnostics;
mod executor;
mod probe;
mod rpc;
mod self_reply;

pub use executor::ConsulAgentExecutor;
