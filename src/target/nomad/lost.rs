//! Notices that all of a client's servers are gone, before its heartbeat is overdue.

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
}

/// Whether Consul says that none of the client's servers is healthy.
fn is_suspect(known: &[Endpoint], view: &View) -> bool {
    let Some(selection) = &view.current else { return false };
    !known.is_empty() && !known.iter().any(|server| selection.healthy.contains(server))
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
        let was_suspect = std::mem::replace(&mut self.was_suspect, is_suspect(known, view));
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
