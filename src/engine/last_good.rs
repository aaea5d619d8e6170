//! The last good list. A server joins it at once and leaves it slowly.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::time::Clock;
use crate::model::{Endpoint, ServerSet};

/// Bounds memory when a catalog churns through addresses faster than they expire.
const MAX_ABSENT: usize = 50_000;

#[derive(Debug)]
pub struct LastGoodList {
    pub servers: ServerSet,
    gone_since: HashMap<Endpoint, Instant>,
}

impl LastGoodList {
    pub fn new(servers: ServerSet) -> Self {
        Self { servers, gone_since: HashMap::new() }
    }

    /// Starts the timer of each listed server that an answer lacks, and stops the others'.
    pub fn note_absences(&mut self, healthy: &ServerSet, now: Instant) {
        let gone = self.servers.addresses().filter(|address| !healthy.contains(address));
        let since = |address| self.gone_since.get(address).copied().unwrap_or(now);
        self.gone_since = gone.map(|address| (address.clone(), since(address))).collect();
    }

    /// Takes in a list that is good enough, keeping the servers that left it only lately.
    pub fn accept(&mut self, healthy: &ServerSet, remove_after: Duration, clock: &mut Clock) {
        let overflowing = self.gone_since.len() > MAX_ABSENT;
        self.gone_since.retain(|_, since| !overflowing && !clock.reached(*since + remove_after));
        self.servers = if self.gone_since.is_empty() {
            healthy.clone()
        } else {
            let absent =
                self.servers.iter().filter(|one| self.gone_since.contains_key(&one.address));
            healthy.iter().chain(absent).cloned().collect::<Vec<_>>().into()
        };
    }

    pub fn removal_is_due(&self, remove_after: Duration, clock: &mut Clock) -> bool {
        self.gone_since.values().min().is_some_and(|since| clock.reached(*since + remove_after))
    }
}
