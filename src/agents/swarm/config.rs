//! The `[swarm]` section.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use toml::de::DeValue;

use crate::agents::kind::{Agent, ConfigContext};
use crate::agents::restart::RestartSettings;
use crate::config::{ConfigError, Section, values};
use crate::model::Selector;
use crate::model::time::secs;

pub const KEYS: &[&str] = &[
    "socket",
    "token_key",
    "token_file",
    "publish",
    "bootstrap",
    "bootstrap_expect",
    "allow_public_tokens",
    "prune_after",
    "dead_after",
    "restart",
    "restart_min_interval",
    "require_data_folder",
    "allow_leave",
    "leave_min_interval",
    "listen_addr",
    "advertise_addr",
    "data_path_addr",
];

/// A manager's check in Consul takes this long to expire, so a shorter absence cannot be seen.
const MIN_ABSENCE: Duration = secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct SwarmSettings {
    pub socket: PathBuf,
    pub token_key: String,
    /// For a worker, in place of `token_key`. On a manager, it says that the workers have one.
    pub token_file: Option<PathBuf>,
    pub publish: bool,
    pub bootstrap: bool,
    pub bootstrap_expect: usize,
    pub allow_public_tokens: bool,
    pub prune_after: Option<Duration>,
    pub dead_after: Duration,
    pub restart: RestartSettings,
    pub require_data_folder: bool,
    pub allow_leave: bool,
    pub leave_min_interval: Duration,
    /// These three go to Docker as they are: an address or an interface, perhaps with a port.
    pub listen_addr: String,
    pub advertise_addr: String,
    pub data_path_addr: String,
}

pub fn read(
    section: &Section,
    context: &mut ConfigContext,
) -> Result<(Arc<dyn Agent>, Selector), ConfigError> {
    let defaults = Selector::new("swarm-manager");
    let service = section.get("service", values::name)?.unwrap_or(defaults.service.clone());
    let socket =
        match section.get("socket", values::text)?.as_deref().map(|text| text.split_once("://")) {
            Some(Some(("unix", path))) if path.starts_with('/') => Some(path.into()),
            Some(Some(_)) => {
                return Err(section.error("socket", "expected the path of a unix socket"));
            }
            _ => section.path("socket")?,
        };
    let settings = SwarmSettings {
        socket: socket.unwrap_or("/var/run/docker.sock".into()),
        token_key: section
            .get("token_key", values::kv_key)?
            .unwrap_or(format!("rejoin/{service}/worker-token")),
        token_file: section.path("token_file")?,
        publish: section.get("publish", values::flag)?.unwrap_or(false),
        bootstrap: section.get("bootstrap", values::flag)?.unwrap_or(false),
        bootstrap_expect: section.get("bootstrap_expect", values::number(1..=99))?.unwrap_or(3),
        allow_public_tokens: section.get("allow_public_tokens", values::flag)?.unwrap_or(false),
        prune_after: section.get("prune_after", values::span_of_at_least(MIN_ABSENCE))?,
        dead_after: section
            .get("dead_after", values::span_of_at_least(MIN_ABSENCE))?
            .unwrap_or(secs(15 * 60)),
        restart: RestartSettings::read(section)?,
        require_data_folder: section.get("require_data_folder", values::flag)?.unwrap_or(true),
        allow_leave: section.get("allow_leave", values::flag)?.unwrap_or(false),
        leave_min_interval: section
            .get("leave_min_interval", values::disruption_interval)?
            .unwrap_or(secs(30 * 60)),
        listen_addr: section.get("listen_addr", docker_address)?.unwrap_or("0.0.0.0:2377".into()),
        advertise_addr: section.get("advertise_addr", docker_address)?.unwrap_or_default(),
        data_path_addr: section.get("data_path_addr", docker_address)?.unwrap_or_default(),
    };
    let for_managers =
        [("bootstrap", settings.bootstrap), ("prune_after", settings.prune_after.is_some())];
    if let Some((key, _)) = for_managers.iter().find(|(_, is_set)| *is_set && !settings.publish) {
        return Err(section.error(key, "this key is only for managers, and needs publish = true"));
    }
    if section.has("bootstrap_expect") && !settings.bootstrap {
        return Err(section.error("bootstrap_expect", "this key needs bootstrap = true"));
    }
    if settings.publish && section.has("datacenters") {
        return Err(section.error(
            "datacenters",
            "a manager can publish only in its own datacenter; remove this key",
        ));
    }
    if !settings.publish && section.has("token_key") && section.has("token_file") {
        return Err(section.error("token_file", "set either token_file or token_key, not both"));
    }
    if ["mode", "owner", "group"].iter().any(|key| section.has(key)) {
        context.warnings.push("[swarm] writes no file, so mode, owner and group are unused".into());
    }
    Ok((Arc::new(settings), defaults))
}

fn docker_address(value: &DeValue) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".:[]-_".contains(c);
    let address = Some(values::text(value)?).filter(|text| text.chars().all(plain));
    address.ok_or_else(|| "expected an IP address or an interface, such as \"eth1\"".into())
}
