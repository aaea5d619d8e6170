//! Joins Docker Swarm workers, and on managers publishes what they need for that.
//!
//! Docker calls a worker `active` with its managers dead, its swarm re-created and itself removed.
//! Only a manager knows, so managers publish their word on each node.

mod action;
mod approach;
mod contact;
mod docker;
mod hands;
mod identity;
mod join;
mod leave;
mod member;
mod memory;
mod node;
mod publisher;
mod reconciler;
mod records;
mod supply;
#[cfg(test)]
mod tests;
mod token;

use std::path::PathBuf;
use std::time::Duration;

pub use hands::SwarmHands;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub socket: PathBuf,
    pub token_key: String,
    /// For a worker, in place of `token_key`.
    pub token_file: Option<PathBuf>,
    pub publish: bool,
    pub allow_leave: bool,
    pub leave_min_interval: Duration,
    /// These three go to Docker as they are: an address or an interface, perhaps with a port.
    pub listen_addr: String,
    pub advertise_addr: String,
    pub data_path_addr: String,
}
