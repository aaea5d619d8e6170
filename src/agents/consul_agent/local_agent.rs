//! Finds the Consul agent on this host, or that there is none.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use super::logic::Memory;
use super::{Defaults, config};
use crate::agents::{KINDS, own_address};
use crate::config::{ConfigError, Environment, Inherited, Section, Sources, value_of, values};
use crate::consul::{self, ConsulSettings};
use crate::model::time::millis;
use crate::system::files::{StateDir, StateFile};
use crate::system::http::{Location, is_on_this_host};

/// How to reach the Consul agent on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalAgent {
    pub consul: ConsulSettings,
    pub(super) sources: Sources,
    pub(super) defaults: Defaults,
    /// The section is only there by default, and the host has no agent. It then makes no target.
    pub is_absent: bool,
}

impl LocalAgent {
    /// Whether to read the config again. `is_lost` says that the agent does not answer. It may block.
    pub fn may_have_changed(&self, is_lost: bool) -> Result<bool, String> {
        Ok(self.defaults.has_changed()?
            || (is_lost && self.defaults.is_guessed())
            || (self.is_absent && is_listening(&self.consul.http.location)))
    }
}

/// `from_nomad` is how Nomad reaches Consul. Its token reads all that this target needs.
pub fn read_local_agent(
    root: &Section,
    environment: &Environment,
    from_nomad: Inherited,
    (state_dir, plain): (&StateDir, &ConsulSettings),
    warnings: &mut Vec<String>,
) -> Result<LocalAgent, ConfigError> {
    let section = root.section("consul_agent")?;
    let drop_in = config::drop_in(&section)?;
    let named = section.get("agent_config", values::list(values::path(section.folder())))?;
    let folder = drop_in.parent().filter(|_| root.has("consul_agent")).map(Path::to_owned);
    let defaults = Defaults::read(named.unwrap_or(folder.into_iter().collect()), &drop_in);
    warnings.extend(defaults.warnings());
    let is_local = value_of(&from_nomad.location).is_none_or(|it| !is_elsewhere(&it));
    let from_nomad = if is_local { from_nomad } else { Inherited::default() };
    let from_consul = defaults.api(plain.http.location.uses_tls(), warnings);
    // Nomad's way is known to work, whereas flags and auto_encrypt do not show in Consul's files.
    let inherited = match from_nomad.location {
        Some(_) => {
            Inherited { identity: from_nomad.identity.or(from_consul.identity), ..from_nomad }
        }
        None => Inherited {
            token: from_nomad.token,
            basic_auth: from_nomad.basic_auth,
            namespace: from_nomad.namespace,
            ..from_consul
        },
    };
    let (consul, sources) =
        consul::config::read(&root.section("consul")?, environment, inherited, warnings)?;
    let is_default = section.keys().next().is_none()
        && KINDS.iter().filter(|kind| root.has(kind.name)).count() > 1;
    let has_traces = || {
        defaults.has_run()
            || StateFile::<Memory>::new(state_dir, "consul_agent").exists()
            || is_listening(&consul.http.location)
    };
    let is_absent = root.has("consul_agent")
        && is_default
        && (is_elsewhere(&consul.http.location) || !has_traces());
    Ok(LocalAgent { consul, sources, defaults, is_absent })
}

fn is_elsewhere(location: &Location) -> bool {
    location.endpoint().is_some_and(own_address::is_of_another_host)
}

fn is_listening(location: &Location) -> bool {
    let Location::Tcp { endpoint, .. } = location else {
        return matches!(location, Location::Unix(socket) if socket.exists());
    };
    let own = own_address::resolve_briefly(endpoint).into_iter().filter(|ip| is_on_this_host(*ip));
    let mut addresses = own.map(|ip| SocketAddr::new(ip, endpoint.port.get()));
    addresses.any(|address| TcpStream::connect_timeout(&address, millis(100)).is_ok())
}
