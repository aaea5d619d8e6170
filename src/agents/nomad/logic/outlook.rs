//! Finds what would make a later rescue fail, while the client is still fine.

use std::time::Duration;

use super::Action;
use super::client::ClientMonitor;
use super::other_files::OtherFiles;
use crate::engine::Job;
use crate::model::time::{Clock, secs};
use crate::model::{Warning, WarningReason};

const PERIOD: Duration = secs(10);

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub other_files: OtherFiles,
    /// The `restart` program, if it cannot be found.
    pub missing_restart: Option<String>,
}

#[derive(Debug, Default)]
pub struct Outlook {
    job: Job,
    host: HostFacts,
}

impl Outlook {
    pub fn plan(&mut self, clock: &mut Clock) -> Option<Action> {
        self.job.is_due(clock).then(|| {
            self.job.start(clock);
            Action::CheckHost
        })
    }

    pub fn host_checked(&mut self, host: HostFacts, clock: &mut Clock) {
        self.job.finish(clock.about(PERIOD), clock);
        self.host = host;
    }

    pub fn is_checking(&self) -> bool {
        self.job.is_running()
    }

    pub fn other_files(&self) -> &OtherFiles {
        &self.host.other_files
    }

    pub fn warnings(&self, client: &ClientMonitor) -> Vec<Warning> {
        let mut warnings = self.host.other_files.warnings(client.info().map(|info| &info.join));
        warnings.extend(self.host.missing_restart.iter().map(|program| {
            Warning::new(
                WarningReason::CannotRestart,
                format!("the restart program {program} is missing"),
            )
        }));
        warnings
    }
}
