//! Keeps any agent joined, through a rendered file, a check, a reload and a probe.

mod config;
mod io;
pub mod logic;

use std::path::Path;
use std::time::Duration;

pub use config::TemplateSettings;
use futures_util::future::BoxFuture;
pub use io::renderer;
use io::{Reload, TemplateExecutor};
use logic::{ListShape, Options, Shape, Task, TemplateReconciler};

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
        let (mut services, is_single_pass) = (self.services.clone(), context.mode != Mode::Daemon);
        if is_single_pass {
            // A single pass cannot wait for a timer.
            services.values_mut().for_each(|policy| policy.remove_after = Duration::ZERO);
        }
        let options = Options {
            services,
            uses_host: renderer::uses_host(&self.template),
            values: self.values.clone(),
            is_single_pass,
            last_reload: *lock(&context.carryover.last_reload),
            has_check: self.check.is_some(),
            has_reload: self.reload.is_some(),
            reload_min_interval: self.reload_min_interval,
            splay: context.target.splay.unwrap_or_default(),
            probe_interval: self.probe.as_ref().map(|_| self.probe_interval),
        };
        let reconciler =
            TemplateReconciler::new(options, executor.record.load(), executor.saved_lists());
        context.run(reconciler, executor)
    }

    fn file(&self) -> Option<&Destination> {
        Some(&self.file)
    }

    fn input_files(&self) -> Vec<&Path> {
        let values = self.values.values().filter_map(|value| match &value.source {
            SecretSource::File(path) => Some(path.as_path()),
            SecretSource::Key(_) | SecretSource::Variable { .. } => None,
        });
        let pid_file = self.reload.iter().filter_map(|reload| match reload {
            Reload::Signal { pid_file, .. } => Some(pid_file.as_path()),
            Reload::Command(_) => None,
        });
        values.chain(pid_file).chain(self.source_file.as_deref()).collect()
    }

    fn further_services(&self) -> Vec<&Selector> {
        self.services.values().map(|policy| &policy.selector).collect()
    }

    fn validate(&self, target: &TargetSettings) -> Result<Option<String>, String> {
        let own = Some(&target.policy.selector).filter(|selector| selector.has_service());
        let services = self.services.iter();
        let shape = Shape {
            servers: own.map(ListShape::from),
            services: services.map(|(name, it)| (name.clone(), (&it.selector).into())).collect(),
            values: self.values.keys().cloned().collect(),
        };
        let warning = renderer::run(&self.template, &self.file.path, Task::Trial(shape));
        Ok(Some(warning.map_err(|failure| failure.message)?).filter(|text| !text.is_empty()))
    }
}
