//! What workers and managers have in common. Nothing here does I/O.

mod history;
pub mod join;
pub mod listing;
mod liveness;
mod manager_picker;
mod membership;
mod monitor;
mod node;
mod probe;
pub mod records;
pub mod reset;
#[cfg(test)]
pub mod tests;
mod token;

pub use history::{MANAGER_NEVER_LEAVES, ManagerIdentity, NameHistory, NodeHistory, Standing};
pub use join::{Join, JoinAction, JoinEvent};
pub use liveness::LivenessWatch;
pub use manager_picker::ManagerPicker;
pub use membership::Stuck;
pub use monitor::{MonitorAction, MonitorEvent, NODE_READ, NodeMonitor, after_leave};
pub use node::{
    Control, ListedManager, ListedNode, LocalState, ManagerData, Node, NodeReading, Swarm,
};
pub use probe::{Handshake, ManagerProbe, ProbeResult};
pub use reset::{Reset, ResetAction, ResetEvent};
pub use token::JoinToken;
