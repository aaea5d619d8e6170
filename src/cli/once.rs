//! `rejoin once`

use std::time::{Duration, Instant};

use super::{Failure, output, pass};
use crate::daemon::{Config, DaemonError};
use crate::engine::{FileChange, Mode};
use crate::model::time::secs;

const TIMEOUT: Duration = secs(15);

pub async fn run(config: &Config, dry_run: bool) -> Result<(), Failure> {
    output::warnings(&config.warnings);
    let deadline = Instant::now() + TIMEOUT;
    let mode = if dry_run { Mode::Inspect { deadline } } else { Mode::Once { deadline } };
    let _lock =
        (!dry_run).then(|| config.state_dir.lock()).transpose().map_err(DaemonError::from)?;
    let (status, inspections) = pass::run(config, mode).await?;
    if dry_run {
        let changes: Vec<_> = inspections.into_iter().flat_map(|found| found.changes).collect();
        changes.iter().for_each(print_diff);
        if changes.is_empty() {
            output::say("No file would change.");
        }
    }
    output::status(&status);
    output::readiness(&status)
}

fn print_diff(FileChange { path, before, after }: &FileChange) {
    let path = path.display();
    output::say(format_args!("--- {path}"));
    output::say(format_args!("+++ {path}"));
    let patch = diffy::create_patch(before, after).to_string();
    // Its first two lines name the files in its own way.
    patch.lines().skip(2).for_each(output::say);
    if before == after {
        output::say("(it would be written, with no change that can be shown)");
    }
}
