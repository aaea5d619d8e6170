//! Everything that speaks to Consul.

mod agent_node;
pub mod config;
pub mod cursor;
pub mod fleet;
pub mod health;
mod hosts;
mod key_access;
pub mod kv;
mod link;
mod memory;
mod one_off;
mod quota;
mod registration;
pub mod reply;
mod watch;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

pub use agent_node::AgentNode;
use hyper::Method;
pub use key_access::KeyAccess;
pub use one_off::{KvEntry, KvWrite};
pub use quota::Priority;
pub use registration::Registration;
pub use watch::{Query, Subscriber, Subscription, Watches};

use crate::model::text::url_part;
use crate::model::time::secs;
use crate::model::{Catalog, Problem};
use crate::system::http::{Call, Client, ClientSettings};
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
