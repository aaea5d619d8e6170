//! Finds the targets for the commands that work on the state folder.

use super::{Failure, output};
use crate::config::ConfigError;
use crate::daemon::{Config, Flags};
use crate::system::files::{PauseFiles, StateDir};

/// The state folder, and the names of all targets or of the `only` one.
pub async fn chosen(flags: &Flags, only: Option<&str>) -> Result<(StateDir, Vec<String>), Failure> {
    let (folder, names) = all_targets(flags).await?;
    match only {
        None => Ok((folder, names)),
        Some(name) if names.iter().any(|it| it == name) => Ok((folder, vec![name.to_owned()])),
        Some(name) => Err(Failure::Usage(format!(
            "there is no target {name:?}; the config has {}",
            names.join(", ")
        ))),
    }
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
