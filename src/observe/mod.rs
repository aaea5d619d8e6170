//! How rejoin tells the world what it knows.

pub mod board;
pub mod journal;
pub mod logging;
pub mod metrics;
pub mod notify;
pub mod routes;
pub mod server;
pub mod status;
