//! Keeps any agent joined, through a rendered file, a check, a reload and a probe.

mod action;
mod format;
mod hands;
mod hooks;
mod installer;
mod quote;
mod reconciler;
mod reloads;
mod render;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

pub use hands::TemplateHands;
pub use hooks::{Probe, Reload};
pub use render::Template;
pub use values::ValueSource;

use crate::command::Command;
use crate::disk::Destination;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub template: Template,
    pub file: Destination,
    pub values: BTreeMap<String, ValueSource>,
    /// `{file}` in an argument stands for the candidate.
    pub check: Option<Command>,
    pub reload: Option<Reload>,
    pub probe: Option<Probe>,
    /// For the check and the reload.
    pub timeout: Duration,
    pub reload_min_interval: Duration,
    pub probe_interval: Duration,
    pub probe_timeout: Duration,
}
