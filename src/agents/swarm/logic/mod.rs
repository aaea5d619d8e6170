//! The Swarm target's decisions. Nothing here does I/O.
//!
//! Every host follows its own node, and joins it if it is in no swarm. A host with `publish` also
//! runs the parts in `manager`.

mod action;
mod history;
mod join;
mod listing;
mod manager;
mod manager_picker;
mod membership;
mod monitor;
mod node;
mod probe;
mod quorum;
mod reconciler;
pub mod records;
mod remedy;
mod reset;
#[cfg(test)]
mod tests;
mod token;
mod token_source;

pub use action::{Action, Event, RosterSnapshot, SwarmSnapshot};
pub use history::{ManagerIdentity, NameHistory, NodeHistory};
pub use manager::{ManagerOptions, TokenKey, tokens_public};
pub use manager_picker::ManagerPicker;
pub use membership::Stuck;
pub use monitor::NodeMonitor;
pub use node::{
    Control, ListedManager, ListedNode, LocalState, ManagerData, Node, NodeCertificate,
    NodeReading, Swarm,
};
pub use probe::{Handshake, ManagerProbe, ProbeResult};
pub use reconciler::{Options, SwarmReconciler};
pub use remedy::NameOwner;
pub use reset::{Cause, Departure};
pub use token::JoinToken;
