//! Keeps any agent joined, through a rendered file, a check, a reload and a probe.

mod config;
mod io;
pub mod logic;

pub use config::TemplateSettings;
use futures_util::future::BoxFuture;
use io::TemplateExecutor;
use logic::{Options, TemplateReconciler};

use super::{Agent, Context, Kind, Sections};
use crate::engine::{Inspection, TargetSettings};
use crate::system::files::Destination;

pub const KIND: Kind =
    Kind { name: "template", sections: Sections::Named, keys: &[config::KEYS], read: config::read };

impl Agent for TemplateSettings {
    fn start(&self, context: Context) -> BoxFuture<'static, Inspection> {
        let executor = TemplateExecutor::new(self, &context);
        let options = Options {
            values: self.values.clone(),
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

    fn validate(&self, target: &TargetSettings) -> Result<Vec<String>, String> {
        self.template.try_render(&target.policy.selector, self.values.keys(), &self.file.path)?;
        Ok(Vec::new())
    }
}
