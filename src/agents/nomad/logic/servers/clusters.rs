//! Knows which cluster is this client's, and keeps other clusters' servers away from it.
//!
//! A cluster becomes the client's own when the client heartbeats to it, or on `rejoin adopt`. After
//! each round of probes, every server that is neither of that cluster nor of its plain successor is
//! excluded. Nothing here moves a client: only one that is stranded gets a push.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::cluster_record::Exclusion;
use super::{Candidate, ClusterId, ClusterRecord, ProbeResult, Rank, Sighting};
use crate::agents::nomad::logic::ClientInfo;
use crate::engine::ServerView;
use crate::engine::raft::RaftView;
use crate::model::time::secs;
use crate::model::{Endpoint, ServerSet};

/// A cluster that no probe has found for this long is forgotten. By then, a node's identity has
/// expired too.
const FORGET_AFTER: Duration = secs(24 * 60 * 60);

type Results = [(Candidate, ProbeResult)];

/// How far a server that answers is trusted, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Own,
    /// We have no cluster yet, or it is of the successor, or it cannot be asked.
    Unproven,
    /// It turned our probe away. The client's own certificate may still be better than ours.
    LastResort,
}

#[derive(Debug, Default)]
pub struct Clusters {
    pub record: ClusterRecord,
    region: Option<String>,
    /// The cluster that the client heartbeats to, with the servers that it names.
    current: Option<Sighting>,
    /// What the last round found.
    seen: Vec<Sighting>,
    /// By the name of each remembered cluster. It is not saved, so only time that we watched counts.
    missing_since: BTreeMap<String, Instant>,
}

impl Clusters {
    pub fn new(saved: Option<ClusterRecord>, selection: String, region: Option<String>) -> Self {
        let kept = saved.filter(|record| record.selection == selection);
        let record = kept.unwrap_or(ClusterRecord { selection, ..ClusterRecord::default() });
        Self { record, region, ..Self::default() }
    }

    pub fn region(&self) -> Option<&str> {
        self.region.as_deref()
    }

    pub fn current(&self) -> Option<&Sighting> {
        self.current.as_ref()
    }

    pub fn seen(&self) -> &[Sighting] {
        &self.seen
    }

    /// Says whether the region has changed.
    pub fn client_was_read(&mut self, client: &ClientInfo) -> bool {
        let known = &client.known_servers;
        self.current.take_if(|current| !current.servers.iter().any(|one| known.contains(one)));
        // Each heartbeat names the cluster's servers, and that needs no probe.
        if let Some(current) = &mut self.current {
            current.servers.clone_from(known);
            if self.record.is_own(&current.cluster) {
                self.record.make_own(current);
            }
        }
        self.region.replace(client.region.clone()).as_ref() != Some(&client.region)
    }

    /// The marks of the host's own cluster.
    pub fn marks(&self) -> &BTreeSet<String> {
        const NONE: &BTreeSet<String> = &BTreeSet::new();
        self.record.own.as_ref().map_or(NONE, ClusterId::keys)
    }

    /// `None` for a server that the client must not be given.
    pub fn standing(&self, server: &Candidate, result: &ProbeResult) -> Option<Standing> {
        match result {
            ProbeResult::Silent(_) | ProbeResult::Leaderless => None,
            ProbeResult::Ready(info) if !info.serves(self.region()) => None,
            ProbeResult::Ready(info) if self.record.is_own(&info.cluster) => Some(Standing::Own),
            _ if self.is_kept_out(&server.address) => None,
            ProbeResult::Ready(_) => Some(Standing::Unproven),
            _ if server.rank == Rank::Failing => None,
            ProbeResult::PortOpen => Some(Standing::Unproven),
            ProbeResult::Refuses(_) => Some(Standing::LastResort),
        }
    }

    pub fn is_kept_out(&self, server: &Endpoint) -> bool {
        self.record.excluded.contains_key(server)
    }

    /// Takes in one round of probes. `joined` is the client, if it heartbeats on time to the servers
    /// that it names.
    pub fn learn(
        &mut self,
        results: &Results,
        joined: Option<&ClientInfo>,
        view: &ServerView,
        now: Instant,
    ) {
        self.seen = Sighting::of_round(results, self.region());
        self.forget_the_gone(now);
        if let Some(client) = joined {
            self.identify(client, &view.servers);
        }
        self.record.note_alive_together(&self.seen);
        let successor = match &self.record.own {
            Some(own) => self.successor_of(own, results, view),
            None => self.largest(results, joined),
        };
        self.exclude_others(results, successor.cloned());
        self.record.excluded.retain(|server, _| {
            view.servers.contains(server) || results.iter().any(|(it, _)| it.address == *server)
        });
    }

    /// Takes the client's cluster from the last round, if it heartbeats to one of our own there.
    pub fn recognise(&mut self, client: &ClientInfo, list: &ServerSet) -> bool {
        let is_own = |it: &Sighting| self.record.is_own(&it.cluster);
        let is_in_use =
            |it: &Sighting| it.servers.iter().any(|one| client.known_servers.contains(one));
        let is_known = matches!(&self.seen[..], [only] if is_own(only) && is_in_use(only));
        if is_known {
            self.identify(client, list);
        }
        is_known
    }

    /// For a host that has only a server, when that has a leader.
    pub fn server_is_in(&mut self, RaftView { marks, peers, .. }: &RaftView) {
        let cluster = ClusterId::new(Vec::from_iter(marks.iter().cloned()), peers.iter().cloned());
        self.record.make_own(&Sighting { cluster: cluster.clone(), servers: peers.clone() });
        self.record.own.iter_mut().for_each(|own| own.update(&cluster));
    }

    fn forget_the_gone(&mut self, now: Instant) {
        let before = std::mem::take(&mut self.missing_since);
        self.record.retain(|cluster| {
            if self.seen.iter().any(|it| it.cluster.is_same(cluster)) {
                return true;
            }
            let since = before.get(&cluster.name()).copied().unwrap_or(now);
            self.missing_since.insert(cluster.name(), since);
            now < since + FORGET_AFTER
        });
    }

    fn identify(&mut self, client: &ClientInfo, list: &ServerSet) {
        let known = &client.known_servers;
        let seen = self.seen.iter().find(|it| it.servers.iter().any(|one| known.contains(one)));
        let cluster = match seen {
            Some(seen) => seen.cluster.clone(),
            // A server in the client's own agent may not be probed.
            None if client.is_own_only_server => ClusterId::new(Vec::new(), known.iter().cloned()),
            None => return,
        };
        let mut servers = known.iter().chain(seen.iter().flat_map(|it| &it.servers));
        // Nomad's own discovery can lead a client to a stray, so a heartbeat there proves nothing.
        let is_stray = client.is_own_only_server
            || (self.record.own.is_some() && self.record.is_other(&cluster));
        let current = self.current.insert(Sighting { cluster, servers: known.clone() });
        if self.record.is_own(&current.cluster)
            || (!is_stray && servers.any(|it| list.contains(it)))
        {
            self.record.make_own(current);
        }
    }

    /// The cluster that has replaced ours: the only one there is, new, and not smaller.
    fn successor_of(
        &self,
        own: &ClusterId,
        results: &Results,
        view: &ServerView,
    ) -> Option<&Sighting> {
        let [only] = &self.seen[..] else { return None };
        let is_of_region = |it: &ProbeResult| it.info().is_none_or(|it| it.serves(self.region()));
        let answering = results.iter().filter(|(_, it)| !it.is_silent() && is_of_region(it));
        // If Consul finds our servers healthy, it may be only this host that cannot reach them.
        let is_passing =
            |one: &&_| view.current.as_ref().is_some_and(|it| it.healthy.contains(one));
        let passing = self.record.own_servers.iter().filter(is_passing);
        let is_alone = answering.map(|(it, _)| &it.address).chain(passing).all(|it| only.has(it));
        let is_new = !self.record.is_other(&only.cluster);
        (is_alone && is_new && only.cluster.size() >= own.size()).then_some(only)
    }

    /// For a host with no cluster. The servers without a leader count as one more cluster.
    fn largest(&self, results: &Results, joined: Option<&ClientInfo>) -> Option<&Sighting> {
        let is_own_agent = |seen: &Sighting| {
            joined.is_some_and(|it| {
                it.is_own_only_server && it.known_servers.iter().any(|one| seen.has(one))
            })
        };
        let mut choices: Vec<_> =
            self.seen.iter().filter(|it| !self.record.is_other(&it.cluster)).collect();
        let merit = |it: &Sighting| (it.cluster.size().max(1), !is_own_agent(it));
        choices.sort_by_key(|it| merit(it));
        let largest = choices.pop()?;
        let leaderless = results
            .iter()
            .filter(|(server, it)| *it == ProbeResult::Leaderless && !largest.has(&server.address));
        let is_clear = choices.iter().all(|it| merit(it) < merit(largest));
        (is_clear && leaderless.count() < merit(largest).0).then_some(largest)
    }

    fn exclude_others(&mut self, results: &Results, successor: Option<Sighting>) {
        let record = &mut self.record;
        let is_own_alive = self.seen.iter().any(|it| record.is_own(&it.cluster));
        for (Candidate { address, .. }, result) in results {
            let is_stranger = record.own.is_some() && !record.own_servers.contains(address);
            let exclusion = match result {
                _ if successor.as_ref().is_some_and(|it| it.has(address)) => None,
                ProbeResult::Ready(info) if !info.serves(self.region.as_deref()) => {
                    Some(Exclusion::OtherRegion)
                }
                ProbeResult::Ready(info) if record.is_own(&info.cluster) => None,
                ProbeResult::Ready(info) if info.cluster.is_known() => {
                    Some(Exclusion::OtherCluster)
                }
                // These cannot be asked for their cluster, while ours could.
                ProbeResult::Ready(_) | ProbeResult::PortOpen => {
                    is_stranger.then_some(Exclusion::OtherCluster)
                }
                ProbeResult::Refuses(why) if why.is_about_tls() && is_stranger && is_own_alive => {
                    Some(Exclusion::OtherCluster)
                }
                _ => continue,
            };
            record.set_exclusion(address, exclusion);
        }
    }

    /// That another cluster's server refuses us says nothing about this host's TLS.
    pub fn disregard_refusals_by_others(&self, results: &mut Results) {
        for (server, result) in results {
            if matches!(result, ProbeResult::Refuses(_)) && self.is_kept_out(&server.address) {
                *result = ProbeResult::PortOpen;
            }
        }
    }

    /// The list for the drop-in. It is empty only if `list` is.
    pub fn servers_to_write(&self, list: &ServerSet) -> ServerSet {
        if self.record.excluded.is_empty() {
            return list.clone();
        }
        let kept: Vec<_> =
            list.iter().filter(|it| !self.is_kept_out(&it.address)).cloned().collect();
        let remembered = self.record.own_servers.iter().cloned().collect();
        [kept.into(), remembered]
            .into_iter()
            .find(|it: &ServerSet| !it.is_empty())
            .unwrap_or(list.clone())
    }
}

#[cfg(test)]
mod tests;
