//! What the operator is told about other clusters, and which of them `rejoin adopt` may accept.

use super::Evidence;
use crate::agents::nomad::logic::servers::Sighting;
use crate::agents::nomad::logic::{ClientInfo, ProbeResult};
use crate::model::text::some_of;
use crate::model::{Problem, Reason};

impl Evidence<'_> {
    pub fn offers(&self) -> Vec<Sighting> {
        if self.condition.is_stranded() && self.rescue.eligible().is_empty() {
            self.withheld_clusters()
        } else if self.condition.is_heartbeating() {
            Vec::from_iter(self.stray_in_use().cloned())
        } else {
            Vec::new()
        }
    }

    /// The clusters that answer a rescue's probes, and that the client may not be given.
    fn withheld_clusters(&self) -> Vec<Sighting> {
        let Self { table, clusters, .. } = self;
        if !table.has_round() {
            return Vec::new();
        }
        let others = clusters.seen().iter().filter(|it| !clusters.record.is_own(&it.cluster));
        let mut others: Vec<_> = others.cloned().collect();
        let unasked = table.probes().filter(|(server, result)| {
            **result == ProbeResult::PortOpen && clusters.is_kept_out(&server.address)
        });
        let unasked: Vec<_> = unasked.map(|(server, _)| server.address.clone()).collect();
        if others.is_empty() && !unasked.is_empty() {
            others.push(Sighting::of_addresses(unasked));
        }
        others
    }

    /// The cluster that the client heartbeats to, if it has run beside the client's own.
    fn stray_in_use(&self) -> Option<&Sighting> {
        let record = &self.clusters.record;
        self.clusters.current().filter(|it| record.is_other(&it.cluster))
    }

    /// For a stranded client that has no eligible server.
    pub(super) fn unknown_cluster(&self) -> Option<Problem> {
        let offers = self.withheld_clusters();
        let servers = some_of(offers.iter().flat_map(|offer| &offer.servers));
        let problem = |message: String| Problem::new(Reason::UnknownCluster, message);
        let cluster = match &offers[..] {
            [] => return None,
            [only] => &only.cluster,
            several => {
                let count = several.len();
                let message = format!(
                    "rejoin found {count} clusters, and none is known as this client's own: {servers}"
                );
                return Some(problem(message).hint("Stop or deregister the servers that do not belong. If this remains, run `rejoin adopt nomad`."));
            }
        };
        let record = &self.clusters.record;
        let doubt = match &record.own {
            _ if self.clusters.seen().is_empty() => {
                "its servers do not say which cluster they belong to"
            }
            Some(own) if !own.has_keys() || !cluster.has_keys() => {
                "rejoin cannot tell whether it is the client's own, because Nomad before 1.7 does not identify its cluster"
            }
            _ if record.is_other(cluster) => {
                "it ran at the same time as the client's own cluster, so it is a different one"
            }
            Some(own) if cluster.size() < own.size() => {
                "it is smaller than the client's own cluster"
            }
            _ => "other servers still answer, or pass their checks",
        };
        let message =
            format!("rejoin does not move the client to the cluster of {servers}: {doubt}");
        Some(problem(message).hint(
            "Bring the client's own servers back. If this cluster has replaced them, run `rejoin adopt nomad`.",
        ))
    }

    /// For a client that heartbeats.
    pub(super) fn wrong_cluster(&self, client: &ClientInfo) -> Option<Problem> {
        let Self { clusters, list, .. } = self;
        let current = clusters.current().filter(|it| !clusters.record.is_own(&it.cluster))?;
        let elsewhere = clusters.seen().iter().filter(|it| !it.cluster.is_same(&current.cluster));
        let listed = some_of(elsewhere.flat_map(|it| &it.servers).filter(|it| list.contains(it)));
        let joined = some_of(&current.servers);
        let (message, hint) = if self.stray_in_use().is_some() {
            (
                format!("the client sends heartbeats to {joined}, which is not in its own cluster"),
                "If the client belongs there, run `rejoin adopt nomad`. Otherwise stop those servers, or restart the client.",
            )
        } else if listed.is_empty() {
            return None;
        } else if client.is_own_only_server {
            (
                format!(
                    "the client has joined its own one-node server instead of the cluster of {listed}"
                ),
                "Remove the server block from this host's Nomad config, empty its data_dir, and restart it.",
            )
        } else {
            (
                format!(
                    "the client sends heartbeats to {joined}, but Consul lists another cluster: {listed}"
                ),
                "Correct service and tags, or remove the other cluster's servers from the client's config and restart it.",
            )
        };
        Some(Problem::new(Reason::WrongCluster, message).hint(hint))
    }

    /// A stray beside the client's cluster does no harm, and is not reported. But if it is the larger,
    /// the client's own may be the stray.
    pub(super) fn several_clusters(&self) -> Option<Problem> {
        let record = &self.clusters.record;
        let own = record.own.as_ref().filter(|_| self.condition.is_heartbeating())?;
        let larger = self
            .clusters
            .seen()
            .iter()
            .filter(|it| record.is_other(&it.cluster) && it.cluster.size() > own.size());
        let larger = some_of(larger.flat_map(|it| &it.servers).filter(|it| self.list.contains(it)));
        let message = format!(
            "the service also lists {larger}, from another cluster that is larger than the client's own; rejoin leaves the client where it is"
        );
        (!larger.is_empty()).then(|| Problem::new(Reason::SeveralClusters, message))
    }
}
