//! Connects a target to the watches that it needs.

use std::sync::Arc;

use futures_util::future::select_all;

use super::{TrackingPolicy, Wakeup};
use crate::consul::health::Service;
use crate::consul::{Consul, Observation, Subscriber, Subscription, kv};
use crate::model::Catalog;

/// One datacenter of a service that a reconciler watches besides its target's own.
#[derive(Clone, Debug, PartialEq)]
pub struct ServiceWatch {
    /// The reconciler's name for the list.
    pub list: String,
    /// The place of the datacenter in that list's policy.
    pub place: usize,
    pub query: Service,
}

pub struct Subscriptions {
    policy: TrackingPolicy,
    consul: Arc<Consul>,
    subscriber: Arc<Subscriber>,
    /// One for each datacenter up to the one in use.
    services: Vec<Subscription<Catalog>>,
    further_services: Vec<(ServiceWatch, Subscription<Catalog>)>,
    keys: Vec<(kv::Key, Subscription<kv::Value>)>,
}

impl Subscriptions {
    pub fn new(
        policy: &TrackingPolicy,
        consul: &Arc<Consul>,
        subscriber: &Arc<Subscriber>,
    ) -> Self {
        let (policy, consul, subscriber) = (policy.clone(), consul.clone(), subscriber.clone());
        let (services, further_services, keys) = Default::default();
        Self { policy, consul, subscriber, services, further_services, keys }
    }

    /// From now on, watches the target's service in its first few datacenters, and exactly these
    /// further services and keys.
    pub fn watch(&mut self, datacenters: usize, services: Vec<ServiceWatch>, keys: Vec<kv::Key>) {
        let Self { policy, consul, subscriber, .. } = self;
        self.services.truncate(datacenters);
        for place in self.services.len()..datacenters {
            self.services.push(consul.services.subscribe(consul, policy.query(place), subscriber));
        }
        keep_exactly(&mut self.further_services, services, |watch| {
            consul.services.subscribe(consul, watch.query.clone(), subscriber)
        });
        keep_exactly(&mut self.keys, keys, |key| {
            consul.keys.subscribe(consul, key.clone(), subscriber)
        });
    }

    /// Waits for a change in any of them.
    pub async fn next<E>(&mut self) -> Wakeup<E> {
        tokio::select! {
            (place, catalog) = first(self.services.iter_mut()) => Wakeup::Catalog(place, catalog),
            (place, catalog) = first(self.further_services.iter_mut().map(|(_, watch)| watch)) => {
                Wakeup::Service(self.further_services[place].0.clone(), catalog)
            }
            (place, value) = first(self.keys.iter_mut().map(|(_, watch)| watch)) => {
                Wakeup::Key(self.keys[place].0.name.clone(), value)
            }
        }
    }
}

fn keep_exactly<K: PartialEq, V>(
    watched: &mut Vec<(K, Subscription<V>)>,
    wanted: Vec<K>,
    subscribe: impl Fn(&K) -> Subscription<V>,
) {
    watched.retain(|(key, _)| wanted.contains(key));
    for key in wanted {
        if !watched.iter().any(|(other, _)| *other == key) {
            let subscription = subscribe(&key);
            watched.push((key, subscription));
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
