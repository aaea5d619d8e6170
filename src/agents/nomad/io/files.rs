//! Writes the drop-in and the IP file.

use super::config_folder::ConfigFolder;
use crate::agents::nomad::config::{NomadSettings, has_credential};
use crate::agents::nomad::logic::drop_in::DropIn;
use crate::agents::nomad::logic::other_files::{OtherFiles, Role};
use crate::agents::nomad::logic::{SyncResult, WantedFiles, drop_in, files};
use crate::agents::target::Context;
use crate::engine::{Diagnostic, FileChange, Finding};
use crate::model::{Problem, Reason, ServerSet};
use crate::system::files::{Backup, ManagedFile, StateDir};
use crate::telemetry::Metrics;

/// Every method may block.
pub struct JoinFiles {
    settings: NomadSettings,
    state_dir: StateDir,
    drop_in: ManagedFile,
    folder: ConfigFolder,
    backup: Backup,
    ip_file: ManagedFile,
    metrics: Metrics,
}

impl JoinFiles {
    pub fn new(settings: &NomadSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            state_dir: context.state_dir.clone(),
            drop_in: context.managed_file(&settings.file),
            folder: ConfigFolder::new(&settings.file.path, &settings.defaults),
            backup: Backup::new(&context.state_dir, &context.target.name),
            ip_file: ManagedFile::private(context.state_dir.file("nomad.ips"), 0o644),
            metrics: context.carryover.metrics.clone(),
        }
    }

    pub fn written_servers(&self) -> ServerSet {
        drop_in::servers_in(&self.drop_in.text())
    }

    pub fn other_files(&self) -> OtherFiles {
        self.folder.other_files()
    }

    /// One that exists is kept up, since a flag of Nomad's may enable a client that loads it.
    fn is_unwanted(&self, other_files: &OtherFiles) -> bool {
        other_files.role == Role::OnlyAServer && !self.drop_in.path().exists()
    }

    /// An entry with a credential is left out of a file that every user can read, and the problem
    /// says so. We cannot close the file ourselves, because a Nomad that cannot read it exits.
    fn render(&self, wanted: &WantedFiles, other_files: &OtherFiles) -> (String, Option<Problem>) {
        let NomadSettings { syntax, fallback, .. } = &self.settings;
        let (left_out, fallback): (Vec<_>, Vec<_>) = (fallback.iter().cloned())
            .partition(|entry| has_credential(entry) && self.drop_in.would_be_public());
        let drop_in = DropIn {
            syntax: *syntax,
            servers: &wanted.servers,
            may_hurry: wanted.may_hurry,
            ip_file: self.ip_file.path(),
            fallback: &fallback,
            other_files,
        };
        (drop_in.render(), (!left_out.is_empty()).then(|| self.credential_left_out()))
    }

    fn credential_left_out(&self) -> Problem {
        let message = format!(
            "a fallback entry with a credential is left out of {}, because its mode lets every \
             user read it",
            self.drop_in.path().display()
        );
        Problem::new(Reason::WriteFailed, message).hint(
            "In [nomad], set mode = \"0600\", and set owner to the user that runs Nomad. If the \
             file has held the credential before, rotate it.",
        )
    }

    pub fn sync(&self, wanted: &WantedFiles) -> SyncResult {
        let other_files = self.other_files();
        if self.is_unwanted(&other_files) {
            return SyncResult::default();
        }
        let (text, left_out) = self.render(wanted, &other_files);
        let kept = self.backup.keep(&self.drop_in, text.as_bytes());
        let drop_in = kept.and_then(|()| Ok(self.drop_in.ensure(text.as_bytes())?));
        self.metrics.write(self.drop_in.path(), drop_in.as_ref().copied().ok());
        let ips = ip_lines(&wanted.offered);
        let ip_file = self.state_dir.create().and_then(|()| self.ip_file.ensure(ips.as_bytes()));
        let problems = [drop_in.err(), ip_file.err().map(Problem::from), left_out];
        SyncResult {
            problems: problems.into_iter().flatten().collect(),
            shadowed_by: other_files.own_list_in,
        }
    }

    pub fn inspect(
        &self,
        wanted: &WantedFiles,
        observe_only: bool,
    ) -> (Vec<FileChange>, Diagnostic) {
        let other_files = self.other_files();
        if self.is_unwanted(&other_files) {
            let finding =
                Finding::Ok("no file is written, because this host is only a server".into());
            return (Vec::new(), Diagnostic::new("file", &[], finding));
        }
        let (drop_in, left_out) = self.render(wanted, &other_files);
        let files = [(&self.drop_in, drop_in), (&self.ip_file, ip_lines(&wanted.offered))];
        let stale = files
            .into_iter()
            .filter(|(file, text)| !file.is_current(text.as_bytes()).unwrap_or(false));
        let changes = stale.map(|(file, text)| FileChange::new(file, &text, None, may_be_secret));
        let changes: Vec<FileChange> = changes.collect();
        let is_current = !changes.iter().any(|change| change.path() == self.drop_in.path());
        let mut diagnostic = Diagnostic::file(&self.drop_in, is_current, observe_only);
        if let Some(problem) = left_out.filter(|_| !observe_only) {
            diagnostic.finding = Finding::Failed(problem);
        }
        (changes, diagnostic)
    }
}

fn ip_lines(servers: &ServerSet) -> String {
    files::ips(servers.addresses()).iter().map(|ip| format!("{ip}\n")).collect()
}

/// Any discovery entry other than our own is hidden, in case we do not recognise its credential.
fn may_be_secret(line: &str) -> bool {
    let is_discovery = line.contains("provider=") || line.contains("exec=");
    is_discovery && !(drop_in::is_ours(line) && line.matches('=').count() == 1)
}
