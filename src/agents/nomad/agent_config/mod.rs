//! Reads Nomad's own config files, and merges them as Nomad does.

mod reader;
mod settings;
#[cfg(test)]
mod tests;

pub use reader::{File, Reader, Snapshot, Stamp};
pub use settings::{AgentConfig, Setting, TlsFiles};
