//! A template target's I/O: its file, its record and the operator's commands.

mod diagnostics;
mod executor;
mod hooks;
pub mod renderer;

pub use executor::TemplateExecutor;
pub use hooks::{Probe, Reload};
