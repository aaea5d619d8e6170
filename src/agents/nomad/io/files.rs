//! Writes the drop-in and the IP file.

use crate::agents::drop_in::{DropInFile, change_to};
use crate::agents::nomad::config::{NomadSettings, has_credential};
use crate::agents::nomad::logic::WantedDropIn;
use crate::agents::nomad::logic::files::drop_in::{self, DropIn};
use crate::agents::nomad::logic::files::ips;
use crate::agents::target::Context;
use crate::engine::{Diagnostic, FileChange, Finding};
use crate::model::{Problem, Reason, ServerSet, Syntax};
use crate::system::files::{ManagedFile, StateDir};

/// Every method may block.
pub struct JoinFiles {
    syntax: Syntax,
    fallback: Vec<String>,
    state_dir: StateDir,
    drop_in: DropInFile,
    ip_file: ManagedFile,
}

impl JoinFiles {
    pub fn new(settings: &NomadSettings, context: &Context) -> Self {
        Self {
            syntax: settings.syntax,
            fallback: settings.fallback.clone(),
            state_dir: context.state_dir.clone(),
            drop_in: DropInFile::new(&settings.file, context),
            ip_file: ManagedFile::private(context.state_dir.file("nomad.ips"), 0o644),
        }
    }

    pub fn written_servers(&self) -> ServerSet {
        drop_in::servers_in(&self.drop_in.file.text())
    }

    /// An entry with a credential is left out of a file that every user can read, and the problem
    /// says so. We cannot close the file ourselves, because a Nomad that cannot read it exits.
    fn render(&self, wanted: &WantedDropIn) -> (String, Option<Problem>) {
        let (left_out, fallback): (Vec<_>, Vec<_>) = (self.fallback.iter().cloned())
            .partition(|entry| has_credential(entry) && self.drop_in.file.would_be_public());
        let drop_in = DropIn {
            syntax: self.syntax,
            servers: &wanted.servers,
            allows_fast_retry: wanted.allows_fast_retry,
            ip_file: self.ip_file.path(),
            fallback: &fallback,
            other_files: &wanted.other_files,
        };
        (drop_in.render(), (!left_out.is_empty()).then(|| self.credential_left_out()))
    }

    fn credential_left_out(&self) -> Problem {
        let message = format!(
            "a fallback entry with a credential is left out of {}, because its mode lets every \
             user read it",
            self.drop_in.file.path().display()
        );
        Problem::new(Reason::WriteFailed, message).hint(
            "In [nomad], set mode = \"0600\", and set owner to the user that runs Nomad. If the \
             file has held the credential before, rotate it.",
        )
    }

    pub fn write_drop_in(&self, wanted: &WantedDropIn) -> Result<(), Problem> {
        let (text, left_out) = self.render(wanted);
        self.drop_in.write(&text).and(left_out.map_or(Ok(()), Err))
    }

    pub fn write_ip_file(&self, servers: &ServerSet) -> Result<(), Problem> {
        self.state_dir.create()?;
        Ok(self.ip_file.ensure(ip_lines(servers).as_bytes()).map(drop)?)
    }

    pub fn inspect(
        &self,
        wanted: &WantedDropIn,
        offered: &ServerSet,
        observe_only: bool,
    ) -> (Vec<FileChange>, Diagnostic) {
        if wanted.other_files.needs_no_drop_in {
            let finding =
                Finding::Ok("no file is written, because this host is only a server".into());
            return (Vec::new(), Diagnostic::new("file", &[], finding));
        }
        let (text, left_out) = self.render(wanted);
        let (change, mut diagnostic) = self.drop_in.inspect(Some(&text));
        if let Some(problem) = left_out.filter(|_| !observe_only) {
            diagnostic.finding = Finding::Failed(problem);
        }
        (
            change.into_iter().chain(change_to(&self.ip_file, &ip_lines(offered))).collect(),
            diagnostic,
        )
    }
}

fn ip_lines(servers: &ServerSet) -> String {
    ips(servers.addresses()).iter().map(|ip| format!("{ip}\n")).collect()
}
