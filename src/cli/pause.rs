//! `rejoin pause` and `rejoin resume`
//!
//! They work through the state folder and not through HTTP, so they need its owner's rights, and
//! no daemon.

use super::{Failure, output};
use crate::daemon::Config;

pub fn run(config: &Config, only: Option<&str>, paused: bool) -> Result<(), Failure> {
    let mut names: Vec<&str> = config.targets.iter().map(|target| target.name()).collect();
    match only {
        Some(name) if names.contains(&name) => names = vec![name],
        Some(name) => {
            let message =
                format!("there is no target {name:?}; the config has {}", names.join(", "));
            return Err(Failure::Usage(message));
        }
        None => {}
    }
    for name in names {
        config
            .state_dir
            .set_paused(name, paused)
            .map_err(|error| Failure::Other(error.to_string()))?;
        output::say(format_args!("{name}: {}", if paused { "paused" } else { "resumed" }));
    }
    Ok(())
}
