//! The `[swarm]` section.

use toml::de::DeValue;

use super::{ConfigError, Section, target, values};
use crate::consul;
use crate::schedule::secs;
use crate::servers::Selector;
use crate::target::swarm::Settings;
use crate::target::{Kind, Target};

pub const KEYS: &[&str] = &[
    "socket",
    "token_key",
    "token_file",
    "publish",
    "allow_leave",
    "leave_min_interval",
    "listen_addr",
    "advertise_addr",
    "data_path_addr",
];

pub fn read(
    section: &Section,
    consul: &consul::Settings,
    warnings: &mut Vec<String>,
) -> Result<Target, ConfigError> {
    section.allow(&[KEYS, target::KEYS])?;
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
    let settings = Settings {
        socket: socket.unwrap_or("/var/run/docker.sock".into()),
        token_key: section
            .get("token_key", values::kv_key)?
            .unwrap_or(format!("rejoin/{service}/worker-token")),
        token_file: section.path("token_file")?,
        publish: section.get("publish", values::flag)?.unwrap_or(false),
        allow_leave: section.get("allow_leave", values::flag)?.unwrap_or(false),
        leave_min_interval: section
            .get("leave_min_interval", values::cooldown)?
            .unwrap_or(secs(30 * 60)),
        listen_addr: section.get("listen_addr", docker_address)?.unwrap_or("0.0.0.0:2377".into()),
        advertise_addr: section.get("advertise_addr", docker_address)?.unwrap_or_default(),
        data_path_addr: section.get("data_path_addr", docker_address)?.unwrap_or_default(),
    };
    if let Some(obstacle) = consul.obstacle_to_one_off_calls().filter(|_| settings.publish) {
        return Err(
            section.error("publish", format!("publishing cannot reach Consul with {obstacle}"))
        );
    }
    if settings.publish && section.has("datacenters") {
        return Err(section.error("datacenters", "a manager publishes in its own datacenter only"));
    }
    if !settings.publish && section.has("token_key") && section.has("token_file") {
        return Err(section.error("token_file", "set either token_file or token_key"));
    }
    if ["mode", "owner", "group"].iter().any(|key| section.has(key)) {
        warnings.push("[swarm] writes no file, so mode, owner and group are unused".into());
    }
    target::read(section, "swarm", defaults, Kind::Swarm(settings))
}

fn docker_address(value: &DeValue) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".:[]-_".contains(c);
    let address = Some(values::text(value)?).filter(|text| text.chars().all(plain));
    address.ok_or_else(|| "expected an IP address or an interface, such as \"eth1\"".into())
}
