//! What the operator is told.

mod clusters;
mod host;
mod problems;

pub use host::{HostFacts, HostMonitor};
pub use problems::{Evidence, Misadvertised};
