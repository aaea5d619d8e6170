//! The config file, the environment and the flags, checked and merged.

mod targets;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use crate::agents::{ConfigContext, KINDS, Kind, Target};
use crate::config::{ConfigError, Document, Environment, Origin, Section, values};
use crate::consul;
use crate::consul::ConsulSettings;
use crate::system::files::StateDir;

const KEYS: &[&str] = &["listen", "state_dir", "consul"];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub state_dir: StateDir,
    pub consul: ConsulSettings,
    pub targets: Vec<Target>,
    /// Settings that work, but perhaps not as meant.
    pub warnings: Vec<String>,
    pub origin: Origin,
}

/// What the command line says. It beats the file.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub state_dir: Option<PathBuf>,
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self, ConfigError> {
        let origin = Origin::find(flags.config.as_deref());
        Self::parse(&origin.read()?, &origin, flags, &Environment::of_process())
    }

    /// Reads only `listen`, so that the daemon can be asked while the rest of its file is wrong.
    pub fn load_listen(flags: &Flags) -> Result<SocketAddr, ConfigError> {
        let origin = Origin::find(flags.config.as_deref());
        let text = origin.read()?;
        flags.listen.map_or_else(|| listen(&Document::parse(&text, &origin)?.root()), Ok)
    }

    pub fn parse(
        text: &str,
        origin: &Origin,
        flags: &Flags,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let document = Document::parse(text, origin)?;
        let root = document.root();
        let kinds: Vec<&str> = KINDS.iter().map(|kind| kind.name).collect();
        root.allow(&[KEYS, &kinds])?;
        let state_dir = root.path("state_dir")?;
        let from_flag = flags.state_dir.as_deref().and_then(|path| std::path::absolute(path).ok());
        let state_dir = StateDir::new(from_flag.or(state_dir).unwrap_or("/var/lib/rejoin".into()));
        let mut warnings = Vec::new();
        let consul = consul::config::read(&root.section("consul")?, environment, &mut warnings)?;
        let mut context = ConfigContext {
            root: &root,
            environment,
            consul: &consul,
            state_dir: &state_dir,
            warnings: &mut warnings,
        };
        let targets = targets::read_all(&mut context)?;
        Ok(Self {
            listen: flags.listen.unwrap_or(listen(&root)?),
            state_dir,
            consul,
            targets,
            warnings,
            origin: origin.clone(),
        })
    }

    /// For the commands that have nothing to do without a target.
    pub fn with_targets(self) -> Result<Self, ConfigError> {
        if self.targets.is_empty() {
            let sections: Vec<String> = KINDS.iter().map(Kind::heading).collect();
            let message = format!("it has no target; add one of {}", sections.join(", "));
            return Err(ConfigError::new(self.origin, message));
        }
        Ok(self)
    }
}

fn listen(root: &Section) -> Result<SocketAddr, ConfigError> {
    Ok(root.get("listen", values::listen)?.unwrap_or((Ipv4Addr::LOCALHOST, 4649).into()))
}
