//! A list of servers that is the same on every host that saw the same catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use ring::digest;
use serde::{Deserialize, Serialize};

use super::text::hex;
use super::{Details, Endpoint};

/// Of two with one address, the first in this order is kept. Release 0.1.0 saves neither of the
/// optional fields, and ignores them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Server {
    pub address: Endpoint,
    /// It is listed only because of `accept_critical`, or until `remove_after` has passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_failing: bool,
    pub node: String,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Arc<Details>>,
}

impl Server {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let meta = self.meta.iter().flat_map(|(key, value)| [key, value]);
        let details = self.details.iter().flat_map(|details| {
            let node_meta = details.node_meta.iter().flat_map(|(key, value)| [key, value]);
            node_meta.chain([&details.id, &details.datacenter])
        });
        let texts = self.tags.iter().chain(meta).chain(details);
        256 + self.node.len() + texts.map(|text| 32 + text.len()).sum::<usize>()
    }
}

impl From<Endpoint> for Server {
    fn from(address: Endpoint) -> Self {
        let (node, tags, meta) = Default::default();
        Self { address, is_failing: false, node, tags, meta, details: None }
    }
}

/// Sorted by address, with each address once. Cheap to clone, and to compare with a clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<Server>>")]
pub struct ServerSet(Arc<[Arc<Server>]>);

impl ServerSet {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Server>> {
        self.0.iter()
    }

    pub fn addresses(&self) -> impl ExactSizeIterator<Item = &Endpoint> {
        self.iter().map(|server| &server.address)
    }

    pub fn get(&self, address: &Endpoint) -> Option<&Arc<Server>> {
        self.0.get(self.0.binary_search_by(|server| server.address.cmp(address)).ok()?)
    }

    pub fn contains(&self, address: &Endpoint) -> bool {
        self.get(address).is_some()
    }

    /// Those whose address `other` lacks. Both are sorted, so one pass finds them.
    pub fn without<'a>(&'a self, other: &Self) -> impl Iterator<Item = &'a Arc<Server>> {
        let mut others = other.addresses().peekable();
        self.iter().filter(move |server| {
            while others.next_if(|address| **address < server.address).is_some() {}
            others.next_if_eq(&&server.address).is_none()
        })
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The digest of its JSON. It takes one server at a time, because a list can have megabytes.
    pub fn sha256(&self) -> String {
        let (mut hash, mut json) = (digest::Context::new(&digest::SHA256), Vec::new());
        hash.update(b"[");
        for (place, server) in self.iter().enumerate() {
            json.clear();
            json.extend((place > 0).then_some(b','));
            let _ = serde_json::to_writer(&mut json, server);
            hash.update(&json);
        }
        hash.update(b"]");
        hex(hash.finish().as_ref())
    }

    /// Equal addresses give equal numbers, in every release.
    pub fn fingerprint(&self) -> u32 {
        let mut hash = digest::Context::new(&digest::SHA256);
        for address in self.addresses() {
            hash.update(format!("{address}\n").as_bytes());
        }
        hash.finish().as_ref().first_chunk().copied().map_or(0, u32::from_be_bytes)
    }
}

impl From<Vec<Arc<Server>>> for ServerSet {
    fn from(mut servers: Vec<Arc<Server>>) -> Self {
        servers.sort();
        servers.dedup_by(|later, first| later.address == first.address);
        Self(servers.into())
    }
}

impl FromIterator<Endpoint> for ServerSet {
    fn from_iter<I: IntoIterator<Item = Endpoint>>(addresses: I) -> Self {
        addresses.into_iter().map(|address| Arc::new(address.into())).collect::<Vec<_>>().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::sha256_hex;

    #[test]
    fn a_set_without_another_has_what_only_it_has() {
        let set = |bits: u8| -> ServerSet {
            let ports = (1..=4).filter(|port| bits >> (port - 1) & 1 == 1);
            ports.map(|port| format!("a:{port}").parse().unwrap()).collect()
        };
        for (one, other) in (0..16).flat_map(|one| (0..16).map(move |other| (one, other))) {
            let rest = Vec::from_iter(set(one).without(&set(other)).cloned());
            assert_eq!(ServerSet::from(rest), set(one & !other));
        }
    }

    #[test]
    fn the_digest_is_that_of_the_json_which_earlier_releases_saved() {
        for count in 0..3 {
            let list: ServerSet =
                (1..=count).map(|port| format!("a:{port}").parse().unwrap()).collect();
            assert_eq!(list.sha256(), sha256_hex(&serde_json::to_vec(&list).unwrap()));
        }
    }
}
