//! Runs any kind of target.
//!
//! A kind of agent supplies a [`Reconciler`], which decides and does no I/O, and an [`Executor`],
//! which does the I/O and decides nothing. The [`Driver`] gives the reconciler its turns, and is
//! pure too. The [`Runner`] connects the driver to Consul, the disk and the clock.

mod budget;
mod budget_file;
pub mod config;
mod driver;
mod inspection;
mod job;
mod last_good;
mod persisted;
mod runner;
mod secret;
mod subscriptions;
mod tracker;
mod traits;
mod verdict;

pub use budget::{BudgetBlocker, DisruptionBudget};
pub use budget_file::BudgetFile;
pub use config::TargetSettings;
pub use driver::{Driver, Mode, Report, SavedList, StateFolder, Turn, Wakeup};
pub use inspection::{Diagnostic, FileChange, Finding, Inspection};
pub use job::Job;
pub use persisted::Persisted;
pub use runner::Runner;
pub use secret::{MissingSecret, SecretSource, WatchedSecret};
pub use tracker::{ServerTracker, ServerView, TrackingPolicy};
pub use traits::{ActionInfo, Describe, Executor, Inputs, Reconciler, write_outcome};
pub use verdict::{Proof, Verdict};
