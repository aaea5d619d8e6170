//! The `[nomad]` section.

use std::net::{IpAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use toml::de::DeValue;

use super::logic::drop_in::Syntax;
use crate::agents::kind::{Agent, ConfigContext};
use crate::config::{ConfigError, Environment, Section, credentials, values};
use crate::engine::config::destination;
use crate::model::time::{millis, secs};
use crate::model::{Endpoint, Host, Selector};
use crate::system::command::Command;
use crate::system::files::{Destination, StateDir};
use crate::system::http::{ClientSettings, Location, TokenKind, is_on_this_host};
use crate::system::tls::TlsSettings;

pub const KEYS: &[&str] = &["file", "address", "fallback", "restart", "restart_min_interval"];

const TOKEN: TokenKind = TokenKind { header: "x-nomad-token", variable: "NOMAD_TOKEN" };

#[derive(Clone, Debug, PartialEq)]
pub struct NomadSettings {
    pub api: ClientSettings,
    pub file: Destination,
    pub syntax: Syntax,
    /// Further `retry_join` entries. They may hold cloud credentials.
    pub fallback: Vec<String>,
    pub restart: Option<Command>,
    pub restart_min_interval: Duration,
    pub agent: AgentFacts,
}

/// What Nomad's own config says, beyond how to reach it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentFacts {
    pub region: Option<String>,
    /// Where the client keeps its ID and `intro_token.jwt`.
    pub client_state_dir: Option<PathBuf>,
    /// The file that it logs to, and not the folder that `log_file` may name.
    pub log_file: Option<PathBuf>,
}

pub fn read(
    section: &Section,
    context: &mut ConfigContext,
) -> Result<(Arc<dyn Agent>, Selector), ConfigError> {
    check_state_dir(context.state_dir).map_err(|why| context.root.error("state_dir", why))?;
    let path = section.path("file")?.unwrap_or("/etc/nomad.d/00-rejoin.hcl".into());
    let syntax = Syntax::of(&path)
        .ok_or_else(|| section.error("file", "Nomad loads only names that end in .hcl or .json"))?;
    let settings = NomadSettings {
        api: api(section, context.environment, context.warnings)?,
        file: destination(section, path, false)?,
        syntax,
        fallback: section.get("fallback", values::list(fallback_entry))?.unwrap_or_default(),
        restart: section.get("restart", values::command(section.folder()))?,
        restart_min_interval: section
            .get("restart_min_interval", values::disruption_interval)?
            .unwrap_or(secs(30 * 60)),
        agent: AgentFacts::default(),
    };
    if settings.file.attributes.mode.is_none()
        && settings.fallback.iter().any(|entry| has_credentials(entry))
    {
        // Closing the file ourselves could keep a Nomad that is not root from starting.
        let advice = "set mode and owner, or every user may be able to read it in the drop-in";
        context.warnings.push(format!("a [nomad] fallback entry seems to hold a secret; {advice}"));
    }
    let defaults = Selector { tags: vec!["rpc".into()], ..Selector::new("nomad") };
    Ok((Arc::new(settings), defaults))
}

fn api(
    section: &Section,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<ClientSettings, ConfigError> {
    let skip_verify = environment.flag("NOMAD_SKIP_VERIFY", false, warnings) == Some(true);
    let tls = credentials::tls(section, environment, "NOMAD", skip_verify)?;
    // Nomad's CLI takes the scheme from NOMAD_ADDR, which we ignore.
    let wants_tls = tls != TlsSettings::default();
    let address = section.get("address", values::text)?;
    let location = Location::parse(address.as_deref().unwrap_or("127.0.0.1"), 4646, wants_tls)
        .and_then(on_this_host)
        .map_err(|why| section.error("address", why))?;
    credentials::warn_of_weak_tls(section, &location, &tls, warnings);
    let token = credentials::token(section, environment, None, TOKEN, "nomad-token")?;
    Ok(ClientSettings { location, tls, token, basic_auth: None, local_only: true })
}

/// Another host's heartbeat would prove nothing about this one, and a push would change it.
fn on_this_host(location: Location) -> Result<Location, String> {
    let endpoint = location.endpoint().ok_or("Nomad's API is not on a unix socket")?;
    // A name that does not resolve in time is checked when we connect.
    let found = endpoint.host.ip().map_or_else(|| resolve_briefly(endpoint), |ip| vec![ip]);
    if !found.is_empty() && !found.iter().any(|ip| is_on_this_host(*ip)) {
        let host = &endpoint.host;
        return Err(format!("{host} is not on any interface of this host; name the local client"));
    }
    Ok(location)
}

fn resolve_briefly(endpoint: &Endpoint) -> Vec<IpAddr> {
    let (name, (sender, receiver)) = (endpoint.to_string(), mpsc::channel());
    let resolve = move || {
        sender.send(name.to_socket_addrs().into_iter().flatten().map(|one| one.ip()).collect())
    };
    let started = thread::Builder::new().spawn(resolve).ok();
    started.and_then(|_| receiver.recv_timeout(millis(500)).ok()).unwrap_or_default()
}

fn fallback_entry(value: &DeValue) -> Result<String, String> {
    let entry = values::text(value)?;
    let is_discovery = entry.starts_with("provider=") || entry.starts_with("exec=");
    if entry.contains("${") {
        Err("Nomad cannot read ${ in an entry".into())
    } else if is_discovery || entry.parse::<Endpoint>().is_ok() || entry.parse::<Host>().is_ok() {
        Ok(entry)
    } else {
        Err("expected HOST, HOST:PORT, or an entry that starts with provider= or exec=".into())
    }
}

fn has_credentials(entry: &str) -> bool {
    let mut keys = entry.split_whitespace().filter_map(|pair| Some(pair.split_once('=')?.0));
    keys.any(|key| ["secret", "token", "password", "api_key"].iter().any(|word| key.contains(word)))
}

/// The folder's name goes into an `exec=` entry, which Nomad splits at spaces.
fn check_state_dir(folder: &StateDir) -> Result<(), &'static str> {
    let plain = |c: char| c.is_alphanumeric() || "/._-+@:,".contains(c);
    match folder.path().to_str() {
        Some(path) if path.chars().all(plain) => Ok(()),
        _ => Err("Nomad cannot read a file from a path with spaces, quotes or other symbols"),
    }
}
