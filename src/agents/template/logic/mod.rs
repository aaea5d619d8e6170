//! A template target's decisions, and its rendering. Nothing here does I/O.

mod action;
mod format;
mod installer;
mod quote;
mod reconciler;
mod reloads;
mod render;
#[cfg(test)]
mod tests;
mod values;

pub use action::{
    Action, AppliedFile, Event, FileState, InstallAction, InstallEvent, RenderFailure, RenderInput,
    Rendered, Staged,
};
pub use reconciler::{Options, TemplateReconciler};
pub use render::{Task, Template};
pub use values::{Redaction, Values};
