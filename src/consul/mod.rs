//! Everything that speaks to Consul.

mod agent_node;
pub mod config;
pub mod cursor;
pub mod fleet;
pub mod health;
mod hosts;
pub mod kv;
mod link;
mod one_off;
mod registration;
pub mod reply;
mod watch;

use std::time::Duration;

pub use agent_node::AgentNode;
use hyper::Method;
pub use one_off::{KvEntry, KvWrite};
pub use registration::Registration;
pub use watch::{Query, QueryObserver, Subscription, Watches};

use crate::model::text::url_part;
use crate::model::{Catalog, Problem};
use crate::system::http::{Call, Client, ClientSettings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsulSettings {
    pub http: ClientSettings,
    pub namespace: Option<String>,
    pub partition: Option<String>,
    /// How long a blocking query waits for a change.
    pub wait: Duration,
    /// The oldest answer that counts as fresh.
    pub max_stale: Duration,
}

/// The latest result of a watch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Observation<T> {
    #[default]
    Pending,
    Fresh(T),
    /// From a server that has lost touch with its leader.
    Stale(T, Problem),
    Failed(Problem),
}

impl<T> Observation<T> {
    pub fn fresh(&self) -> Option<&T> {
        match self {
            Self::Fresh(value) => Some(value),
            _ => None,
        }
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Stale(_, problem) | Self::Failed(problem) => Some(problem),
            Self::Pending | Self::Fresh(_) => None,
        }
    }

    pub fn map<U>(&self, convert: impl FnOnce(&T) -> U) -> Observation<U> {
        match self {
            Self::Pending => Observation::Pending,
            Self::Fresh(value) => Observation::Fresh(convert(value)),
            Self::Stale(value, problem) => Observation::Stale(convert(value), problem.clone()),
            Self::Failed(problem) => Observation::Failed(problem.clone()),
        }
    }
}

pub struct Consul {
    pub settings: ConsulSettings,
    pub client: Client,
    pub services: Watches<health::Service, Catalog>,
    pub keys: Watches<kv::Key, kv::Value>,
    link: link::Link,
}

impl Consul {
    pub fn new(settings: ConsulSettings) -> Self {
        let client = Client::new(settings.http.clone());
        let (services, keys) = (Watches::default(), Watches::default());
        Self { settings, client, services, keys, link: link::Link::default() }
    }

    /// Sends a request whose reply matters only if it is a refusal.
    async fn command(&self, method: Method, path: &str, body: String) -> Result<(), Problem> {
        let call =
            Call::new(method, format!("/v1/{path}{}", self.scope(None).replacen('&', "?", 1)));
        let reply = self.client.call(Call { body: body.into(), ..call }).await;
        let reply = reply.map_err(|error| self.unreachable(&error))?;
        if reply.status.is_success() {
            Ok(())
        } else {
            Err(self.refusal(reply.status, &reply.excerpt()))
        }
    }

    /// The query parameters that place a request, each with a leading `&`.
    pub fn scope(&self, datacenter: Option<&str>) -> String {
        let ConsulSettings { namespace, partition, .. } = &self.settings;
        [("dc", datacenter), ("ns", namespace.as_deref()), ("partition", partition.as_deref())]
            .into_iter()
            .filter_map(|(name, value)| Some(format!("&{name}={}", url_part(value?))))
            .collect()
    }
}
