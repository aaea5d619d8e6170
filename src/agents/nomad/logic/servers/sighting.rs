//! Groups the servers of one round of probes by their cluster.

use super::{Candidate, ClusterId, ProbeResult};
use crate::model::{Endpoint, Offer};

/// A cluster, and the servers at which it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub cluster: ClusterId,
    pub servers: Vec<Endpoint>,
}

impl Sighting {
    /// The clusters that have a leader, say who they are, and serve the region.
    pub fn of_round(results: &[(Candidate, ProbeResult)], region: Option<&str>) -> Vec<Self> {
        let mut seen: Vec<Self> = Vec::new();
        for (Candidate { address, .. }, result) in results {
            let info = result.info().filter(|it| it.serves(region) && it.cluster.is_known());
            let Some(cluster) = info.map(|info| &info.cluster) else { continue };
            match seen.iter_mut().find(|it| it.cluster.is_same(cluster)) {
                Some(same) => {
                    same.cluster.update(cluster);
                    same.servers.push(address.clone());
                }
                None => {
                    seen.push(Self { cluster: cluster.clone(), servers: vec![address.clone()] })
                }
            }
        }
        seen
    }

    /// For servers that cannot be asked, whose addresses are all that we know.
    pub fn of_addresses(servers: Vec<Endpoint>) -> Self {
        Self { cluster: ClusterId::new(Vec::new(), servers.iter().cloned()), servers }
    }

    pub fn has(&self, server: &Endpoint) -> bool {
        self.servers.contains(server) || self.cluster.has_peer(server)
    }

    pub fn to_offer(&self) -> Offer {
        Offer { id: self.cluster.name(), servers: self.servers.clone() }
    }
}
