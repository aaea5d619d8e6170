//! Connects a target's tracker to the watches that it needs.

use std::time::Instant;

use futures_util::future::select_all;

use super::Context;
use crate::consul::Subscription;
use crate::consul::health::Service;
use crate::schedule::Clock;
use crate::servers::{Catalog, Policy, ServerSet, Tracker, View};

pub struct Feed<'a> {
    policy: &'a Policy,
    context: &'a Context,
    tracker: Tracker,
    /// One for each datacenter up to the one in use.
    subscriptions: Vec<Subscription<Catalog>>,
}

impl<'a> Feed<'a> {
    pub fn new(policy: &'a Policy, context: &'a Context, saved: ServerSet) -> Self {
        Self {
            policy,
            context,
            tracker: Tracker::new(policy.clone(), saved),
            subscriptions: Vec::new(),
        }
    }

    pub fn view(&self) -> &View {
        self.tracker.view()
    }

    pub fn advance(&mut self, clock: &mut Clock) {
        self.tracker.advance(clock);
        let Context { consul, meters, .. } = self.context;
        self.subscriptions.truncate(self.tracker.watch_count());
        for position in self.subscriptions.len()..self.tracker.watch_count() {
            let name = self.policy.selector.service.clone();
            let datacenter = self.policy.datacenters.get(position).cloned();
            let service = Service { name, datacenter };
            self.subscriptions.push(consul.services.subscribe(consul, service, meters));
        }
    }

    /// Waits for news from Consul. `advance` must have been called, and must be called next.
    pub async fn listen(&mut self) {
        let all = self.subscriptions.iter_mut().map(|subscription| Box::pin(subscription.next()));
        let (observation, position, _) = select_all(all).await;
        self.tracker.observe(position, &observation, Instant::now());
    }
}
