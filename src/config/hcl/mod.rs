//! Reads the config files of HashiCorp's agents, as their HCL 1 library does.
//!
//! That library reads both HCL and JSON, and takes much that the crates for HCL 2 and JSON refuse.
//! This reader does not look for unknown keys, so it takes a little more.

mod json;
mod lexer;
mod native;
#[cfg(test)]
mod tests;
mod tree;

pub use tree::{Block, Item};

/// The first character, and not the file's name, says whether the text is JSON. An error names the
/// line and quotes nothing, because the file may hold a token.
pub fn parse(text: &str) -> Result<Vec<Item>, String> {
    if text.trim_start().starts_with('{') { json::parse(text) } else { native::parse(text) }
}
