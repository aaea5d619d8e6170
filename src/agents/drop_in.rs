//! Writes the file that rejoin adds to an agent's config folder.

use super::Context;
use crate::engine::{Diagnostic, FileChange};
use crate::model::Problem;
use crate::system::files::{Backup, Destination, ManagedFile};
use crate::telemetry::Metrics;

/// Every method may block.
pub struct DropInFile {
    pub file: ManagedFile,
    backup: Backup,
    metrics: Metrics,
    observe_only: bool,
}

impl DropInFile {
    pub fn new(destination: &Destination, context: &Context) -> Self {
        Self {
            file: context.managed_file(destination),
            backup: Backup::new(&context.state_dir, &context.target.name),
            metrics: context.carryover.metrics.clone(),
            observe_only: context.target.observe_only,
        }
    }

    pub fn write(&self, text: &str) -> Result<(), Problem> {
        let kept = self.backup.keep(&self.file, text.as_bytes());
        let wrote = kept.and_then(|()| Ok(self.file.ensure(text.as_bytes())?));
        self.metrics.write(self.file.path(), wrote.as_ref().copied().ok());
        wrote.map(drop)
    }

    /// What a write would change, and whether one could succeed. With no `text`, the file is to stay
    /// as it is.
    pub fn inspect(&self, text: Option<&str>) -> (Option<FileChange>, Diagnostic) {
        let change = text.and_then(|text| change_to(&self.file, text));
        let diagnostic = Diagnostic::file(&self.file, change.is_none(), self.observe_only);
        (change, diagnostic)
    }
}

pub fn change_to(file: &ManagedFile, text: &str) -> Option<FileChange> {
    let is_current = file.is_current(text.as_bytes()).unwrap_or(false);
    (!is_current).then(|| FileChange::new(file, text, None, may_be_secret))
}

/// A discovery entry may hold a credential that we do not recognise. Only the one that reads our
/// own IP file is known to have none.
fn may_be_secret(line: &str) -> bool {
    let is_our_own = line.contains("\"exec=/bin/cat ") && line.contains("/nomad.ips\"");
    (line.contains("provider=") || line.contains("exec="))
        && !(is_our_own && line.matches('=').count() == 1)
}
