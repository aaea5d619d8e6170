//! Everything that speaks to Consul.

mod agent_node;
mod certificate;
pub mod config;
pub mod cursor;
pub mod fleet;
pub mod health;
mod hosts;
mod instances;
mod key_access;
pub mod kv;
mod link;
pub mod members;
mod memory;
pub mod node;
pub mod own_service;
mod quota;
mod registration;
pub mod reply;
mod rights;
mod watch;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

pub use agent_node::AgentNode;
pub use instances::MAX_INSTANCES;
pub use key_access::KeyAccess;
pub use kv::{KvEntry, KvWrite};
pub use quota::Priority;
pub use registration::Registration;
pub use rights::{Right, has_rights};
use serde::de::DeserializeOwned;
pub use watch::{Query, Subscriber, Subscription, Watches};

use crate::model::text::url_part;
use crate::model::time::secs;
use crate::model::{Catalog, Problem};
use crate::system::http::{Call, Client, ClientSettings, Reply, json};
use crate::system::lock;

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

impl ConsulSettings {
    /// Consul keeps a blocking query open after its caller has ended, so these must be short.
    pub fn for_single_pass(self) -> Self {
        Self { wait: secs(1), ..self }
    }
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
    certificate: certificate::OwnCertificate,
}

/// Gives targets with the same settings the same [`Consul`], so that they share its watches.
#[derive(Default)]
pub struct ConsulPool(Mutex<Vec<Weak<Consul>>>);

impl ConsulPool {
    pub fn get(&self, settings: &ConsulSettings) -> Arc<Consul> {
        let mut all = lock(&self.0);
        all.retain(|consul| consul.strong_count() > 0);
        let same = all.iter().filter_map(Weak::upgrade).find(|it| it.settings == *settings);
        same.unwrap_or_else(|| {
            let new = Arc::new(Consul::new(settings.clone()));
            all.push(Arc::downgrade(&new));
            new
        })
    }
}

impl Consul {
    pub fn new(settings: ConsulSettings) -> Self {
        let client = Client::new(settings.http.clone());
        let (services, keys) = (Watches::default(), Watches::default());
        let (link, certificate) = Default::default();
        Self { settings, client, services, keys, link, certificate }
    }

    async fn send(&self, call: Call) -> Result<Reply, Problem> {
        self.client.call(call).await.map_err(|error| self.unreachable(&error))
    }

    /// Any status but a success is a problem.
    async fn send_for_success(&self, call: Call) -> Result<Reply, Problem> {
        let reply = self.send(call).await?;
        match reply.status.is_success() {
            true => Ok(reply),
            false => Err(self.refusal(reply.status, &reply.excerpt())),
        }
    }

    async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T, Problem> {
        let reply = self.send_for_success(Call { limit: reply::MAX_BYTES, ..call }).await?;
        json::parse(&reply.body).map_err(|why| self.bad_reply(why))
    }

    /// The URL of a route in our namespace and partition. Each of `options` has a leading `&`.
    fn url(&self, route: &str, options: &str) -> String {
        let query = format!("{options}{}", self.scope(None));
        format!("/v1/{route}{}", query.replacen('&', "?", 1))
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
