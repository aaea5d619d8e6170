//! The last good list. A server joins it at once and leaves it slowly.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::time::Clock;
use crate::model::{Endpoint, Selection, Server, ServerSet};

/// Bounds memory when a catalog churns through addresses faster than they expire.
const MAX_ABSENT_BYTES: usize = 16 << 20;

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
    pub fn note_absences(&mut self, accepted: &ServerSet, now: Instant) {
        let gone = self.servers.without(accepted).map(|server| &server.address);
        let since = |address| self.gone_since.get(address).copied().unwrap_or(now);
        self.gone_since = gone.map(|address| (address.clone(), since(address))).collect();
    }

    /// Takes in an answer that is good enough, keeping the servers that left it only lately.
    pub fn accept(&mut self, found: &Selection, remove_after: Duration, clock: &mut Clock) {
        let new = found.accepted.without(&self.servers);
        let nodes_with_new: HashSet<&str> = new.map(|server| server.node.as_str()).collect();
        // Its address is no longer registered, and its node has a new one. A template that is keyed
        // by node would fail with both.
        let has_moved = |server: &Server| {
            !server.node.is_empty()
                && nodes_with_new.contains(server.node.as_str())
                && !found.failing.contains(&server.address)
                && !found.in_maintenance.contains(&server.address)
        };
        let mut may_return = |server: &&Arc<Server>| {
            let since = self.gone_since.get(&server.address);
            since.is_some_and(|since| !has_moved(server) && !clock.reached(*since + remove_after))
        };
        // Only a list with details has a reader that can tell.
        let failing = |server: &Arc<Server>| match server.details {
            Some(_) => Arc::new(Server { is_failing: true, ..Server::clone(server) }),
            None => server.clone(),
        };
        let mut absent: Vec<_> = self.servers.iter().filter(&mut may_return).map(failing).collect();
        if absent.iter().map(|server| server.bytes()).sum::<usize>() > MAX_ABSENT_BYTES {
            absent.clear();
        }
        self.servers = match absent.is_empty() {
            true => found.accepted.clone(),
            false => found.accepted.iter().cloned().chain(absent).collect::<Vec<_>>().into(),
        };
        self.gone_since.retain(|address, _| self.servers.contains(address));
    }

    pub fn removal_is_due(&self, remove_after: Duration, clock: &mut Clock) -> bool {
        self.gone_since.values().min().is_some_and(|since| clock.reached(*since + remove_after))
    }
}
