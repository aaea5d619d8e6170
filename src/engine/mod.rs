//! Runs any kind of target.
//!
//! A kind of agent supplies a [`Reconciler`], which decides and does no I/O, and an [`Executor`],
//! which does the I/O and decides nothing. The [`Driver`] gives the reconciler its turns, and is
//! pure too. The [`Runner`] connects the driver to Consul, the disk and the clock.

mod budget_file;
pub mod config;
mod driver;
mod file_change;
mod file_sync;
mod folder_monitor;
mod gate;
mod inspection;
mod job;
mod last_good;
mod persisted;
mod plan;
pub mod raft;
mod runner;
mod running;
mod saved_list;
mod secret;
mod subscriptions;
mod tracked_list;
mod tracker;
mod traits;
mod verdict;

pub use budget_file::BudgetFile;
pub use config::TargetSettings;
pub use driver::{Driver, Mode, Report, StateFolder, Turn, Wakeup};
pub use file_change::FileChange;
pub use file_sync::{FileSync, SYNC_PERIOD};
pub use gate::{Attempt, Budget, Gate, MIN_RESTART_SPLAY, Obstacle};
pub use inspection::{Diagnostic, Finding, Inspection};
pub use job::Job;
pub use persisted::Persisted;
pub use plan::Plan;
pub use runner::Runner;
pub use running::{ActionId, HANG_HINT};
pub use saved_list::{Leftovers, SavedList};
pub use secret::{MissingSecret, SECRET_READ, SecretSource, WatchedSecret};
pub use subscriptions::ServiceWatch;
pub use tracked_list::{SAVE_LIST, TrackedList};
pub use tracker::{ListOrigin, ServerTracker, ServerView, TrackingPolicy};
pub use traits::{
    ActionInfo, Deadline, Describe, Effect, Executor, FILE_WORK, INSPECT_TIMEOUT, Inputs,
    RESTART_TIMEOUT, Reconciler, StateFileStatus, write_outcome,
};
pub use verdict::{Proof, Verdict};
