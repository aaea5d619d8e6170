//! Knows which cluster is this client's, and keeps other clusters' servers away from it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::cluster_record::Exclusion;
use super::{Candidate, ClusterId, ClusterRecord, ProbeResult, Rank};
use crate::agents::nomad::logic::ClientInfo;
use crate::model::text::some_of;
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason, ServerSet};

pub const FORGET_HINT: &str = "Bring this client's servers back. To move it to the other cluster, stop rejoin, delete nomad.cluster.json from its state folder, and start it.";

/// How long our own cluster gets to return, before one that looks like a stray is offered.
const SMALLER_WAITS: Duration = secs(5 * 60);
const MAX_OTHERS: usize = 16;

/// How far a server that answers is trusted, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Own,
    /// We have no cluster yet, or it is of a new one, or it cannot be asked.
    Unproven,
    /// It turned our probe away. The client's own certificate may still be better than ours.
    LastResort,
}

/// The cluster behind the servers that the client is heartbeating to.
#[derive(Debug)]
struct Current {
    servers: Vec<Endpoint>,
    cluster: ClusterId,
    is_listed: bool,
}

#[derive(Debug, Default)]
pub struct Clusters {
    pub record: ClusterRecord,
    region: Option<String>,
    current: Option<Current>,
    /// With no cluster of our own, the largest of several.
    largest: Option<ClusterId>,
    /// Listed servers that have a leader, of a cluster that the client is not in.
    elsewhere: BTreeSet<Endpoint>,
    /// Servers of a new cluster that looks like a stray, and since when there have been any.
    waiting: BTreeSet<Endpoint>,
    smaller_since: Option<Instant>,
    has_smaller_waited: bool,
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

    pub fn has_own(&self) -> bool {
        self.record.own.is_some()
    }

    /// Says whether the region has changed.
    pub fn client_was_read(&mut self, client: &ClientInfo) -> bool {
        let is_still_there = |current: &mut Current| {
            current.servers.iter().any(|one| client.known_servers.contains(one))
        };
        if self.current.take_if(|current| !is_still_there(current)).is_some() {
            self.elsewhere.clear();
        }
        if let Some(current) = &mut self.current {
            current.servers.clone_from(&client.known_servers);
        }
        self.note_own_servers();
        self.region.replace(client.region.clone()).as_ref() != Some(&client.region)
    }

    /// Each heartbeat names the cluster's servers, and that needs no probe.
    fn note_own_servers(&mut self) {
        let Some(current) = self.current.as_ref().filter(|it| self.is_own(&it.cluster)) else {
            return;
        };
        self.record.own_servers = current.servers.iter().cloned().collect();
        self.record.excluded.retain(|server, _| !current.servers.contains(server));
    }

    pub fn has_identified_the_client(&self) -> bool {
        self.current.is_some()
    }

    /// The cluster that the client heartbeats to.
    pub fn current(&self) -> Option<&ClusterId> {
        self.current.as_ref().map(|current| &current.cluster)
    }

    pub fn is_own(&self, cluster: &ClusterId) -> bool {
        self.record.own.as_ref().is_some_and(|own| own.is_same(cluster))
    }

    fn is_other(&self, cluster: &ClusterId) -> bool {
        let is_smaller_of_several =
            cluster.is_known() && self.largest.as_ref().is_some_and(|it| !it.is_same(cluster));
        !self.is_own(cluster)
            && (is_smaller_of_several || self.record.others.iter().any(|it| it.is_same(cluster)))
    }

    /// `None` for a server that the client must not be given.
    pub fn standing(&self, server: &Candidate, result: &ProbeResult) -> Option<Standing> {
        let is_doubtful = server.rank == Rank::Failing || self.is_kept_out(&server.address);
        match result {
            ProbeResult::Silent(_) | ProbeResult::Leaderless => None,
            ProbeResult::PortOpen => (!is_doubtful).then_some(Standing::Unproven),
            ProbeResult::Refuses(_) => (!is_doubtful).then_some(Standing::LastResort),
            ProbeResult::Ready(info) if !info.serves(self.region()) => None,
            ProbeResult::Ready(info) if self.is_own(&info.cluster) => Some(Standing::Own),
            ProbeResult::Ready(info) => {
                let may_use = !self.is_other(&info.cluster) && !self.must_wait(&server.address);
                may_use.then_some(Standing::Unproven)
            }
        }
    }

    pub fn is_kept_out(&self, server: &Endpoint) -> bool {
        self.record.excluded.contains_key(server) || self.must_wait(server)
    }

    fn must_wait(&self, server: &Endpoint) -> bool {
        !self.has_smaller_waited && self.waiting.contains(server)
    }

    /// Takes in one round of probes. `joined` is the client, if it heartbeats on time to the servers
    /// that it names.
    pub fn learn(
        &mut self,
        results: &[(Candidate, ProbeResult)],
        joined: Option<&ClientInfo>,
        list: &ServerSet,
        now: Instant,
    ) {
        let mut alive = Vec::new();
        for (Candidate { address, .. }, result) in results {
            match result.info() {
                Some(info) if !info.serves(self.region()) => {
                    self.record.excluded.insert(address.clone(), Exclusion::OtherRegion);
                }
                Some(info) if info.cluster.is_known() => alive.push((address, &info.cluster)),
                Some(_) => drop(self.record.excluded.remove(address)),
                None => {}
            }
        }
        self.find_largest(&alive, list);
        if let Some(client) = joined {
            self.identify(client, &alive, list);
        }
        self.take_back_previous(&alive);
        self.note_others(&alive);
        self.waiting.retain(|server| list.contains(server));
        self.sort_servers(&alive, now);
        self.exclude_refusers(results, &alive);
        self.record.excluded.retain(|server, _| {
            list.contains(server) || results.iter().any(|(it, _)| it.address == *server)
        });
    }

    fn find_largest(&mut self, alive: &[(&Endpoint, &ClusterId)], list: &ServerSet) {
        let listed = || {
            alive.iter().filter(|(server, _)| list.contains(server)).map(|(_, cluster)| *cluster)
        };
        // Of equal ones it takes the last by address, so that all hosts choose the same.
        let largest = listed().max_by_key(|cluster| cluster.size());
        let is_one_of_several =
            |largest: &&ClusterId| listed().any(|other| !other.is_same(largest));
        self.largest = largest.filter(is_one_of_several).filter(|_| !self.has_own()).cloned();
        self.record.was_chosen_by_size |= self.largest.is_some();
    }

    fn identify(
        &mut self,
        client: &ClientInfo,
        alive: &[(&Endpoint, &ClusterId)],
        list: &ServerSet,
    ) {
        let known = &client.known_servers;
        let found =
            alive.iter().find(|(server, _)| known.contains(server)).map(|(_, it)| (*it).clone());
        // A server in the client's own agent may not be probed.
        let own_agent =
            client.is_own_only_server.then(|| ClusterId::new(Vec::new(), known.iter().cloned()));
        let Some(cluster) = found.or(own_agent) else { return };
        let listed = || alive.iter().filter(|(server, _)| list.contains(server));
        self.elsewhere =
            listed().filter(|(_, it)| !it.is_same(&cluster)).map(|(it, _)| (*it).clone()).collect();
        let is_listed = known.iter().any(|one| list.contains(one))
            || listed().any(|(_, it)| it.is_same(&cluster));
        if client.is_own_only_server && self.largest.as_ref().is_some_and(|it| it.is_same(&cluster))
        {
            // It won a tie, but any other cluster is likelier to be the real one.
            self.largest = listed().map(|(_, it)| *it).find(|it| !it.is_same(&cluster)).cloned();
        }
        if !self.is_own(&cluster)
            && !self.is_other(&cluster)
            && is_listed
            && !client.is_own_only_server
        {
            self.record.previous = self.record.own.replace(cluster.clone());
            self.record.own_servers.clear();
            self.largest = None;
        }
        self.current = Some(Current { servers: known.clone(), cluster, is_listed });
        self.note_own_servers();
    }

    fn take_back_previous(&mut self, alive: &[(&Endpoint, &ClusterId)]) {
        let others: Vec<_> = alive.iter().filter(|(_, cluster)| !self.is_own(cluster)).collect();
        let has_returned =
            |previous: &mut ClusterId| others.iter().any(|(_, it)| it.is_same(previous));
        if let Some(previous) = self.record.previous.take_if(has_returned) {
            self.record.others.extend(self.record.own.replace(previous));
            self.record.own_servers.clear();
        }
    }

    fn note_others(&mut self, alive: &[(&Endpoint, &ClusterId)]) {
        let Some((_, own)) = alive.iter().find(|(_, cluster)| self.is_own(cluster)) else { return };
        self.record.own.iter_mut().for_each(|known| known.update(own));
        for (_, cluster) in alive.iter().filter(|(_, cluster)| !cluster.is_same(own)) {
            self.record.others.retain(|known| !known.is_same(cluster));
            self.record.others.insert(0, (*cluster).clone());
        }
        self.record.others.truncate(MAX_OTHERS);
    }

    fn sort_servers(&mut self, alive: &[(&Endpoint, &ClusterId)], now: Instant) {
        for (server, cluster) in alive {
            self.waiting.remove(server);
            self.record.excluded.remove(server);
            if self.is_other(cluster) {
                self.record.excluded.insert((*server).clone(), Exclusion::OtherCluster);
                self.record.own_servers.remove(server);
            } else if self.record.own.as_ref().is_some_and(|own| cluster.looks_stray_beside(own)) {
                self.waiting.insert((*server).clone());
            }
        }
        self.smaller_since = (!self.waiting.is_empty()).then(|| self.smaller_since.unwrap_or(now));
        self.has_smaller_waited =
            self.smaller_since.is_some_and(|since| now >= since + SMALLER_WAITS);
    }

    /// A server whose TLS differs, while ours take us, cannot be asked for its cluster.
    fn exclude_refusers(
        &mut self,
        results: &[(Candidate, ProbeResult)],
        alive: &[(&Endpoint, &ClusterId)],
    ) {
        if !alive.iter().any(|(_, cluster)| self.is_own(cluster)) {
            return;
        }
        for (Candidate { address, .. }, result) in results {
            let refuses_tls = matches!(result, ProbeResult::Refuses(why) if why.is_about_tls());
            if refuses_tls && !self.record.own_servers.contains(address) {
                self.record.excluded.insert(address.clone(), Exclusion::OtherCluster);
            }
        }
    }

    /// That another cluster's server refuses us says nothing about this host's TLS.
    pub fn disregard_refusals_by_others(&self, results: &mut [(Candidate, ProbeResult)]) {
        for (server, result) in results {
            if matches!(result, ProbeResult::Refuses(_)) && self.is_kept_out(&server.address) {
                *result = ProbeResult::PortOpen;
            }
        }
    }

    /// The list for the drop-in. It is empty only if `list` is.
    pub fn servers_to_write(&self, list: &ServerSet) -> ServerSet {
        if self.record.excluded.is_empty() && self.waiting.is_empty() {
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

    /// The client heartbeats to a cluster that is known not to be its own.
    pub fn is_client_astray(&self) -> bool {
        // A cluster that Consul does not list can only be the operator's own choice.
        self.has_own()
            && self.current.as_ref().is_some_and(|it| it.is_listed && self.is_other(&it.cluster))
    }

    /// For a client that heartbeats.
    pub fn wrong_cluster(&self, client: &ClientInfo) -> Option<Problem> {
        let current = self.current.as_ref().filter(|current| !self.is_own(&current.cluster))?;
        let (joined, listed) = (some_of(&current.servers), some_of(&self.elsewhere));
        let problem =
            |message: String, hint| Some(Problem::new(Reason::WrongCluster, message).hint(hint));
        if self.is_client_astray() {
            problem(
                format!(
                    "the client sends heartbeats to {joined}, which is not in the client's own \
                     cluster"
                ),
                FORGET_HINT,
            )
        } else if self.elsewhere.is_empty() {
            None
        } else if client.is_own_only_server {
            problem(
                format!(
                    "the client has joined its own one-node server instead of the cluster of \
                     {listed}"
                ),
                "Remove the server block from this host's Nomad config, empty its data_dir, and restart it.",
            )
        } else {
            problem(
                format!(
                    "the client sends heartbeats to {joined}, but Consul lists another cluster: \
                     {listed}"
                ),
                "Correct service and tags, or remove the other cluster's servers from the client's config and restart it.",
            )
        }
    }

    /// A stray beside a cluster that we were already in does no harm, and is not reported. But if it
    /// is the larger, ours may be the stray.
    pub fn several_clusters(&self, list: &ServerSet) -> Option<Problem> {
        let ClusterRecord { own, others, .. } = &self.record;
        let is_outnumbered =
            own.as_ref().is_some_and(|own| others.iter().any(|it| it.size() > own.size()));
        let choice = if is_outnumbered {
            "keeps the smaller one that the client is in"
        } else {
            "prefers the largest"
        };
        let excluded = self.record.excluded.iter();
        let strays = excluded
            .filter(|(server, why)| **why == Exclusion::OtherCluster && list.contains(server));
        let strays = some_of(strays.map(|(server, _)| server));
        ((self.record.was_chosen_by_size || is_outnumbered) && !strays.is_empty()).then(|| {
            let message = format!(
                "the service lists several clusters; rejoin {choice}, and leaves out {strays}"
            );
            Problem::new(Reason::SeveralClusters, message)
        })
    }
}

#[cfg(test)]
mod tests;
