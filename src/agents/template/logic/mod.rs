//! A template target's decisions, and its rendering. Nothing here does I/O.

mod action;
mod installer;
mod own_host;
mod reconciler;
mod reloads;
mod render;
mod services;
#[cfg(test)]
mod tests;
mod values;

pub use action::{
    Action, AppliedFile, Event, FileState, InstallAction, InstallEvent, ListDigests, RenderFailure,
    RenderInput, Rendered, Staged,
};
pub use reconciler::{Options, TemplateReconciler};
pub use render::{Facts, ListShape, Shape, Task, Template};
pub use values::{Redaction, Secrets, ValueSettings};
