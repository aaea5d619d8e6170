//! Keeps any agent joined, through a rendered file, a check, a reload and a probe.

mod config;
mod io;
pub mod logic;

use std::path::Path;

pub use config::TemplateSettings;
use futures_util::future::BoxFuture;
pub use io::renderer;
use io::{Reload, TemplateExecutor};
use logic::{Options, Task, TemplateReconciler};

use super::{Agent, Context, Kind, Sections};
use crate::engine::{Inspection, Mode, SecretSource, TargetSettings};
use crate::model::Selector;
use crate::system::files::Destination;
use crate::system::lock;

pub const KIND: Kind = Kind {
    name: "template",
    sections: Sections::Named,
    keys: &[config::KEYS],
    read: config::read,
    verify: config::verify,
};

impl Agent for TemplateSettings {
    fn start(&self, context: Context) -> BoxFuture<'static, Inspection> {
        let executor = TemplateExecutor::new(self, &context);
        let options = Options {
            values: self.values.clone(),
            // Only a person at a terminal may see what a command printed about a secret.
            shows_output: context.mode != Mode::Daemon,
            last_reload: *lock(&context.carryover.last_reload),
            has_check: self.check.is_some(),
            has_reload: self.reload.is_some(),
            reload_min_interval: self.reload_min_interval,
            splay: context.target.splay.unwrap_or_default(),
            probe_interval: self.probe.as_ref().map(|_| self.probe_interval),
        };
        let reconciler = TemplateReconciler::new(options, executor.record.load());
        context.run(reconciler, executor)
    }

    fn file(&self) -> Option<&Destination> {
        Some(&self.file)
    }

    fn input_files(&self) -> Vec<&Path> {
        let values = self.values.values().filter_map(|source| match source {
            SecretSource::File(path) => Some(path.as_path()),
            SecretSource::Key(_) | SecretSource::Variable { .. } => None,
        });
        let pid_file = self.reload.iter().filter_map(|reload| match reload {
            Reload::Signal { pid_file, .. } => Some(pid_file.as_path()),
            Reload::Command(_) => None,
        });
        values.chain(pid_file).chain(self.source_file.as_deref()).collect()
    }

    fn validate(&self, target: &TargetSettings) -> Result<(), String> {
        let Selector { tags, meta, min_servers, .. } = target.policy.selector.clone();
        let names = self.values.keys().cloned().collect();
        let task = Task::Trial { count: min_servers.max(3), tags, meta, names };
        renderer::run(&self.template, &self.file.path, task)
            .map(drop)
            .map_err(|failure| failure.message)
    }
}
