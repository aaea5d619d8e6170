//! Writes the drop-in.

use crate::agents::consul_agent::config::ConsulAgentSettings;
use crate::agents::consul_agent::logic::drop_in::WantedFile;
use crate::agents::target::Context;
use crate::engine::{Diagnostic, FileChange};
use crate::model::{Problem, Syntax};
use crate::system::files::{Backup, ManagedFile};
use crate::telemetry::Metrics;

/// Every method may block.
pub struct JoinFile {
    file: ManagedFile,
    syntax: Syntax,
    backup: Backup,
    metrics: Metrics,
}

impl JoinFile {
    pub fn new(settings: &ConsulAgentSettings, context: &Context) -> Self {
        Self {
            file: context.managed_file(&settings.file),
            syntax: settings.syntax,
            backup: Backup::new(&context.state_dir, &context.target.name),
            metrics: context.carryover.metrics.clone(),
        }
    }

    /// `None` if the file is to stay as it is.
    fn text(&self, wanted: &WantedFile) -> Option<String> {
        let is_kept = wanted.keeps_existing && self.file.path().is_file();
        (!is_kept).then(|| wanted.render(self.syntax))
    }

    pub fn sync(&self, wanted: &WantedFile) -> Result<(), Problem> {
        let Some(text) = self.text(wanted) else { return Ok(()) };
        let kept = self.backup.keep(&self.file, text.as_bytes());
        let wrote = kept.and_then(|()| Ok(self.file.ensure(text.as_bytes())?));
        self.metrics.write(self.file.path(), wrote.as_ref().copied().ok());
        wrote.map(drop)
    }

    pub fn inspect(
        &self,
        wanted: &WantedFile,
        observe_only: bool,
    ) -> (Option<FileChange>, Diagnostic) {
        let is_stale = |text: &String| !self.file.is_current(text.as_bytes()).unwrap_or(false);
        // Only names and addresses go into this file. An exec= entry stays in rejoin's config.
        let change = (self.text(wanted).filter(is_stale))
            .map(|after| FileChange::new(&self.file, &after, None, |_| false));
        let diagnostic = Diagnostic::file(&self.file, change.is_none(), observe_only);
        (change, diagnostic)
    }
}
