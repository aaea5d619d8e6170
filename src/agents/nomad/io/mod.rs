//! The Nomad target's I/O: the client's API, the servers' ports and the config folder.

mod api;
mod certificate;
mod client_log;
mod config_diagnostics;
mod config_flags;
mod config_folder;
mod diagnostics;
mod executor;
mod files;
mod nodes;
mod probe;
mod questions;
mod registration;
mod rpc;
mod self_reply;

pub use executor::NomadExecutor;
pub use nodes::list_nodes;
