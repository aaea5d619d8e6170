//! Reads TOML so that every error has its line. Each module that has settings reads its own section
//! with these tools. `agent_files` and `hcl` read the agents' own config files.

pub mod agent_files;
pub mod credentials;
mod environment;
pub mod hcl;
mod inherited;
mod origin;
mod section;
mod sources;
pub mod tls_files;
pub mod values;

pub use environment::Environment;
pub use inherited::{FromFile, Inherited, Setting, file_of, value_of};
pub use origin::{DEFAULT_PATH, Origin};
pub use section::{ConfigError, Document, Section};
pub use sources::{Sources, Tracer};

/// For the config file, and for a template's source.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
