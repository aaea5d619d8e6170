//! A manager's decisions. Nothing here does I/O.

mod action;
mod bootstrap;
mod clones;
mod keys;
mod ownership;
mod pruner;
mod publisher;
mod reconciler;
mod registrar;
mod roster;
#[cfg(test)]
mod tests;
mod token_guard;
mod two_leaders;

pub use action::{Action, BootstrapSnapshot, Event, SwarmSnapshot};
pub use reconciler::{ManagerReconciler, Options};
pub use token_guard::{TokenKey, tokens_public};
