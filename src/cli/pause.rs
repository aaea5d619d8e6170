//! `rejoin pause` and `rejoin resume`
//!
//! They work through the state folder and not through HTTP, so they need its owner's rights, and
//! no daemon.

use std::time::{Duration, Instant, SystemTime};

use super::{Failure, output, targets};
use crate::daemon::Flags;
use crate::engine::RESTART_TIMEOUT;
use crate::model::time::{millis, secs};
use crate::model::{Maintenance, MaintenanceKind};
use crate::system::files::{PauseFiles, WriteError};

/// Outlasts a restart of Nomad, which is the longest change that has no time-out in the config.
const MAX_WAIT: Duration = RESTART_TIMEOUT.saturating_add(secs(20));
const POLL: Duration = millis(20);

/// Returns when no change is under way, and none can start.
pub async fn pause(
    flags: &Flags,
    only: Option<&str>,
    reason: &str,
    span: Option<Duration>,
) -> Result<(), Failure> {
    let until = span.map(|span| (SystemTime::now() + span).into());
    let pause = Maintenance { until, ..MaintenanceKind::Paused.because(reason) };
    let targets = chosen(flags, only).await?;
    targets.iter().try_for_each(|(_, files)| files.pause(pause.clone())).map_err(failed)?;
    let started = Instant::now();
    for (name, files) in targets {
        let mut has_said = false;
        while files.is_change_under_way() {
            if started.elapsed() > MAX_WAIT {
                return Err(Failure::Other(format!(
                    "{name} is paused, but an earlier change is still running; see `rejoin status`"
                )));
            }
            if started.elapsed() > secs(1) && !has_said {
                output::complain(format_args!("{name}: waiting for a running change to finish"));
                has_said = true;
            }
            tokio::time::sleep(POLL).await;
        }
        output::say(format_args!("{name}: {pause}"));
    }
    Ok(())
}

pub async fn resume(flags: &Flags, only: Option<&str>) -> Result<(), Failure> {
    for (name, files) in chosen(flags, only).await? {
        files.resume().map_err(failed)?;
        output::say(format_args!("{name}: resumed"));
    }
    Ok(())
}

fn failed(error: WriteError) -> Failure {
    Failure::Other(error.to_string())
}

async fn chosen(flags: &Flags, only: Option<&str>) -> Result<Vec<(String, PauseFiles)>, Failure> {
    let (folder, names) = targets::chosen(flags, only).await?;
    Ok(Vec::from_iter(names.iter().map(|name| (name.clone(), PauseFiles::new(&folder, name)))))
}
