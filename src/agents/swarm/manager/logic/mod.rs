//! A manager's decisions. Nothing here does I/O.

mod action;
mod ownership;
mod publisher;
mod reconciler;
mod registrar;

pub use action::{Action, Event, SwarmSnapshot};
pub use reconciler::ManagerReconciler;
