//! `rejoin pause` and `rejoin resume`
//!
//! They work through the state folder and not through HTTP, so they need its owner's rights, and
//! no daemon.

use std::time::{Duration, Instant};

use super::{Failure, output};
use crate::config::ConfigError;
use crate::daemon::{Config, Flags};
use crate::engine::RESTART_TIMEOUT;
use crate::model::time::{millis, secs};
use crate::system::files::{PauseFiles, StateDir, WriteError};

/// Outlasts a restart of Nomad, which is the longest change that has no time-out in the config.
const MAX_WAIT: Duration = RESTART_TIMEOUT.saturating_add(secs(20));
const POLL: Duration = millis(20);

/// Returns when no change is under way, and none can start.
pub async fn pause(flags: &Flags, only: Option<&str>) -> Result<(), Failure> {
    let targets = chosen(flags, only).await?;
    targets.iter().try_for_each(|(_, files)| files.pause()).map_err(failed)?;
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
        output::say(format_args!("{name}: paused"));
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
    let (folder, mut names) = all_targets(flags).await?;
    if let Some(name) = only {
        if !names.iter().any(|other| other == name) {
            return Err(Failure::Usage(format!(
                "there is no target {name:?}; the config has {}",
                names.join(", ")
            )));
        }
        names = vec![name.to_owned()];
    }
    Ok(names
        .into_iter()
        .map(|name| {
            let files = PauseFiles::new(&folder, &name);
            (name, files)
        })
        .collect())
}

/// A daemon goes on with its old config when the file is broken, and must still be pausable.
async fn all_targets(flags: &Flags) -> Result<(StateDir, Vec<String>), ConfigError> {
    let error = match Config::load(flags).await.and_then(Config::with_targets) {
        Ok(config) => {
            let names = config.targets.iter().map(|target| target.name().to_owned()).collect();
            return Ok((config.state_dir, names));
        }
        Err(error) => error,
    };
    let Ok(folder) = Config::load_state_dir(flags).await else { return Err(error) };
    let names = PauseFiles::known_targets(&folder);
    if names.is_empty() {
        return Err(error);
    }
    output::complain(format_args!(
        "warning: using the targets that the daemon last ran, because of {error}"
    ));
    Ok((folder, names))
}
