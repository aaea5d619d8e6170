//! How rejoin tells the world what it knows: routes, metrics, logs and systemd.

mod journal;
mod log_queue;
pub mod logging;
pub mod metrics;
pub mod routes;
pub mod server;
mod status_store;
pub mod systemd;
mod transition_log;

pub use journal::Journal;
pub use log_queue::LogQueue;
pub use metrics::Metrics;
pub use status_store::StatusStore;
pub use transition_log::TransitionLog;
