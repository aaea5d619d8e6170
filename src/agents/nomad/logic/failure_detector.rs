//! Notices that all of a client's servers are gone, before its heartbeat is overdue.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use super::Action;
use super::client::ClientMonitor;
use crate::engine::{Job, ServerView};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Reason};

/// A push may rest on the silence, so it is checked this often. That burdens no live server.
const WHILE_SILENT: Duration = secs(1);
/// A live server has mostly answered by then.
const SLOW_AFTER: Duration = millis(100);

#[derive(Debug, Default)]
pub struct FailureDetector {
    job: Job,
    /// Servers of which none answered, and since when.
    silent: Option<(Vec<Endpoint>, Instant)>,
    /// When the latest probe ended, if a server answered it.
    pub answered_at: Option<Instant>,
    was_suspect: bool,
    /// Registered servers that the client did not know, as of the last change in the catalog.
    new_servers: BTreeSet<Endpoint>,
    /// A new server has appeared, and none of the client's servers has answered since.
    may_be_replaced: bool,
}

/// Whether Consul says that none of the client's servers is healthy, or has lost all of its own,
/// which often share their hosts.
fn is_suspect(known: &[Endpoint], view: &ServerView) -> bool {
    let is_doubted = match &view.current {
        Some(selection) => !known.iter().any(|server| selection.healthy.contains(server)),
        None => view.problem.as_ref().is_some_and(|it| it.reason == Reason::ConsulAgentStranded),
    };
    !known.is_empty() && is_doubted
}

fn new_servers(known: &[Endpoint], view: &ServerView) -> BTreeSet<Endpoint> {
    let listed = view.current.iter().flat_map(|it| it.healthy.iter().chain(it.failing.iter()));
    listed.map(|server| &server.address).filter(|one| !known.contains(one)).cloned().collect()
}

impl FailureDetector {
    pub fn plan(
        &mut self,
        client: &ClientMonitor,
        view: &ServerView,
        catalog_changed: bool,
        splay: Duration,
        clock: &mut Clock,
    ) -> Option<Action> {
        let known = client.known_servers();
        if catalog_changed {
            // A replacement can register well before Consul notices that the old servers are dead.
            // One answer settles it, so a new server costs a healthy host a single probe.
            let new_servers = new_servers(known, view);
            self.may_be_replaced |= !known.is_empty() && !new_servers.is_subset(&self.new_servers);
            self.new_servers = new_servers;
        }
        let is_suspect = self.may_be_replaced || is_suspect(known, view);
        let was_suspect = mem::replace(&mut self.was_suspect, is_suspect);
        if !is_suspect {
            self.silent = None;
            return None;
        }
        if catalog_changed || !was_suspect {
            self.job.run_within(splay, clock);
        }
        if !self.job.is_due(clock) {
            return None;
        }
        self.job.start(clock);
        Some(Action::ProbeKnown(known.to_vec()))
    }

    pub fn probed(
        &mut self,
        silent: Option<Vec<Endpoint>>,
        client: &ClientMonitor,
        clock: &mut Clock,
    ) {
        self.may_be_replaced &= silent.is_some();
        self.answered_at = silent.is_none().then_some(clock.now);
        if silent.as_ref() != self.silent.as_ref().map(|(servers, _)| servers) {
            self.silent = silent.map(|servers| (servers, clock.now));
        }
        // A catalog that spells addresses differently is suspect for ever. The TTL grows with the
        // fleet, so this keeps the probes as rare as the heartbeats.
        let rarely = client.last_ttl.max(secs(30));
        let max = if self.is_confirmed(client) { WHILE_SILENT } else { rarely };
        self.job.retry(Backoff { first: millis(250), max }, Duration::ZERO, clock);
    }

    /// Our own probes pause while the client cannot be read, so any other probe may end a silence.
    pub fn heard_from(&mut self, server: &Endpoint) {
        self.silent.take_if(|(servers, _)| servers.contains(server));
    }

    pub fn is_confirmed(&self, client: &ClientMonitor) -> bool {
        self.silent.as_ref().is_some_and(|(servers, since)| {
            // A later heartbeat shows that the client can reach what we cannot.
            servers == client.known_servers()
                && !client.heartbeat().is_some_and(|heartbeat| heartbeat.came_after(*since))
        })
    }

    pub fn silent(&self) -> &[Endpoint] {
        self.silent.as_ref().map_or(&[], |(servers, _)| servers)
    }

    pub fn is_suspicious(&self) -> bool {
        self.was_suspect
    }

    /// The probe under way looks likely to find that no server answers.
    pub fn is_probe_slow(&self, clock: &mut Clock) -> bool {
        self.job.has_run_for(SLOW_AFTER, clock)
    }

    pub fn is_probing(&self) -> bool {
        self.job.is_running()
    }
}
