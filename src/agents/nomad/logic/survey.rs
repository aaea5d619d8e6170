//! Probes the servers outside a rescue, rarely, to learn their clusters and certificates.
//!
//! A server that the client knows is of its cluster, so a new one in the catalog costs a healthy
//! host two probes: of that server, and of one of the client's own to compare it with.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::client::ClientMonitor;
use super::probe_round::ProbeRound;
use super::servers::{MAX_PROBED, candidate_at};
use super::{Action, Candidate, ProbeResult, RoundId};
use crate::engine::{Job, ServerView};
use crate::model::Endpoint;
use crate::model::time::{Backoff, Clock, secs};

/// Follows the rotation of keys and certificates.
const PERIOD: Duration = secs(60 * 60);
/// While some server cannot say which cluster it is of.
const WHILE_UNSURE: Backoff = Backoff { first: secs(2), max: PERIOD };

#[derive(Debug, Default)]
pub struct Survey {
    job: Job,
    round: Option<ProbeRound>,
    rounds_started: u64,
    /// The listed servers, as of the last turn.
    listed: BTreeSet<Endpoint>,
    revision: u64,
    /// The next round is only for servers that the client does not know.
    is_partial: bool,
    /// Of the last round, unless a rescue has known better since.
    pub results: Vec<(Candidate, ProbeResult)>,
}

impl Survey {
    /// Has every server probed soon.
    pub fn repeat(&mut self, splay: Duration, clock: &mut Clock) {
        self.is_partial = false;
        self.job.run_within(splay, clock);
    }

    /// `is_client_identified` says that the cluster of the client's own servers is known.
    pub fn plan(
        &mut self,
        client: &ClientMonitor,
        view: &ServerView,
        is_client_identified: bool,
        splay: Duration,
        clock: &mut Clock,
    ) -> Vec<Action> {
        let known = client.known_servers();
        if mem::replace(&mut self.revision, view.revision) != view.revision {
            let before =
                mem::replace(&mut self.listed, view.servers.addresses().cloned().collect());
            if self.listed.difference(&before).any(|server| !known.contains(server)) {
                self.is_partial = is_client_identified && self.rounds_started > 0;
                self.job.run_within(splay, clock);
            }
        }
        if !view.has_answer() || !self.job.is_due(clock) {
            return Vec::new();
        }
        self.job.start(clock);
        self.rounds_started += 1;
        let own_count = if mem::take(&mut self.is_partial) { 1 } else { MAX_PROBED };
        let mut servers = clock.sample(known, own_count);
        servers.extend(
            clock.sample(view.servers.addresses().filter(|one| !known.contains(one)), MAX_PROBED),
        );
        let candidates = servers.into_iter().map(|server| candidate_at(server, view)).collect();
        let id = RoundId::Survey(self.rounds_started);
        let (round, probes) =
            ProbeRound::start(id, candidates, Vec::new(), &client.profile(), clock);
        self.round = Some(round);
        probes
    }

    pub fn server_probed(
        &mut self,
        id: RoundId,
        candidate: Candidate,
        result: ProbeResult,
        clock: &Clock,
    ) {
        if let Some(round) = &mut self.round {
            round.record(id, candidate, result, None, clock.now);
        }
    }

    /// Says whether a round has just ended. `recheck_in` is for when a problem or a warning rests
    /// on its results.
    pub fn finish_round(
        &mut self,
        recheck_in: impl Fn(&[(Candidate, ProbeResult)]) -> Option<Duration>,
        splay: Duration,
        clock: &mut Clock,
    ) -> bool {
        let Some(round) = self.round.take_if(|round| round.is_over(clock)) else { return false };
        self.results = round.into_results();
        let is_unsure = |(_, result): &(_, _)| {
            matches!(result, ProbeResult::Silent(_) | ProbeResult::Leaderless)
        };
        match recheck_in(&self.results) {
            Some(span) => self.job.finish(clock.about(span), clock),
            None if self.results.iter().any(is_unsure) => {
                self.is_partial = true;
                self.job.retry(WHILE_UNSURE, splay, clock)
            }
            None => self.job.finish(clock.about(PERIOD), clock),
        }
        true
    }

    pub fn is_probing(&self) -> bool {
        self.job.is_running()
    }
}
