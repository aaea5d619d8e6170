//! The `[consul_agent]` section.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use toml::de::DeValue;

use super::logic::JoinAddress;
use super::{Defaults, LocalAgent};
use crate::agents::kind::{Agent, ConfigContext};
use crate::agents::restart::RestartSettings;
use crate::config::{ConfigError, Section, Sources, credentials, values};
use crate::consul::ConsulSettings;
use crate::consul::config::TOKEN;
use crate::engine::config::destination;
use crate::model::time::secs;
use crate::model::{Selector, Syntax};
use crate::system::command::Command;
use crate::system::files::Destination;
use crate::system::http::{ClientSettings, TokenSource, is_on_this_host};

pub const KEYS: &[&str] = &[
    "file",
    "agent_config",
    "fallback",
    "token_file",
    "dead_after",
    "close_dead_connections",
    "restart",
    "restart_min_interval",
];

#[derive(Clone, Debug, PartialEq)]
pub struct ConsulAgentSettings {
    /// `[consul]`, with the gaps filled from the agents' own config.
    pub consul: ConsulSettings,
    pub sources: Sources,
    pub defaults: Defaults,
    /// The same address and TLS settings, with the recovery token if there is one.
    pub api: ClientSettings,
    pub file: Destination,
    pub syntax: Syntax,
    pub fallback: Vec<JoinAddress>,
    /// The `exec=` entries of `fallback`. Consul has no such entry, so rejoin runs them itself.
    pub commands: Vec<Command>,
    /// How long the agent's own servers are gone before it joins an unknown cluster.
    pub dead_after: Duration,
    pub close_dead_connections: bool,
    pub restart: RestartSettings,
}

pub fn drop_in(section: &Section) -> Result<PathBuf, ConfigError> {
    Ok(section.path("file")?.unwrap_or("/etc/consul.d/00-rejoin.hcl".into()))
}

enum FallbackEntry {
    Address(JoinAddress),
    Exec(Command),
}

pub fn read(
    section: &Section,
    context: &mut ConfigContext,
) -> Result<(Arc<dyn Agent>, Selector), ConfigError> {
    if section.has("datacenters") {
        return Err(section.error(
            "datacenters",
            "a Consul agent can join only its own datacenter; remove this key",
        ));
    }
    let path = drop_in(section)?;
    let syntax = Syntax::of(&path).ok_or_else(|| {
        section.error("file", "Consul loads only names that end in .hcl or .json")
    })?;
    let (mut fallback, mut commands) = (Vec::new(), Vec::new());
    let entries = section.get("fallback", values::list(|value| fallback_entry(value, section)))?;
    for entry in entries.unwrap_or_default() {
        match entry {
            FallbackEntry::Address(address) => fallback.push(address),
            FallbackEntry::Exec(command) => commands.push(command),
        }
    }
    let LocalAgent { consul, sources, defaults, .. } = context.consul_agent.clone();
    let settings = ConsulAgentSettings {
        consul,
        sources,
        defaults,
        api: api(section, context)?,
        file: destination(section, path, false)?,
        syntax,
        fallback,
        commands,
        dead_after: section
            .get("dead_after", values::span_of_at_least(secs(1)))?
            .unwrap_or(secs(5 * 60)),
        close_dead_connections: section
            .get("close_dead_connections", values::flag)?
            .unwrap_or(true),
        restart: RestartSettings::read(section)?,
    };
    Ok((Arc::new(settings), Selector::new("consul")))
}

fn api(section: &Section, context: &ConfigContext) -> Result<ClientSettings, ConfigError> {
    let LocalAgent { consul: ConsulSettings { http: shared, .. }, defaults, .. } =
        context.consul_agent;
    // A name is checked when we connect.
    let ip = shared.location.endpoint().and_then(|endpoint| endpoint.host.ip());
    if let Some(ip) = ip.filter(|ip| !is_on_this_host(*ip)) {
        let why = format!(
            "this section needs the Consul agent on this host, but Consul's address is {ip}"
        );
        return Err(context.root.error("consul_agent", why));
    }
    let credential =
        || credentials::credential_file(section, context.environment, "consul-agent-token");
    let own = section.path("token_file")?.or_else(credential);
    let agents = || TOKEN.parse(defaults.recovery_token().as_ref()?.value.expose()).ok();
    let token = own.map(TokenSource::File).or_else(|| agents().map(TokenSource::Fixed));
    let token = token.map(|source| (TOKEN, source)).or(shared.token.clone());
    Ok(ClientSettings { token, local_only: true, ..shared.clone() })
}

/// An error never repeats the entry, which may hold cloud credentials.
fn fallback_entry(value: &DeValue, section: &Section) -> Result<FallbackEntry, String> {
    let entry = values::text(value)?;
    if let Some(line) = entry.strip_prefix("exec=") {
        let mut words = line.split_whitespace();
        let program = words.next().ok_or("exec= needs a program")?;
        let program =
            if program.contains('/') { section.folder().join(program) } else { program.into() };
        Ok(FallbackEntry::Exec(Command { program, arguments: words.map(str::to_owned).collect() }))
    } else if entry.contains("provider=") {
        Err("provider= is not supported here; put the entry in Consul's own retry_join, \
             and set restart in this section"
            .into())
    } else {
        let advice = "expected HOST, HOST:PORT, or an entry that starts with exec=";
        entry.parse().map(FallbackEntry::Address).map_err(|_| advice.into())
    }
}
