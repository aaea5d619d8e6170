//! The `[nomad]` section.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::DeValue;

use super::Defaults;
use super::logic::{Acls, ClientProfile, RPC_PORT};
use crate::agents::kind::{Agent, ConfigContext};
use crate::agents::own_address;
use crate::agents::restart::RestartSettings;
use crate::config::{
    ConfigError, Inherited, Section, Sources, Tracer, credentials, file_of, value_of, values,
};
use crate::consul::ConsulSettings;
use crate::engine::Mode;
use crate::engine::config::destination;
use crate::model::{Endpoint, Selector, Syntax};
use crate::system::files::{Destination, StateDir};
use crate::system::http::{ClientSettings, Location, TokenKind};
use crate::system::tls::TlsSettings;

pub const KEYS: &[&str] = &[
    "file",
    "agent_config",
    "address",
    "fallback",
    "close_dead_connections",
    "restart",
    "restart_min_interval",
];

const TOKEN: TokenKind = TokenKind { header: "x-nomad-token", variable: "NOMAD_TOKEN" };

#[derive(Clone, Debug, PartialEq)]
pub struct NomadSettings {
    pub api: ClientSettings,
    pub file: Destination,
    pub syntax: Syntax,
    /// Further `retry_join` entries. They may hold cloud credentials.
    pub fallback: Vec<String>,
    pub close_dead_connections: bool,
    pub restart: RestartSettings,
    pub agent: AgentFacts,
    pub defaults: Defaults,
    pub sources: Sources,
    pub consul: ConsulSettings,
    pub consul_sources: Sources,
}

impl NomadSettings {
    /// The entries of `fallback` that are names or addresses. The others are for Nomad alone.
    pub fn fallback_servers(&self) -> Vec<Endpoint> {
        self.fallback.iter().filter_map(|entry| fallback_server(entry)).collect()
    }

    /// A token suggests that a flag turns ACLs on. A single pass, which may be run again and again,
    /// takes no chance on that.
    pub fn acls(&self, mode: Mode) -> Acls {
        match self.agent.acls {
            Acls::On => Acls::On,
            as_configured if self.api.token.is_none() => as_configured,
            _ if mode == Mode::Daemon => Acls::Unknown,
            _ => Acls::On,
        }
    }
}

/// What Nomad's own config says, beyond how to reach it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentFacts {
    pub client: ClientProfile,
    pub acls: Acls,
    /// Where the client keeps its ID and `intro_token.jwt`.
    pub client_state_dir: Option<PathBuf>,
    /// The file that it logs to, and not the folder that `log_file` may name.
    pub log_file: Option<PathBuf>,
}

/// Reads the files that `agent_config` names, or none if the config has no `[nomad]`.
pub fn read_defaults(root: &Section) -> Result<Defaults, ConfigError> {
    let section = root.section("nomad")?;
    let drop_in = drop_in(&section)?;
    let named = section.get("agent_config", values::list(values::path(section.folder())))?;
    let folder = drop_in.parent().filter(|_| root.has("nomad")).map(Path::to_owned);
    Ok(Defaults::read(named.unwrap_or(folder.into_iter().collect()), drop_in))
}

fn drop_in(section: &Section) -> Result<PathBuf, ConfigError> {
    Ok(section.path("file")?.unwrap_or("/etc/nomad.d/00-rejoin.hcl".into()))
}

pub fn read(
    section: &Section,
    context: &mut ConfigContext,
) -> Result<(Arc<dyn Agent>, Selector), ConfigError> {
    check_state_dir(context.state_dir).map_err(|why| context.root.error("state_dir", why))?;
    let path = drop_in(section)?;
    let syntax = Syntax::of(&path)
        .ok_or_else(|| section.error("file", "Nomad loads only names that end in .hcl or .json"))?;
    let defaults = context.nomad_defaults;
    context.warnings.extend(defaults.warnings());
    let mut tracer = Tracer::new(section, context.environment);
    let api = api(section, context, &mut tracer)?;
    let own = defaults.config();
    let named = own.consul.server_service_name.clone().filter(|it| !it.value.contains('/'));
    let service = section.get("service", values::name)?.or(value_of(&named));
    let service = service.unwrap_or("nomad".into());
    tracer.note("service", format_args!("{service:?}"), &[], file_of(&named));
    if let Some(region) = &own.region {
        tracer.note("region", format_args!("{:?}", region.value), &[], Some(&region.file));
    }
    let settings = NomadSettings {
        api,
        file: destination(section, path, false)?,
        syntax,
        fallback: section.get("fallback", values::list(fallback_entry))?.unwrap_or_default(),
        close_dead_connections: section
            .get("close_dead_connections", values::flag)?
            .unwrap_or(true),
        restart: RestartSettings::read(section)?,
        agent: AgentFacts {
            client: ClientProfile {
                region: value_of(&own.region),
                uses_rpc_tls: (own.tls.http || own.tls.rpc).then_some(own.tls.rpc),
                verifies_server_name: own.tls.rpc.then_some(own.tls.verify_server_hostname),
                ..ClientProfile::default()
            },
            acls: if own.has_acls {
                Acls::On
            } else if own.is_client && defaults.warnings().next().is_none() {
                Acls::Off
            } else {
                Acls::Unknown
            },
            client_state_dir: own.client_state_dir(),
            log_file: own.log_path().map(|path| Path::new("/").join(path)),
        },
        defaults: defaults.clone(),
        sources: tracer.sources,
        consul: context.nomad_consul.clone(),
        consul_sources: context.nomad_consul_sources.clone(),
    };
    if settings.file.attributes.mode.is_none_or(|mode| mode & 0o004 != 0)
        && settings.fallback.iter().any(|entry| has_credential(entry))
    {
        context.warnings.push(
            "a [nomad] fallback entry with a credential is left out of the drop-in while every \
             user can read that file; set mode = \"0600\", and owner"
                .into(),
        );
    }
    Ok((Arc::new(settings), Selector { tags: vec!["rpc".into()], ..Selector::new(&service) }))
}

fn api(
    section: &Section,
    context: &mut ConfigContext,
    tracer: &mut Tracer,
) -> Result<ClientSettings, ConfigError> {
    let ConfigContext { environment, nomad_defaults: defaults, warnings, .. } = context;
    let skip_verify = environment.flag("NOMAD_SKIP_VERIFY", false, warnings) == Some(true);
    let own_tls = credentials::tls(section, environment, "NOMAD", skip_verify)?;
    // Nomad's CLI takes the scheme from NOMAD_ADDR, which we ignore.
    let wants_tls = own_tls != TlsSettings::default();
    let (port, serves_tls) = (defaults.http_port(), defaults.config().tls.http);
    let parse = |address: &str, tls| {
        Location::parse(address, port, tls).map_err(|why| section.error("address", why))
    };
    let given = section.get("address", values::text)?;
    let found = given.is_none().then(|| defaults.address()).flatten();
    let found = found.filter(|address| parse(&address.value, false).is_ok());
    let address = given.clone().or(value_of(&found)).unwrap_or("127.0.0.1".into());
    let as_written = parse(&address, wants_tls)?;
    if given.is_some() {
        on_this_host(&as_written).map_err(|why| section.error("address", why))?;
    }
    // Another port is a proxy or another agent, about which Nomad's files say nothing.
    let (location, inherited) = match as_written.endpoint() {
        Some(endpoint) if endpoint.port.get() == port => (
            parse(&address, wants_tls || serves_tls)?,
            defaults.api_tls(&as_written, as_written.uses_tls(), warnings),
        ),
        _ => (as_written, Inherited::default()),
    };
    let tls = inherited.complete(own_tls);
    credentials::warn_of_weak_tls(section, &location, &tls, warnings);
    let token = credentials::token(section, environment, None, TOKEN, "nomad-token")?;
    let api = ClientSettings { location, tls, token, basic_auth: None, local_only: true };
    tracer.note("address", &api.location, &[], file_of(&found));
    tracer.credentials(&api, "NOMAD", &inherited);
    Ok(api)
}

/// Another host's heartbeat would prove nothing about this one, and a push would change it.
fn on_this_host(location: &Location) -> Result<(), String> {
    let endpoint = location
        .endpoint()
        .ok_or("Nomad's API cannot be on a unix socket; use http:// or https://")?;
    if own_address::is_of_another_host(endpoint) {
        let host = &endpoint.host;
        return Err(format!(
            "{host} is not on any interface of this host; use the address of the local client"
        ));
    }
    Ok(())
}

fn fallback_entry(value: &DeValue) -> Result<String, String> {
    let entry = values::text(value)?;
    let is_discovery = entry.starts_with("provider=") || entry.starts_with("exec=");
    if entry.contains("${") {
        Err("an entry cannot contain ${, because Nomad cannot read it".into())
    } else if is_discovery || fallback_server(&entry).is_some() {
        Ok(entry)
    } else {
        Err("expected HOST, HOST:PORT, or an entry that starts with provider= or exec=".into())
    }
}

fn fallback_server(entry: &str) -> Option<Endpoint> {
    let on_default_port = || Some(Endpoint { host: entry.parse().ok()?, port: RPC_PORT });
    entry.parse().ok().or_else(on_default_port)
}

/// Goes by the names of a provider's settings, or by the words in a command's arguments.
pub fn has_credential(entry: &str) -> bool {
    let entry = entry.to_lowercase();
    let mentions = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    if let Some(command) = entry.strip_prefix("exec=") {
        let arguments = command.trim().split_once(' ').unwrap_or_default().1;
        return mentions(arguments, &["secret", "token", "pass", "key", "auth", "bearer", "@"]);
    }
    let mut names = entry.rsplit('=').skip(1).filter_map(|part| part.split_whitespace().last());
    names.any(|name| mentions(name, &["secret", "token", "password", "api_key"]))
        || (entry.contains("://") && entry.contains('@'))
}

/// The folder's name goes into an `exec=` entry, which Nomad splits at spaces.
fn check_state_dir(folder: &StateDir) -> Result<(), &'static str> {
    let plain = |c: char| c.is_alphanumeric() || "/._-+@:,".contains(c);
    match folder.path().to_str() {
        Some(path) if path.chars().all(plain) => Ok(()),
        _ => Err("Nomad cannot read a file from a path with spaces, quotes or other symbols"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_told_from_a_tag_or_a_path() {
        for entry in [
            "provider=aws access_key_id=a secret_access_key=b",
            "provider=digitalocean api_token = \"a\"",
            "provider=softlayer api_key=a",
            "provider=vsphere password=a",
            "provider=k8s host=https://user:a@host",
            "exec=/bin/find --key a",
            "exec=/usr/bin/env API_TOKEN=a find",
            "exec=/bin/curl https://user:a@host",
        ] {
            assert!(has_credential(entry), "{entry}");
        }
        for entry in [
            "secret.example:4647",
            "provider=aws tag_key=role tag_value=secret-servers region=a",
            "provider=gce credentials_file=/etc/secret.json",
            "exec=/opt/keystone/find prod",
        ] {
            assert!(!has_credential(entry), "{entry}");
        }
    }
}
