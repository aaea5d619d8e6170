//! Runs every target through one pass, with the daemon's own code.

use futures_util::future::join_all;

use crate::agents::{Carryover, Shared};
use crate::daemon::{Config, DaemonError};
use crate::engine::{Finding, Inspection, Mode};
use crate::model::Status;
use crate::telemetry::StatusStore;

/// Returns an inspection for each target, in the order of the status.
pub async fn run(config: &Config, mode: Mode) -> Result<(Status, Vec<Inspection>), DaemonError> {
    let statuses = StatusStore::default();
    statuses.set_targets(config.targets.iter().map(|target| &target.settings));
    let shared = Shared {
        mode,
        consuls: Default::default(),
        state_dir: config.state_dir.clone(),
        statuses: statuses.clone(),
        nomad_config: Default::default(),
    };
    let (_keep_running, stop) = tokio::sync::watch::channel(());
    let mut passes = Vec::new();
    for target in &config.targets {
        passes.push(target.run(&shared, Carryover::new(target.name())?, stop.clone()));
    }
    let inspections = join_all(passes).await;
    let mut status = statuses.status();
    for (target, inspection) in status.targets.iter_mut().zip(&inspections) {
        // One pass cannot tell how long a state has lasted.
        target.since = None;
        for diagnostic in &inspection.diagnostics {
            if let Finding::Failed(problem) = &diagnostic.finding {
                target.add(problem.clone());
            }
        }
    }
    Ok((status, inspections))
}
