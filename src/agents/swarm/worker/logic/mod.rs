//! A worker's decisions. Nothing here does I/O.

mod action;
mod leave;
mod reconciler;
mod repair;
#[cfg(test)]
mod tests;
mod token_source;

pub use action::{Action, Event};
pub use reconciler::{Options, WorkerReconciler};
