//! Runs every target through one pass, with the daemon's own code.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::config::Config;
use crate::consul::Consul;
use crate::daemon::DaemonError;
use crate::observe::board::Board;
use crate::observe::metrics::Meters;
use crate::observe::status::Status;
use crate::target::{self, Context, Inspection, Mode, Outcome};

/// Returns an inspection for each target, in the order of the status.
pub async fn run(config: &Config, mode: Mode) -> Result<(Status, Vec<Inspection>), DaemonError> {
    let consul = Arc::new(Consul::new(config.consul.clone()));
    let board = Board::default();
    board.set_targets(&config.targets);
    let mut passes = Vec::new();
    for target in &config.targets {
        let context = Context {
            mode,
            consul: consul.clone(),
            state_dir: config.state_dir.clone(),
            board: board.clone(),
            meters: Meters::new(&target.name)?,
        };
        passes.push(target::run(target.clone(), context));
    }
    let inspections = join_all(passes).await;
    let mut status = board.status();
    for (target, inspection) in status.targets.iter_mut().zip(&inspections) {
        for link in &inspection.links {
            if let Outcome::Failed(problem) = &link.finding {
                target.add(problem.clone());
            }
        }
    }
    Ok((status, inspections))
}
