//! Takes a template from its inputs to an installed file, and keeps the record of that.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Settings;
use super::action::{Inputs, Record, Synced};
use super::values::{Values, redact};
use crate::command::Command;
use crate::disk::{Candidate, ManagedFile, StateDir, Store, WriteError, off_thread};
use crate::lock;
use crate::observe::metrics::Meters;
use crate::problem::{Problem, Reason};
use crate::text::sha256_hex;

pub struct Installer {
    pub settings: Settings,
    pub file: ManagedFile,
    store: Store<Record>,
    meters: Meters,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    rendered: Option<(Inputs, Result<Arc<Rendered>, Problem>)>,
    /// For restoring the file while no new contents can be made.
    installed: Option<Arc<Rendered>>,
    saved: Option<Record>,
}

pub struct Rendered {
    pub text: String,
    sha256: String,
    values: Values,
}

/// What a sync was given, and what it has found so far.
struct Progress {
    record: Option<Record>,
    may_write: bool,
    /// We may not write, and the file is not what it should be.
    is_behind: bool,
    synced: Synced,
}

impl Installer {
    pub fn new(settings: &Settings, state_dir: &StateDir, name: &str, meters: Meters) -> Self {
        let store = Store::new(state_dir, name);
        let cache = Mutex::new(Cache { saved: store.load(), ..Cache::default() });
        Self {
            settings: settings.clone(),
            file: ManagedFile::new(settings.file.clone()),
            store,
            meters,
            cache,
        }
    }

    pub fn saved_record(&self) -> Option<Record> {
        lock(&self.cache).saved.clone()
    }

    pub fn render(&self, inputs: &Inputs) -> Result<Arc<Rendered>, Problem> {
        if let Some((_, outcome)) =
            lock(&self.cache).rendered.as_ref().filter(|(last, _)| last == inputs)
        {
            return outcome.clone();
        }
        let outcome =
            self.settings.template.render(&inputs.servers, &inputs.values, self.file.path());
        let outcome = outcome.map(|text| {
            Arc::new(Rendered {
                sha256: sha256_hex(text.as_bytes()),
                text,
                values: inputs.values.clone(),
            })
        });
        lock(&self.cache).rendered = Some((inputs.clone(), outcome.clone()));
        outcome
    }

    /// Takes the values out of what a command printed: those in the file, and the latest.
    pub fn redact(&self, text: &str) -> String {
        let cache = lock(&self.cache);
        if cache.installed.is_none() && cache.rendered.is_none() && !self.settings.values.is_empty()
        {
            return "[withheld: it may quote values that rejoin has not read]".into();
        }
        let latest = cache.rendered.iter().map(|(inputs, _)| &inputs.values);
        let all = latest.chain(cache.installed.iter().map(|installed| &installed.values));
        redact(text, all.flat_map(Values::values))
    }

    pub async fn sync(
        self: Arc<Self>,
        inputs: Option<Inputs>,
        record: Option<Record>,
        may_write: bool,
    ) -> Synced {
        let mut progress =
            Progress { record, may_write, is_behind: false, synced: Synced::default() };
        let this = self.clone();
        let (mut progress, staged) = off_thread(move || {
            let staged = this.stage(inputs.as_ref(), &mut progress);
            (progress, staged)
        })
        .await;
        let (mut approved, mut was_refused) = (None, false);
        if let Some((candidate, rendered)) = staged {
            match self.check(candidate.path(), self.settings.timeout).await {
                Ok(()) => approved = Some((candidate, rendered)),
                Err(problem) => {
                    progress.synced.problems.push(problem);
                    was_refused = true;
                }
            }
        }
        off_thread(move || {
            // The last file that passed is still kept in place.
            let restored = || was_refused.then(|| self.stage(None, &mut progress)).flatten();
            if let Some((candidate, rendered)) = approved.or_else(restored) {
                self.install(candidate, rendered, &mut progress);
            }
            self.conclude(progress)
        })
        .await
    }

    /// A candidate, if the file is not as it should be.
    fn stage(
        &self,
        inputs: Option<&Inputs>,
        progress: &mut Progress,
    ) -> Option<(Candidate, Arc<Rendered>)> {
        let problems = &mut progress.synced.problems;
        let fresh =
            inputs.and_then(|inputs| self.render(inputs).map_err(|why| problems.push(why)).ok());
        progress.is_behind = fresh.as_ref().is_some_and(|fresh| {
            !progress.may_write
                && progress.record.as_ref().is_none_or(|record| record.sha256 != fresh.sha256)
        });
        let rendered =
            fresh.or_else(|| lock(&self.cache).installed.clone()).filter(|_| progress.may_write)?;
        let contents = rendered.text.as_bytes();
        let staged = self
            .file
            .is_current(contents)
            .and_then(|is_current| (!is_current).then(|| self.file.stage(contents)).transpose());
        match staged {
            Ok(Some(candidate)) => return Some((candidate, rendered)),
            Ok(None) => self.adopt(rendered, false, progress),
            Err(error) => self.write_failed(error, progress),
        }
        None
    }

    pub async fn check(&self, candidate: &Path, limit: Duration) -> Result<(), Problem> {
        let Some(check) = &self.settings.check else { return Ok(()) };
        let arguments =
            check.arguments.iter().map(|word| word.replace("{file}", &candidate.to_string_lossy()));
        let check = Command { program: check.program.clone(), arguments: arguments.collect() };
        check.run(limit, Reason::CheckFailed, |text| self.redact(text)).await
    }

    fn install(&self, candidate: Candidate, rendered: Arc<Rendered>, progress: &mut Progress) {
        // A change of mode or owner alone gives the agent nothing to reload.
        let is_change = self.sha256_on_disk().as_ref() != Some(&rendered.sha256);
        if is_change && self.settings.reload.is_some() {
            // Saved first, so that a crash just after the rename cannot lose the reload. If this
            // fails, `conclude` tries again and reports it.
            let _ = self.save(&Record { sha256: rendered.sha256.clone(), reloaded: false });
        }
        match candidate.install() {
            Ok(()) => {
                self.meters.write(self.file.path(), Some(true));
                self.adopt(rendered, is_change, progress);
            }
            Err(error) => self.write_failed(WriteError::at(self.file.path())(error), progress),
        }
    }

    /// Notes that the file holds `rendered`.
    fn adopt(&self, rendered: Arc<Rendered>, is_change: bool, progress: &mut Progress) {
        if is_change
            || progress.record.as_ref().is_none_or(|record| record.sha256 != rendered.sha256)
        {
            progress.record = Some(Record { sha256: rendered.sha256.clone(), reloaded: false });
            progress.synced.new_record = progress.record.clone();
        }
        lock(&self.cache).installed = Some(rendered);
    }

    fn write_failed(&self, error: WriteError, progress: &mut Progress) {
        self.meters.write(self.file.path(), None);
        progress.synced.problems.push(error.into());
    }

    fn conclude(&self, Progress { record, may_write, is_behind, mut synced }: Progress) -> Synced {
        if let Some(record) = record {
            synced.is_intact = !is_behind && self.sha256_on_disk().as_ref() == Some(&record.sha256);
            synced.problems.extend(may_write.then(|| self.save(&record).err()).flatten());
        }
        synced
    }

    fn sha256_on_disk(&self) -> Option<String> {
        Some(sha256_hex(&self.file.read().ok()??))
    }

    fn save(&self, record: &Record) -> Result<(), Problem> {
        if self.saved_record().as_ref() != Some(record) || !self.store.exists() {
            self.store.save(record)?;
            lock(&self.cache).saved = Some(record.clone());
        }
        Ok(())
    }
}
