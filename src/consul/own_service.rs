//! The service `rejoin`, through which Prometheus and `rejoin fleet` find this host.
//!
//! Its check asks `/health`, so a daemon that dies shows as down. Consul holds a check's new output
//! back for minutes while the status stays the same. It passes on metadata at once, so the same text
//! is there too.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::json;

use super::fleet::Check;
use super::{Consul, ConsulSettings};
use crate::model::{Problem, Secret};
use crate::system::http::Call;
use crate::system::http::json::{self, or_default};

pub const NAME: &str = "rejoin";
/// The metadata that marks a registration as our own. Its value is the version of the format.
const MARK: (&str, &str) = ("registered_by_rejoin", "1");
const LINE_PREFIX: &str = "health_";
/// Consul takes 64 values of 512 bytes. A longer text is left to the check.
const MAX_LINES: usize = 32;
const MAX_LINE_BYTES: usize = 512;

pub type Meta = BTreeMap<String, String>;

pub struct OwnService {
    consul: Consul,
    listen: SocketAddr,
    /// Where the agent reaches us.
    local: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    Rejoin,
    Operator,
}

/// What the local agent has.
pub struct Found {
    pub owner: Owner,
    /// The reason for the maintenance of the node or of this service.
    pub maintenance: Option<String>,
    /// Of the check that asks us, if there is one.
    pub check: Option<Check>,
    service: Service,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    service: Service,
    #[serde(deserialize_with = "or_default")]
    checks: Vec<Check>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Service {
    address: String,
    port: u16,
    #[serde(deserialize_with = "or_default")]
    meta: Meta,
}

impl Service {
    /// The lines of `/health`, as rejoin last registered them.
    pub fn health_lines(&self) -> impl Iterator<Item = &str> {
        let is_known = self.meta.get(MARK.0).is_some_and(|version| version == MARK.1);
        let lines =
            self.meta.iter().filter(move |(key, _)| is_known && key.starts_with(LINE_PREFIX));
        lines.map(|(_, line)| line.as_str())
    }
}

impl OwnService {
    pub fn new(mut settings: ConsulSettings, listen: SocketAddr, local: SocketAddr) -> Self {
        // An agent on another host would check its own port, and list that host.
        settings.http.local_only = true;
        Self { consul: Consul::new(settings), listen, local }
    }

    pub async fn token(&self) -> Option<Secret> {
        self.consul.client.token().await.ok().flatten()
    }

    /// The agent answers from its own memory, with a status that reflects the service's health.
    pub async fn read(&self) -> Result<Found, Problem> {
        let path = self.consul.url(&format!("agent/health/service/name/{NAME}"), "");
        let reply = self.consul.send(Call::get(path)).await?;
        let entries: Vec<Entry> = match json::parse(&reply.body) {
            Ok(entries) => entries,
            Err(_) if reply.status == 404 => Vec::new(),
            Err(_) => return Err(self.consul.refusal(reply.status, &reply.excerpt())),
        };
        let is_ours = |entry: &Entry| entry.service.meta.contains_key(MARK.0);
        let Some(entry) = entries.into_iter().min_by_key(is_ours) else {
            let (owner, service) = (Owner::Nobody, Service::default());
            return Ok(Found { owner, maintenance: None, check: None, service });
        };
        Ok(Found {
            owner: if is_ours(&entry) { Owner::Rejoin } else { Owner::Operator },
            maintenance: entry.checks.iter().find_map(Check::maintenance).map(str::to_owned),
            check: entry.checks.into_iter().find(Check::asks_rejoin),
            service: entry.service,
        })
    }

    pub fn is_current(&self, found: &Found, health: &str) -> bool {
        found.check.is_some() && found.service == self.service(health)
    }

    fn service(&self, health: &str) -> Service {
        let lines = health.lines().filter(|_| health.lines().count() <= MAX_LINES).enumerate();
        let entry = |(place, line): (usize, &str)| {
            let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
            (format!("{LINE_PREFIX}{place:02}"), line.to_owned())
        };
        let meta = lines.map(entry).chain([(MARK.0.into(), MARK.1.into())]).collect();
        // With no address, Consul gives the node's.
        let ip = Some(self.listen.ip()).filter(|ip| !ip.is_unspecified() && !ip.is_loopback());
        Service {
            address: ip.map(|ip| ip.to_string()).unwrap_or_default(),
            port: self.listen.port(),
            meta,
        }
    }

    pub async fn register(&self, health: &str) -> Result<(), Problem> {
        let Service { address, port, meta } = self.service(health);
        let check = json!({
            "Name": NAME,
            "HTTP": format!("http://{}/health", self.local),
            "Interval": "10s",
            "Timeout": "5s",
            // This lasts until the first result.
            "Status": "warning",
        });
        let definition =
            json!({"Name": NAME, "Address": address, "Port": port, "Meta": meta, "Check": check});
        self.consul.put_to_agent("service/register", &definition).await
    }

    pub async fn deregister(&self) -> Result<(), Problem> {
        self.consul.deregister(NAME).await
    }
}
