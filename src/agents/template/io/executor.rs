//! Carries out the template reconciler's actions.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::diagnostics;
use crate::agents::target::Context;
use crate::agents::template::config::TemplateSettings;
use crate::agents::template::logic::{
    Action, AppliedFile, Event, InstallAction, InstallEvent, Redaction, RenderInput, Rendered,
    Staged, TemplateReconciler,
};
use crate::engine::{Executor, Inspection, SecretSource, ServerView, TargetSettings};
use crate::model::text::sha256_hex;
use crate::model::{Problem, Reason};
use crate::system::command::Command;
use crate::system::files::{ManagedFile, StagedFile, StateFile, WriteError, off_thread};
use crate::system::lock;
use crate::telemetry::Metrics;

pub struct TemplateExecutor {
    pub settings: TemplateSettings,
    pub file: ManagedFile,
    pub record: StateFile<AppliedFile>,
    /// Dropping it removes it from the disk.
    staged: Mutex<Option<StagedFile>>,
    name: String,
    metrics: Metrics,
}

impl TemplateExecutor {
    pub fn new(settings: &TemplateSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            file: ManagedFile::new(settings.file.clone()),
            record: StateFile::new(&context.state_dir, &context.target.name),
            staged: Mutex::default(),
            name: context.target.name.clone(),
            metrics: context.metrics.clone(),
        }
    }

    async fn install(self: Arc<Self>, action: InstallAction) -> InstallEvent {
        match action {
            InstallAction::Render(input) => {
                InstallEvent::Rendered(off_thread(move || self.render(input)).await)
            }
            InstallAction::Stage(contents) => {
                InstallEvent::Staged(off_thread(move || self.stage(&contents)).await)
            }
            InstallAction::Check(redaction) => {
                let path = lock(&self.staged).as_ref().map(|staged| staged.path().to_owned());
                InstallEvent::Checked(self.check(&path.unwrap_or_default(), &redaction).await)
            }
            InstallAction::Replace => {
                InstallEvent::Replaced(off_thread(move || self.replace()).await)
            }
            InstallAction::ReadDigest => {
                let read = move || {
                    drop(self.take_staged());
                    self.digest()
                };
                InstallEvent::DigestRead(off_thread(read).await)
            }
        }
    }

    fn render(&self, input: RenderInput) -> Result<Arc<Rendered>, Problem> {
        let text =
            self.settings.template.render(&input.servers, &input.values, self.file.path())?;
        Ok(Rendered::new(text, input))
    }

    fn stage(&self, contents: &Rendered) -> Result<Staged, Problem> {
        drop(self.take_staged());
        let bytes = contents.text.expose().as_bytes();
        if self.file.is_current(bytes).map_err(|error| self.write_failed(error))? {
            return Ok(Staged::NotNeeded);
        }
        let staged = self.file.stage(bytes).map_err(|error| self.write_failed(error))?;
        *lock(&self.staged) = Some(staged);
        let has_contents = self.digest().as_ref() == Some(&contents.sha256);
        Ok(if has_contents { Staged::NewAttributes } else { Staged::NewContents })
    }

    pub async fn check(&self, staged: &Path, redaction: &Redaction) -> Result<(), Problem> {
        let Some(check) = &self.settings.check else { return Ok(()) };
        let arguments =
            check.arguments.iter().map(|word| word.replace("{file}", &staged.to_string_lossy()));
        let check = Command { program: check.program.clone(), arguments: arguments.collect() };
        check.run(self.settings.timeout, Reason::CheckFailed, |text| redaction.apply(text)).await
    }

    fn replace(&self) -> Result<(), Problem> {
        let staged = self.take_staged().ok_or_else(|| io::Error::other("nothing is staged"));
        let replaced =
            staged.and_then(StagedFile::install).map_err(WriteError::at(self.file.path()));
        replaced.map_err(|error| self.write_failed(error))?;
        self.metrics.write(self.file.path(), Some(true));
        Ok(())
    }

    fn take_staged(&self) -> Option<StagedFile> {
        lock(&self.staged).take()
    }

    fn digest(&self) -> Option<String> {
        Some(sha256_hex(&self.file.read().ok()??))
    }

    fn write_failed(&self, error: WriteError) -> Problem {
        self.metrics.write(self.file.path(), None);
        error.into()
    }

    async fn reload(&self, redaction: &Redaction) -> Result<(), Problem> {
        let Some(reload) = &self.settings.reload else { return Ok(()) };
        let outcome = reload.run(self.settings.timeout, redaction).await;
        self.metrics.reload(outcome.is_ok());
        outcome.inspect(|()| tracing::info!(name = self.name, "reloaded the agent"))
    }

    async fn probe(&self, redaction: &Redaction) -> Result<(), Problem> {
        let Some(probe) = &self.settings.probe else { return Ok(()) };
        probe.run(self.settings.probe_timeout, redaction).await
    }
}

impl Executor<TemplateReconciler> for TemplateExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::ReadValue { name, path } => {
                Event::ValueRead { name, value: SecretSource::read_file(path).await }
            }
            Action::Install(action) => Event::Install(self.install(action).await),
            Action::SaveRecord(record) => {
                Event::RecordSaved(off_thread(move || self.record.save(&record)).await)
            }
            Action::Reload(redaction) => Event::Reloaded(self.reload(&redaction).await),
            Action::Probe(redaction) => Event::Probed(self.probe(&redaction).await),
        }
    }

    fn has_state_file(&self) -> bool {
        self.record.exists()
    }

    async fn inspect(
        &self,
        target: &TargetSettings,
        reconciler: &TemplateReconciler,
        view: &ServerView,
    ) -> Inspection {
        diagnostics::inspect(self, target, reconciler, view).await
    }
}
