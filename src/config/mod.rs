//! The config file, the environment and the flags, checked and merged.

mod consul;
mod credentials;
mod environment;
mod nomad;
mod origin;
mod section;
mod swarm;
mod target;
mod template;
mod values;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

pub use environment::Environment;
pub use origin::{DEFAULT_PATH, Origin};
pub use section::ConfigError;
use section::{Document, Section};
pub use values::{duration, listen_address};

use crate::disk::{Destination, StateDir};
use crate::target::Target;

const LARGEST: u64 = 1 << 20;
const KEYS: &[&str] = &["listen", "state_dir", "consul", "nomad", "swarm", "template"];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub state_dir: StateDir,
    pub consul: crate::consul::Settings,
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
        root.allow(&[KEYS])?;
        let state_dir = root.path("state_dir")?;
        let from_flag = flags.state_dir.as_deref().and_then(|path| std::path::absolute(path).ok());
        let state_dir = StateDir::new(from_flag.or(state_dir).unwrap_or("/var/lib/rejoin".into()));
        let mut warnings = Vec::new();
        let consul = consul::read(&root.section("consul")?, environment, &mut warnings)?;
        let mut targets = Vec::new();
        if root.has("nomad") {
            nomad::check_state_dir(&state_dir).map_err(|why| root.error("state_dir", why))?;
            targets.push(nomad::read(&root.section("nomad")?, environment, &mut warnings)?);
        }
        if root.has("swarm") {
            targets.push(swarm::read(&root.section("swarm")?, &consul, &mut warnings)?);
        }
        let templates = root.section("template")?;
        for name in templates.keys() {
            let target = template::read(&templates, name, environment)?;
            let file_of = |target: &Target| target.kind.file().map(Destination::real_path);
            if let Some(other) = targets.iter().find(|other| file_of(other) == file_of(&target)) {
                return Err(templates
                    .section(name)?
                    .error("file", format!("the target {} writes this file too", other.name)));
            }
            targets.push(target);
        }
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
            return Err(ConfigError::new(
                self.origin,
                "it has no target; add [nomad], [swarm] or [template.NAME]",
            ));
        }
        Ok(self)
    }
}

fn listen(root: &Section) -> Result<SocketAddr, ConfigError> {
    Ok(root.get("listen", values::listen)?.unwrap_or((Ipv4Addr::LOCALHOST, 4649).into()))
}

#[cfg(test)]
mod tests;
