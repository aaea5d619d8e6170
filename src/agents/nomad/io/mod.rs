//! The Nomad target's I/O: the client's API, the servers' ports and the config folder.

mod api;
mod config_diagnostics;
mod config_folder;
mod diagnostics;
mod executor;
mod files;
mod probe;

pub use executor::NomadExecutor;
