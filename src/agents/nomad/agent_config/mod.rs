//! Reads Nomad's own config files, and merges them as Nomad does.

mod settings;
#[cfg(test)]
mod tests;

pub use settings::AgentConfig;

use crate::config::agent_files;

pub type File = agent_files::File<AgentConfig>;
pub type Reader = agent_files::Reader<AgentConfig>;
pub type Snapshot = agent_files::Snapshot<AgentConfig>;
