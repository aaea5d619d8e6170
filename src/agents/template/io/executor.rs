//! Carries out the template reconciler's actions.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{diagnostics, renderer};
use crate::agents::target::Context;
use crate::agents::template::config::TemplateSettings;
use crate::agents::template::logic::{
    Action, AppliedFile, Event, FileState, InstallAction, InstallEvent, ListDigests, Redaction,
    RenderFailure, RenderInput, Rendered, Staged, Task, TemplateReconciler,
};
use crate::consul::Consul;
use crate::engine::{
    Executor, FILE_WORK, HANG_HINT, Inspection, Leftovers, SavedList, SecretSource, ServerView,
    TargetSettings,
};
use crate::model::text::sha256_hex;
use crate::model::{Problem, Reason};
use crate::system::command::Command;
use crate::system::files::{
    Backup, ManagedFile, StagedFile, StateFile, WriteError, off_thread, write_state,
};
use crate::system::lock;
use crate::telemetry::Metrics;

/// Bounds the memory and the threads that all targets' renders take together.
static RENDERERS: Semaphore = Semaphore::const_new(4);

pub struct TemplateExecutor {
    pub settings: TemplateSettings,
    pub file: ManagedFile,
    pub record: StateFile<AppliedFile>,
    /// One for each further service.
    lists: BTreeMap<String, StateFile<SavedList>>,
    /// The most of these state files that have existed at once.
    state_file_count: AtomicUsize,
    consul: Arc<Consul>,
    /// Dropping it removes it from the disk.
    staged: Mutex<Option<(StagedFile, Arc<Rendered>)>>,
    backup: Backup,
    last_reload: Arc<Mutex<Option<Instant>>>,
    name: String,
    metrics: Metrics,
}

impl TemplateExecutor {
    pub fn new(settings: &TemplateSettings, context: &Context) -> Self {
        let list_file = |name: &String| {
            let file =
                StateFile::new(&context.state_dir, &format!("{}.{name}", context.target.name));
            (name.clone(), file)
        };
        Self {
            lists: settings.services.keys().map(list_file).collect(),
            state_file_count: AtomicUsize::default(),
            consul: context.consul.clone(),
            settings: settings.clone(),
            file: context.managed_file(&settings.file),
            record: StateFile::new(&context.state_dir, &context.target.name),
            staged: Mutex::default(),
            backup: Backup::new(&context.state_dir, &context.target.name),
            last_reload: context.carryover.last_reload.clone(),
            name: context.target.name.clone(),
            metrics: context.carryover.metrics.clone(),
        }
    }

    pub fn saved_lists(&self) -> BTreeMap<String, Leftovers> {
        let load = |file| Leftovers::load(file, Some(&self.file));
        self.lists.iter().map(|(name, file)| (name.clone(), load(file))).collect()
    }

    async fn install(self: Arc<Self>, action: InstallAction) -> InstallEvent {
        match action {
            InstallAction::Render(input) => InstallEvent::Rendered(self.render(input).await),
            InstallAction::Stage(contents) => {
                InstallEvent::Staged(off_thread(move || self.stage(contents)).await)
            }
            InstallAction::Check(redaction) => {
                let staged = lock(&self.staged)
                    .as_ref()
                    .map(|(file, contents)| (file.path().to_owned(), contents.sha256.clone()));
                let (path, sha256) = staged.unwrap_or_default();
                InstallEvent::Checked(self.check(path, &sha256, &redaction).await)
            }
            InstallAction::Replace => {
                InstallEvent::Replaced(off_thread(move || self.replace()).await)
            }
            InstallAction::ReadFile => {
                let read = move || {
                    drop(self.take_staged());
                    self.state()
                };
                InstallEvent::FileRead(off_thread(read).await)
            }
        }
    }

    async fn render(self: Arc<Self>, input: RenderInput) -> Result<Arc<Rendered>, RenderFailure> {
        let _permit = RENDERERS.acquire().await;
        let (task, facts) = (Task::render(&input), input.facts.clone());
        // The digest of a long list takes milliseconds, so it is made during the render.
        let (text, lists) = tokio::join!(
            off_thread(move || renderer::run(&self.settings.template, self.file.path(), task)),
            off_thread(move || ListDigests::of(&facts)),
        );
        Ok(Rendered::new(text?, lists, input))
    }

    fn stage(&self, contents: Arc<Rendered>) -> Result<Staged, Problem> {
        drop(self.take_staged());
        let bytes = contents.text.expose().as_bytes();
        self.backup.keep(&self.file, bytes).map_err(|error| self.write_failed(error))?;
        let is_current = self.file.is_current(bytes).map_err(|error| self.write_failed(error))?;
        if let Some(modified) = self.file.modified().filter(|_| is_current) {
            return Ok(Staged::NotNeeded(FileState { sha256: contents.sha256.clone(), modified }));
        }
        let staged = self.file.stage(bytes).map_err(|error| self.write_failed(error))?;
        *lock(&self.staged) = Some((staged, contents));
        Ok(Staged::Over(self.state()))
    }

    /// `sha256` is of what was staged.
    pub async fn check(
        &self,
        staged: PathBuf,
        sha256: &str,
        redaction: &Redaction,
    ) -> Result<(), Problem> {
        let Some(check) = &self.settings.check else { return Ok(()) };
        let arguments =
            check.arguments.iter().map(|word| word.replace("{file}", &staged.to_string_lossy()));
        let check = Command { program: check.program.clone(), arguments: arguments.collect() };
        check.run(self.settings.timeout, Reason::CheckFailed, |text| redaction.apply(text)).await?;
        let read = off_thread(move || {
            ManagedFile::private(staged, 0o600)
                .read()
                .ok()
                .flatten()
                .map(|bytes| sha256_hex(&bytes))
        });
        match timeout(FILE_WORK, read).await {
            Ok(found) if found.as_deref() == Some(sha256) => Ok(()),
            Ok(_) => Err(Problem::new(
                Reason::CheckFailed,
                format!("{check} changed or removed the file that it checked"),
            )
            .hint("Use a check that only reads {file}.")),
            Err(_) => Err(Problem::new(Reason::WriteFailed, "reading the checked file timed out")
                .hint(HANG_HINT)),
        }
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
        lock(&self.staged).take().map(|(file, _)| file)
    }

    fn state(&self) -> Option<FileState> {
        Some(FileState {
            modified: self.file.modified()?,
            sha256: sha256_hex(&self.file.read().ok()??),
        })
    }

    fn write_failed(&self, error: impl Into<Problem>) -> Problem {
        self.metrics.write(self.file.path(), None);
        error.into()
    }

    async fn reload(&self, redaction: &Redaction) -> Result<(), Problem> {
        let Some(reload) = &self.settings.reload else { return Ok(()) };
        let outcome = reload.run(self.settings.timeout, redaction).await;
        self.metrics.reload(outcome.is_ok());
        *lock(&self.last_reload) = Some(Instant::now());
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
            Action::ReadHost => Event::HostRead(self.consul.agent_node().await),
            Action::SaveList { name, list } => {
                write_state(move || {
                    let outcome = self.lists.get(&name).map_or(Ok(()), |file| file.save(&list));
                    Event::ListSaved { name, outcome }
                })
                .await
            }
            Action::Install(action) => Event::Install(self.install(action).await),
            Action::SaveRecord(record) => {
                Event::RecordSaved(write_state(move || self.record.save(&record)).await)
            }
            Action::Reload(redaction) => Event::Reloaded(self.reload(&redaction).await),
            Action::Probe(redaction) => Event::Probed(self.probe(&redaction).await),
        }
    }

    /// False if one has been deleted. One that was never written is not missed.
    fn has_state_file(&self) -> bool {
        let lists = self.lists.values().filter(|file| file.exists()).count();
        let count = lists + usize::from(self.record.exists());
        count > 0 && count >= self.state_file_count.fetch_max(count, Ordering::Relaxed)
    }

    async fn inspect(
        self: Arc<Self>,
        target: &TargetSettings,
        reconciler: &TemplateReconciler,
        view: &ServerView,
    ) -> Inspection {
        diagnostics::inspect(self, target, reconciler, view).await
    }
}
