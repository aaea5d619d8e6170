//! What rejoin remembers about the client's cluster, also across its own restarts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Sighting;
use crate::agents::nomad::logic::client::Rewind;
use crate::model::{Endpoint, Maintenance, StateFormat};

/// Bounds what a server's reply can make us store.
const MAX_MARKS: usize = 64;
const MAX_OTHERS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    /// The selection that this belongs to. An operator who changes that means another cluster.
    pub selection: String,
    /// The cluster that the client heartbeats to.
    pub own: Option<ClusterId>,
    /// The servers that the client last knew in `own`.
    pub own_servers: BTreeSet<Endpoint>,
    /// Clusters that were alive at the same time as `own`.
    pub others: Vec<ClusterId>,
    /// Listed servers that are neither written nor pushed.
    pub excluded: BTreeMap<Endpoint, Exclusion>,
    /// The servers refuse this host's TLS, or it theirs.
    pub is_tls_failing: bool,
    /// The fingerprint of the list at the last restart, until the client has joined.
    pub restarted_with: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<Rewind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Maintenance>,
}

impl StateFormat for ClusterRecord {
    const KIND: &str = "cluster";
    const VERSION: u64 = 1;
}

impl ClusterRecord {
    pub fn is_own(&self, cluster: &ClusterId) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_same(cluster))
    }

    /// Whether it has run beside the client's own, and so cannot have replaced it.
    pub fn is_other(&self, cluster: &ClusterId) -> bool {
        !self.is_own(cluster) && self.others.iter().any(|other| other.is_same(cluster))
    }

    pub fn make_own(&mut self, Sighting { cluster, servers }: &Sighting) {
        if !self.is_own(cluster) {
            self.own = Some(cluster.clone());
        }
        self.own_servers = servers.iter().cloned().collect();
        self.others.retain(|other| !other.is_same(cluster));
        self.excluded.retain(|server, _| !servers.contains(server));
    }

    /// The operator has turned the old cluster down, so it cannot come back as a successor.
    pub fn adopt(&mut self, offer: &Sighting) {
        self.others.splice(..0, self.own.take());
        self.make_own(offer);
    }

    pub fn note_alive_together(&mut self, seen: &[Sighting]) {
        let Some(own) = seen.iter().find(|it| self.is_own(&it.cluster)) else { return };
        self.own.iter_mut().for_each(|known| known.update(&own.cluster));
        for other in seen.iter().filter(|it| !it.cluster.is_same(&own.cluster)) {
            self.others.retain(|known| !known.is_same(&other.cluster));
            self.others.insert(0, other.cluster.clone());
        }
        self.others.truncate(MAX_OTHERS);
    }

    pub fn set_exclusion(&mut self, server: &Endpoint, exclusion: Option<Exclusion>) {
        match exclusion {
            Some(why) => {
                self.excluded.insert(server.clone(), why);
                self.own_servers.remove(server);
            }
            None => drop(self.excluded.remove(server)),
        }
    }

    /// Forgets each cluster that `keep` turns down, even the client's own.
    pub fn retain(&mut self, mut keep: impl FnMut(&ClusterId) -> bool) {
        self.others.retain(&mut keep);
        if self.own.take_if(|own| !keep(own)).is_some() {
            self.own_servers.clear();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exclusion {
    OtherRegion,
    OtherCluster,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterId {
    /// The IDs of its signing keys. They survive a move, and a wipe changes them. Before 1.7, Nomad shows
    /// none.
    keys: BTreeSet<String>,
    peers: BTreeSet<Endpoint>,
}

impl ClusterId {
    pub fn new(keys: Vec<String>, peers: impl IntoIterator<Item = Endpoint>) -> Self {
        Self {
            keys: keys.into_iter().filter(|key| key.len() <= 128).take(MAX_MARKS).collect(),
            peers: peers.into_iter().take(MAX_MARKS).collect(),
        }
    }

    pub fn is_known(&self) -> bool {
        !self.keys.is_empty() || !self.peers.is_empty()
    }

    /// Keys rotate and servers are replaced, so one in common is enough.
    pub fn is_same(&self, other: &Self) -> bool {
        if self.keys.is_empty() || other.keys.is_empty() {
            !self.peers.is_disjoint(&other.peers)
        } else {
            !self.keys.is_disjoint(&other.keys)
        }
    }

    pub fn keys(&self) -> &BTreeSet<String> {
        &self.keys
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Without keys, a cluster that has moved looks like another one.
    pub fn is_surely_not(&self, other: &Self) -> bool {
        self.has_keys() && other.has_keys() && !self.is_same(other)
    }

    /// It stays the same while the cluster's keys do, or else its peers.
    pub fn name(&self) -> String {
        let peer = || self.peers.first().map(ToString::to_string);
        self.keys.first().cloned().or_else(peer).unwrap_or_default()
    }

    pub fn has_peer(&self, server: &Endpoint) -> bool {
        self.peers.contains(server)
    }

    /// Keeps the old keys or peers if the server did not give any in time.
    pub fn update(&mut self, seen: &Self) {
        if !seen.peers.is_empty() {
            self.peers.clone_from(&seen.peers);
        }
        if !seen.keys.is_empty() {
            self.keys.clone_from(&seen.keys);
        }
    }

    pub fn size(&self) -> usize {
        self.peers.len()
    }
}
