//! Reads Nomad's own config files, and merges them as Nomad does.
//!
//! Nomad reads both `.hcl` and `.json` with its HCL 1 library, which takes much that the crates for
//! HCL 2 and JSON refuse. This reader does not look for unknown keys, so it takes a little more.

mod hcl;
mod json;
mod lexer;
mod reader;
mod settings;
#[cfg(test)]
mod tests;
mod tree;

pub use reader::{File, Reader, Snapshot, Stamp};
pub use settings::{AgentConfig, Setting, TlsFiles};
