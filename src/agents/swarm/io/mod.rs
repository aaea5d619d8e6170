//! The Swarm target's I/O.

mod activation;
mod diagnostics;
mod docker;
mod docker_replies;
mod executor;
mod handshake;
mod identity;
mod publishing;
mod start_files;

pub use docker::Docker;
pub use executor::SwarmExecutor;
