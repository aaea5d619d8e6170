//! Joins Docker Swarm workers, and on managers publishes what they need for that.
//!
//! Docker calls a worker `active` with its managers dead, its swarm re-created and itself removed.
//! Only a manager knows, so managers publish a record for each node.
//!
//! A host with `publish` runs the `manager` reconciler, and any other host the `worker` one. Both
//! use `logic` and `io` to follow the local node, and to join it.

mod config;
mod io;
pub mod logic;
pub mod manager;
pub mod worker;

pub use config::SwarmSettings;
use futures_util::future::BoxFuture;

use super::{Agent, Context, Kind, Sections};
use crate::engine::Inspection;

pub const KIND: Kind = Kind {
    name: "swarm",
    sections: Sections::One,
    keys: &[config::KEYS],
    read: config::read,
    verify: |_| Ok(()),
};

impl Agent for SwarmSettings {
    fn start(&self, context: Context) -> BoxFuture<'static, Inspection> {
        if self.publish { manager::start(self, context) } else { worker::start(self, context) }
    }
}
