//! Notices that all of a client's servers are gone, before its heartbeat is overdue.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Action;
use super::evidence::Evidence;
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::{Endpoint, View};

/// A push may rest on the silence, so it is checked this often. That burdens no live server.
const SILENCE_LASTS: Duration = secs(1);

#[derive(Debug, Default)]
pub struct Lost {
    job: Job,
    /// Servers of which none answered, and since when.
    silent: Option<(Vec<Endpoint>, Instant)>,
    was_suspect: bool,
    /// Registered servers that the client did not know, as of the last change in the catalog.
    strangers: BTreeSet<Endpoint>,
    /// A stranger has appeared, and none of the client's servers has answered since.
    may_be_replaced: bool,
}

/// Whether Consul says that none of the client's servers is healthy.
fn is_suspect(known: &[Endpoint], view: &View) -> bool {
    let Some(selection) = &view.current else { return false };
    !known.is_empty() && !known.iter().any(|server| selection.healthy.contains(server))
}

fn strangers(known: &[Endpoint], view: &View) -> BTreeSet<Endpoint> {
    let listed = view.current.iter().flat_map(|it| it.healthy.iter().chain(it.failing.iter()));
    listed.map(|server| &server.address).filter(|one| !known.contains(one)).cloned().collect()
}

impl Lost {
    pub fn plan(
        &mut self,
        evidence: &Evidence,
        view: &View,
        catalog_changed: bool,
        splay: Duration,
        clock: &mut Clock,
    ) -> Option<Action> {
        let known = evidence.known_servers();
        if catalog_changed {
            // A replacement can register well before Consul notices that the old servers are dead.
            // One answer settles it, so a new server costs a healthy host a single probe.
            let strangers = strangers(known, view);
            self.may_be_replaced |= !known.is_empty() && !strangers.is_subset(&self.strangers);
            self.strangers = strangers;
        }
        let is_suspect = self.may_be_replaced || is_suspect(known, view);
        let was_suspect = std::mem::replace(&mut self.was_suspect, is_suspect);
        if !self.was_suspect {
            self.silent = None;
            return None;
        }
        if catalog_changed || !was_suspect {
            self.job.hurry_within(splay, clock);
        }
        self.job.start(clock).then(|| Action::ProbeKnown(known.to_vec()))
    }

    pub fn probed(
        &mut self,
        silent: Option<Vec<Endpoint>>,
        evidence: &Evidence,
        clock: &mut Clock,
    ) {
        self.may_be_replaced &= silent.is_some();
        if silent.as_ref() != self.silent.as_ref().map(|(servers, _)| servers) {
            self.silent = silent.map(|servers| (servers, clock.now));
        }
        // A catalog that spells addresses differently is suspect for ever. The TTL grows with the
        // fleet, so this keeps the probes as rare as the heartbeats.
        let rarely = evidence.last_ttl.max(secs(30));
        let longest = if self.is_confirmed(evidence) { SILENCE_LASTS } else { rarely };
        self.job.retry(Backoff { first: millis(250), longest }, Duration::ZERO, clock);
    }

    pub fn is_confirmed(&self, evidence: &Evidence) -> bool {
        self.silent.as_ref().is_some_and(|(servers, since)| {
            // A later heartbeat shows that the client can reach what we cannot.
            servers == evidence.known_servers()
                && !evidence.heartbeat().is_some_and(|heartbeat| heartbeat.came_after(*since))
        })
    }

    pub fn is_probing(&self) -> bool {
        self.job.is_running()
    }
}
