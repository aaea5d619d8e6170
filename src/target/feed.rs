//! Connects a target to the watches that it needs.

use std::time::Instant;

use futures_util::future::select_all;

use super::Context;
use crate::consul::health::Service;
use crate::consul::{Observation, Subscription, kv};
use crate::schedule::Clock;
use crate::servers::{Catalog, Policy, ServerSet, Tracker, View};

pub struct Feed<'a> {
    policy: &'a Policy,
    context: &'a Context,
    tracker: Tracker,
    /// One for each datacenter up to the one in use.
    services: Vec<Subscription<Catalog>>,
    keys: Vec<(kv::Key, Subscription<kv::Value>)>,
}

impl<'a> Feed<'a> {
    pub fn new(policy: &'a Policy, context: &'a Context, saved: ServerSet) -> Self {
        let tracker = Tracker::new(policy.clone(), saved);
        Self { policy, context, tracker, services: Vec::new(), keys: Vec::new() }
    }

    pub fn view(&self) -> &View {
        self.tracker.view()
    }

    pub fn advance(&mut self, clock: &mut Clock) {
        self.tracker.advance(clock);
        let Context { consul, meters, .. } = self.context;
        self.services.truncate(self.tracker.watch_count());
        for position in self.services.len()..self.tracker.watch_count() {
            let name = self.policy.selector.service.clone();
            let datacenter = self.policy.datacenters.get(position).cloned();
            self.services.push(consul.services.subscribe(
                consul,
                Service { name, datacenter },
                meters,
            ));
        }
    }

    /// Watches exactly these keys from now on.
    pub fn follow(&mut self, wanted: Vec<kv::Key>) {
        let Context { consul, meters, .. } = self.context;
        self.keys.retain(|(key, _)| wanted.contains(key));
        for key in wanted {
            if !self.keys.iter().any(|(followed, _)| *followed == key) {
                self.keys.push((key.clone(), consul.keys.subscribe(consul, key, meters)));
            }
        }
    }

    /// Waits for news from Consul, and returns it if it is of a key. Call `advance` next.
    pub async fn listen(&mut self) -> Option<(String, Observation<kv::Value>)> {
        tokio::select! {
            (position, observation) = first(self.services.iter_mut()) => {
                self.tracker.observe(position, &observation, Instant::now());
                None
            }
            (position, observation) = first(self.keys.iter_mut().map(|(_, watch)| watch)) => {
                Some((self.keys.get(position)?.0.name.clone(), observation))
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
