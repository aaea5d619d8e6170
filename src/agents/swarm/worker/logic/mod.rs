//! A worker's decisions. Nothing here does I/O.

mod action;
mod join;
mod leave;
mod manager_picker;
mod reconciler;
#[cfg(test)]
mod tests;
mod token_source;

pub use action::{Action, Event, LeavePurpose};
pub use reconciler::WorkerReconciler;
