//! `rejoin once`

use std::time::{Duration, Instant};

use super::{Failure, dry_run, output, pass};
use crate::daemon::{Config, DaemonError};
use crate::engine::Mode;
use crate::model::time::secs;

const TIMEOUT: Duration = secs(15);

pub async fn run(config: &Config, is_dry_run: bool) -> Result<(), Failure> {
    output::warnings(&config.warnings);
    let deadline = Instant::now() + TIMEOUT;
    if is_dry_run {
        let (status, inspections) = pass::run(config, Mode::Inspect { deadline }).await?;
        return dry_run::report(&status, &inspections);
    }
    let _lock = config.state_dir.lock().map_err(DaemonError::from)?;
    let (status, _) = pass::run(config, Mode::Once { deadline }).await?;
    output::status(&status);
    output::readiness(&status)
}
