//! Connects a target to the watches that it needs.

use std::sync::Arc;

use futures_util::future::select_all;

use super::{TrackingPolicy, Wakeup};
use crate::consul::health::Service;
use crate::consul::{Consul, Observation, QueryObserver, Subscription, kv};
use crate::model::Catalog;

pub struct Subscriptions {
    policy: TrackingPolicy,
    consul: Arc<Consul>,
    observer: QueryObserver,
    /// One for each datacenter up to the one in use.
    services: Vec<Subscription<Catalog>>,
    keys: Vec<(kv::Key, Subscription<kv::Value>)>,
}

impl Subscriptions {
    pub fn new(policy: &TrackingPolicy, consul: &Arc<Consul>, observer: &QueryObserver) -> Self {
        let (policy, consul, observer) = (policy.clone(), consul.clone(), observer.clone());
        Self { policy, consul, observer, services: Vec::new(), keys: Vec::new() }
    }

    /// From now on, watches the service in the first few datacenters, and exactly these keys.
    pub fn watch(&mut self, datacenters: usize, keys: Vec<kv::Key>) {
        let Self { policy, consul, observer, .. } = self;
        self.services.truncate(datacenters);
        for place in self.services.len()..datacenters {
            let name = policy.selector.service.clone();
            let datacenter = policy.datacenters.get(place).cloned();
            let service = Service { name, datacenter, tags: policy.selector.tags.clone() };
            self.services.push(consul.services.subscribe(consul, service, observer));
        }
        self.keys.retain(|(key, _)| keys.contains(key));
        for key in keys {
            if !self.keys.iter().any(|(watched, _)| *watched == key) {
                self.keys.push((key.clone(), consul.keys.subscribe(consul, key, observer)));
            }
        }
    }

    /// Waits for a change in any of them.
    pub async fn next<E>(&mut self) -> Wakeup<E> {
        tokio::select! {
            (place, catalog) = first(self.services.iter_mut()) => Wakeup::Catalog(place, catalog),
            (place, value) = first(self.keys.iter_mut().map(|(_, watch)| watch)) => {
                Wakeup::Key(self.keys[place].0.name.clone(), value)
            }
        }
    }
}

async fn first<'a, V: Clone + 'a>(
    subscriptions: impl Iterator<Item = &'a mut Subscription<V>>,
) -> (usize, Observation<V>) {
    let waits: Vec<_> = subscriptions.map(|subscription| Box::pin(subscription.next())).collect();
    if waits.is_empty() {
        return std::future::pending().await;
    }
    let (observation, position, _) = select_all(waits).await;
    (position, observation)
}
