//! Reads TOML so that every error has its line. Each module that has settings reads its own section
//! with these tools.

pub mod credentials;
mod environment;
mod origin;
mod section;
pub mod values;

pub use environment::Environment;
pub use origin::{DEFAULT_PATH, Origin};
pub use section::{ConfigError, Document, Section};

/// For the config file, and for a template's source.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
