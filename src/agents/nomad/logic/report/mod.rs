//! What the operator is told.

mod host;
mod problems;

pub use host::{HostFacts, HostMonitor};
pub use problems::{Evidence, Misadvertised};
