//! Writes the drop-in and the IP file.

use super::config_folder::ConfigFolder;
use crate::agents::nomad::config::NomadSettings;
use crate::agents::nomad::logic::drop_in::DropIn;
use crate::agents::nomad::logic::other_files::{OtherFiles, Role};
use crate::agents::nomad::logic::{SyncResult, WantedFiles, drop_in, files};
use crate::agents::target::Context;
use crate::engine::{Diagnostic, FileChange, Finding};
use crate::model::{Problem, ServerSet};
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

    fn render(&self, wanted: &WantedFiles, other_files: &OtherFiles) -> String {
        let NomadSettings { syntax, fallback, .. } = &self.settings;
        DropIn {
            syntax: *syntax,
            servers: &wanted.servers,
            may_hurry: wanted.may_hurry,
            ip_file: self.ip_file.path(),
            fallback,
            other_files,
        }
        .render()
    }

    pub fn sync(&self, wanted: &WantedFiles) -> SyncResult {
        let other_files = self.other_files();
        if self.is_unwanted(&other_files) {
            return SyncResult::default();
        }
        let text = self.render(wanted, &other_files);
        let kept = self.backup.keep(&self.drop_in, text.as_bytes());
        let drop_in = kept.and_then(|()| Ok(self.drop_in.ensure(text.as_bytes())?));
        self.metrics.write(self.drop_in.path(), drop_in.as_ref().copied().ok());
        let ips = ip_lines(&wanted.offered);
        let ip_file = self.state_dir.create().and_then(|()| self.ip_file.ensure(ips.as_bytes()));
        SyncResult {
            problems: drop_in.err().into_iter().chain(ip_file.err().map(Problem::from)).collect(),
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
        let drop_in = self.render(wanted, &other_files);
        let files = [(&self.drop_in, drop_in), (&self.ip_file, ip_lines(&wanted.offered))];
        let stale = files
            .into_iter()
            .filter(|(file, text)| !file.is_current(text.as_bytes()).unwrap_or(false));
        let changes = stale.map(|(file, text)| FileChange {
            path: file.path().to_owned(),
            before: without_credentials(&file.text()),
            after: without_credentials(&text),
        });
        let changes: Vec<FileChange> = changes.collect();
        let is_current = !changes.iter().any(|change| change.path == self.drop_in.path());

        (changes, Diagnostic::file(&self.drop_in, is_current, observe_only))
    }
}

fn ip_lines(servers: &ServerSet) -> String {
    files::ips(servers.addresses()).iter().map(|ip| format!("{ip}\n")).collect()
}

/// Discovery entries other than our own can hold credentials.
fn without_credentials(text: &str) -> String {
    let hide =
        |line: &str| match ["provider=", "exec="].iter().filter_map(|kind| line.find(kind)).min() {
            Some(start) if !drop_in::is_ours(line) || line.matches('=').count() > 1 => {
                format!("{}[redacted]\n", &line[..start])
            }
            _ => line.to_owned(),
        };
    text.split_inclusive('\n').map(hide).collect()
}
