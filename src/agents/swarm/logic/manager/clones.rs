//! Finds nodes that several hosts use, as when a machine was cloned with Docker's data folder.
//!
//! Each host's session ends the other's, so the node's hostname and address change every few
//! seconds. Only the leader looks for that, so that the managers cannot disagree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::agents::swarm::logic::ListedNode;
use crate::model::time::secs;

/// A host that moves, and moves back, makes two.
const MIN_CHANGES: usize = 3;
const WINDOW: Duration = secs(90);
/// With a clone, the longest measured gap between two changes was 17 s.
const CALM_AFTER: Duration = secs(40);

#[derive(Debug)]
struct Sightings {
    host: String,
    watched_since: Instant,
    /// The latest changes, each with the host that it replaced.
    changes: VecDeque<(Instant, String)>,
}

#[derive(Debug, Default)]
pub struct Clones(BTreeMap<String, Sightings>);

impl Clones {
    /// `nodes` is empty on a manager that is not the leader.
    pub fn learn(&mut self, nodes: &[ListedNode], now: Instant) {
        let mut before = std::mem::take(&mut self.0);
        for node in nodes {
            let host = format!("{} at {}", node.hostname, node.address);
            let first =
                || Sightings { host: host.clone(), watched_since: now, changes: VecDeque::new() };
            let mut seen = before.remove(&node.id).unwrap_or_else(first);
            if seen.host != host {
                seen.changes.push_back((now, std::mem::replace(&mut seen.host, host)));
            }
            if seen.changes.len() > MIN_CHANGES {
                seen.changes.pop_front();
            }
            self.0.insert(node.id.clone(), seen);
        }
    }

    /// The hosts that share this node, or none. `None` while we cannot tell.
    pub fn hosts_of(&self, id: &str, now: Instant) -> Option<Vec<String>> {
        let Sightings { host, watched_since, changes } = self.0.get(id)?;
        let calm_since = changes.back().map_or(*watched_since, |(at, _)| *at);
        if now >= calm_since + CALM_AFTER {
            return Some(Vec::new());
        }
        let is_shared =
            changes.len() == MIN_CHANGES && changes.iter().all(|(at, _)| now < *at + WINDOW);
        let hosts = changes.iter().map(|(_, host)| host).chain([host]).cloned();
        is_shared.then(|| Vec::from_iter(BTreeSet::from_iter(hosts)))
    }
}
