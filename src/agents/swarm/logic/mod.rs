//! What workers and managers have in common. Nothing here does I/O.

mod history;
mod membership;
mod monitor;
mod node;
mod probe;
pub mod records;
#[cfg(test)]
pub mod tests;
mod token;

pub use history::{MANAGER_NEVER_LEAVES, NodeHistory};
pub use monitor::{MonitorAction, MonitorEvent, NODE_READ, NodeMonitor};
pub use node::{Control, ListedNode, LocalState, ManagerData, Node, NodeReading, Swarm};
pub use probe::{Handshake, ManagerProbe, ProbeResult};
pub use token::JoinToken;
