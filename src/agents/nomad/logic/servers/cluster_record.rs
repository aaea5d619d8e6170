//! What rejoin remembers about the client's cluster, also across its own restarts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::agents::nomad::logic::client::Rewind;
use crate::model::{Endpoint, StateFormat};

/// Bounds what a server's reply can make us store.
const MAX_MARKS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterRecord {
    /// The selection that this belongs to. An operator who changes that means another cluster.
    pub selection: String,
    /// The cluster that the client heartbeats to.
    pub own: Option<ClusterId>,
    /// The servers that the client last knew in `own`.
    pub own_servers: BTreeSet<Endpoint>,
    /// `own` was chosen for its size, from several.
    pub was_chosen_by_size: bool,
    /// The cluster that died before `own` appeared. It wins if it returns.
    pub previous: Option<ClusterId>,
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
}

impl StateFormat for ClusterRecord {
    const KIND: &str = "cluster";
    const VERSION: u64 = 1;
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

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Without keys, a cluster that has moved looks like another one.
    pub fn is_surely_not(&self, other: &Self) -> bool {
        self.has_keys() && other.has_keys() && !self.is_same(other)
    }

    /// A cluster that is smaller than ours, and at none of its addresses, is more likely a stray
    /// than its replacement.
    pub fn looks_stray_beside(&self, own: &Self) -> bool {
        !self.is_same(own) && self.size() < own.size() && self.peers.is_disjoint(&own.peers)
    }

    /// Keeps the old keys if the server did not give any in time.
    pub fn update(&mut self, seen: &Self) {
        self.peers.clone_from(&seen.peers);
        if !seen.keys.is_empty() {
            self.keys.clone_from(&seen.keys);
        }
    }

    pub fn size(&self) -> usize {
        self.peers.len()
    }
}
