//! What workers and managers have in common. Nothing here does I/O.

mod history;
pub mod join;
pub mod listing;
mod manager_picker;
mod membership;
mod monitor;
mod node;
mod probe;
pub mod quorum;
pub mod records;
mod reset;
#[cfg(test)]
pub mod tests;
mod token;

pub use history::{MANAGER_NEVER_LEAVES, ManagerIdentity, NameHistory, NodeHistory};
pub use join::{Join, JoinAction, JoinEvent};
pub use manager_picker::ManagerPicker;
pub use membership::Stuck;
pub use monitor::{MonitorAction, MonitorEvent, NodeMonitor, after_leave};
pub use node::{
    Control, ListedManager, ListedNode, LocalState, ManagerData, Node, NodeCertificate,
    NodeReading, Swarm,
};
pub use probe::{Handshake, ManagerProbe, ProbeResult};
pub use reset::{Cause, Departure, Reset};
pub use token::JoinToken;
