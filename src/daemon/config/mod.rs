//! The config file, the environment and the flags, checked and merged.

mod targets;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::descriptors;
use crate::agents::consul_agent::{LocalAgent, read_local_agent};
use crate::agents::{ConfigContext, KINDS, Kind, Target, nomad};
use crate::config::{
    ConfigError, DEFAULT_PATH, Document, Environment, Inherited, Origin, Section, credentials,
    values,
};
use crate::consul;
use crate::consul::ConsulSettings;
use crate::model::time::secs;
use crate::system::files::{StateDir, off_thread};

const READ_TIMEOUT: Duration = secs(8);
const KEYS: &[&str] = &["listen", "remote_details", "state_dir", "consul"];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub remote_details: bool,
    pub state_dir: StateDir,
    /// For the registration and `rejoin fleet`. It is the way that `[consul_agent]` has, or else
    /// that of `[nomad]`.
    pub consul: ConsulSettings,
    pub register: bool,
    pub nomad_defaults: nomad::Defaults,
    pub consul_agent: LocalAgent,
    /// The token files that may still arrive.
    pub awaited_tokens: Vec<PathBuf>,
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
    pub async fn load(flags: &Flags) -> Result<Self, ConfigError> {
        Ok(Self::load_with_text(flags).await?.0)
    }

    pub async fn load_with_text(flags: &Flags) -> Result<(Self, Arc<str>), ConfigError> {
        let flags = flags.clone();
        let (config, text) = read_in_time(flags.config.clone(), move |origin, text| {
            Ok((Self::parse(&text, origin, &flags, &Environment::of_process())?, text))
        })
        .await?;
        off_thread(move || {
            targets::verify_all(&Document::parse(&text, &config.origin)?.root())?;
            Ok((config, text.into()))
        })
        .await
    }

    /// Reads only `listen`, so that the daemon can be asked while the rest of its file is wrong.
    pub async fn load_listen(flags: &Flags) -> Result<SocketAddr, ConfigError> {
        let from_flag = flags.listen;
        let read = move |origin: &Origin, text: String| {
            from_flag.map_or_else(|| listen(&Document::parse(&text, origin)?.root()), Ok)
        };
        read_in_time(flags.config.clone(), read).await
    }

    /// Reads only `state_dir`, so that a target can be paused while the file is not even TOML.
    pub async fn load_state_dir(flags: &Flags) -> Result<StateDir, ConfigError> {
        let flags = flags.clone();
        if flags.state_dir.is_some() {
            return Ok(state_dir(None, &flags));
        }
        read_in_time(flags.config.clone(), move |origin, text| {
            let is_setting = |line: &&str| {
                line.trim_start_matches([' ', '\t', '"', '\'']).starts_with("state_dir")
            };
            let line = Document::parse(text.lines().find(is_setting).unwrap_or_default(), origin)?;
            Ok(state_dir(line.root().path("state_dir")?, &flags))
        })
        .await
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
        let state_dir = state_dir(root.path("state_dir")?, flags);
        let mut warnings = Vec::new();
        let nomad_defaults = nomad::read_defaults(&root)?;
        let section = root.section("consul")?;
        let (plain_consul, _) =
            consul::config::read(&section, environment, Inherited::default(), &mut warnings)?;
        let mut doubts = Vec::new();
        let inherited = nomad_defaults.consul(&mut doubts);
        if !section.has("address") && environment.get("CONSUL_HTTP_ADDR").is_none() {
            warnings.extend(doubts);
        }
        let (consul, consul_sources) =
            consul::config::read(&section, environment, inherited.clone(), &mut warnings)?;
        let so_far = (&state_dir, &plain_consul);
        let consul_agent = read_local_agent(&root, environment, inherited, so_far, &mut warnings)?;
        let mut context = ConfigContext {
            root: &root,
            environment,
            consul: &plain_consul,
            nomad_consul: &consul,
            nomad_consul_sources: &consul_sources,
            nomad_defaults: &nomad_defaults,
            consul_agent: &consul_agent,
            state_dir: &state_dir,
            warnings: &mut warnings,
        };
        let targets = targets::read_all(&mut context, origin)?;
        warnings.extend(targets::not_inherited(&targets, &consul));
        // `[consul]` was read several times.
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        let has_local_agent = root.has("consul_agent") && !consul_agent.is_absent;
        let token_files = credentials::TOKEN_FILES.map(|name| root.folder().join(name));
        Ok(Self {
            listen: flags.listen.unwrap_or(listen(&root)?),
            remote_details: root.get("remote_details", values::flag)?.unwrap_or(false),
            state_dir,
            consul: if has_local_agent { consul_agent.consul.clone() } else { consul },
            register: section.get("register", values::flag)?.unwrap_or(true),
            nomad_defaults,
            consul_agent,
            awaited_tokens: token_files
                .into_iter()
                .filter(|it| !credentials::has_token(it))
                .collect(),
            targets,
            warnings,
            origin: origin.clone(),
        })
    }

    /// For the commands that run the targets, or say whether they could run.
    pub fn with_targets(self) -> Result<Self, ConfigError> {
        if self.targets.is_empty() {
            let sections: Vec<String> = KINDS.iter().map(Kind::heading).collect();
            let message = format!("it has no target; add one of {}", sections.join(", "));
            return Err(ConfigError::new(self.origin, message));
        }
        descriptors::reserve_for(self.targets.len())
            .map_err(|why| ConfigError::new(&self.origin, why))?;
        Ok(self)
    }
}

/// Reading the config touches many paths, and any of them may be on a disk that hangs.
async fn read_in_time<T: Send + 'static>(
    named: Option<PathBuf>,
    parse: impl FnOnce(&Origin, String) -> Result<T, ConfigError> + Send + 'static,
) -> Result<T, ConfigError> {
    let place = named.clone().unwrap_or(DEFAULT_PATH.into());
    let read = off_thread(move || {
        let origin = Origin::find(named.as_deref());
        parse(&origin, origin.read()?)
    });
    let hangs =
        |_| ConfigError::new(place.display(), "timed out reading this file, or a path in it");
    tokio::time::timeout(READ_TIMEOUT, read).await.map_err(hangs)?
}

fn state_dir(from_file: Option<PathBuf>, flags: &Flags) -> StateDir {
    let from_flag = flags.state_dir.as_deref().and_then(|path| std::path::absolute(path).ok());
    StateDir::new(from_flag.or(from_file).unwrap_or("/var/lib/rejoin".into()))
}

/// Where this host reaches a daemon that listens there.
pub fn local_address(listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(any) if any.is_unspecified() => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(any) if any.is_unspecified() => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    }
}

fn listen(root: &Section) -> Result<SocketAddr, ConfigError> {
    Ok(root.get("listen", values::listen)?.unwrap_or((Ipv4Addr::LOCALHOST, 4649).into()))
}
