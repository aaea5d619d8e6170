//! Compares the published keys with Docker, and finds the writes that make them match.

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;

use crate::agents::swarm::logic::records::{
    self, Cluster, NodeRecord, NodeState, VERSION, decode, encode, node_key,
};
use crate::agents::swarm::logic::{ListedNode, Swarm};
use crate::consul::{KvEntry, KvWrite};
use crate::model::{Problem, Secret};

const MAX_REMOVALS_KEPT: usize = 1000;

/// The keys as they were read, by name.
pub struct KvSnapshot<'a> {
    pub service: &'a str,
    entries: HashMap<&'a str, &'a KvEntry>,
}

impl<'a> KvSnapshot<'a> {
    pub fn new(service: &'a str, entries: &'a [KvEntry]) -> Result<Self, Problem> {
        records::check_formats(entries)?;
        let entries = entries.iter().map(|entry| (entry.key.as_str(), entry)).collect();
        Ok(Self { service, entries })
    }

    pub fn entry(&self, key: &str) -> Option<&'a KvEntry> {
        self.entries.get(key).copied()
    }

    pub fn decoded<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        decode(&self.entry(key)?.value)
    }

    pub fn owner(&self) -> Option<Cluster> {
        self.decoded(&records::cluster_key(self.service))
    }

    pub fn is_handed_over_to(&self, cluster: &str) -> bool {
        let entry = self.entry(&records::handover_key(self.service));
        entry.is_some_and(|entry| entry.value.expose().trim() == cluster)
    }

    /// The write that makes `key` hold `value`, unless it does already.
    pub fn set(&self, key: String, value: Secret) -> Option<KvWrite> {
        let entry = self.entry(&key);
        let differs = entry.is_none_or(|entry| entry.value != value);
        differs.then(|| records::replace(key, entry, value))
    }

    /// The keys under `folder`, by the rest of their names.
    fn under(&self, folder: &str) -> BTreeMap<&'a str, &'a KvEntry> {
        let all = self.entries.iter();
        all.filter_map(|(key, entry)| Some((key.strip_prefix(folder)?, *entry))).collect()
    }

    /// The claim to the name. Each write of what the swarm publishes depends on it, and must follow it.
    pub fn claim(&self, swarm: &Swarm, nodes: &[ListedNode]) -> Option<KvWrite> {
        let addresses = nodes.iter().filter_map(|node| node.manager.as_ref()?.address.clone());
        let mut managers: Vec<_> = addresses.collect();
        managers.sort();
        let cluster = Cluster { version: VERSION, id: swarm.id.clone(), managers };
        self.set(records::cluster_key(self.service), encode(&cluster))
    }

    /// `hosts_of` gives the hosts that share a node, or `None` to leave its record's as they are.
    pub fn node_changes(
        &self,
        cluster: &str,
        nodes: &[ListedNode],
        hosts_of: impl Fn(&str) -> Option<Vec<String>>,
    ) -> Vec<KvWrite> {
        let set = |id: &str, state, pruned, hosts| {
            let record =
                NodeRecord { version: VERSION, cluster: cluster.to_owned(), state, pruned, hosts };
            self.set(node_key(self.service, id), encode(&record))
        };
        let mut unlisted = self.under(&node_key(self.service, ""));
        let mut being_pruned = self.under(&records::pruning_key(self.service, ""));
        let mut writes = Vec::new();
        for node in nodes {
            being_pruned.remove(node.id.as_str());
            let old = unlisted.remove(node.id.as_str());
            let Some(is_ready) = node.is_ready else { continue };
            let state = if is_ready { NodeState::Ready } else { NodeState::Down };
            let old_hosts = || Some(decode::<NodeRecord>(&old?.value)?.hosts);
            let hosts = hosts_of(&node.id).or_else(old_hosts).unwrap_or_default();
            writes.extend(set(&node.id, state, false, hosts));
        }
        let mut removals = Vec::new();
        for (id, entry) in unlisted {
            let Some(old) = decode::<NodeRecord>(&entry.value) else { continue };
            let pruned = old.pruned || being_pruned.contains_key(id);
            if old.cluster == cluster {
                writes.extend(set(id, NodeState::Removed, pruned, Vec::new()));
            }
            if old.state == NodeState::Removed {
                // Kept even from an earlier swarm, for a worker that has yet to hear of it.
                removals.push(entry);
            } else if old.cluster != cluster {
                writes.push(KvWrite::Delete { key: entry.key.clone() });
            }
        }
        removals.sort_by_key(|entry| std::cmp::Reverse(entry.index));
        let oldest = removals.into_iter().skip(MAX_REMOVALS_KEPT);
        let spent = oldest.chain(being_pruned.into_values());
        writes.extend(spent.map(|entry| KvWrite::Delete { key: entry.key.clone() }));
        writes
    }
}
