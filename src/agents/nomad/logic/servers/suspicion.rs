//! Notices that all of a client's servers are gone, before its heartbeat is overdue.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use super::ServerTable;
use crate::agents::nomad::logic::pace::ask_period;
use crate::agents::nomad::logic::{Action, ClientMonitor};
use crate::engine::{Job, Plan, ServerView};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Reason};

/// A push may rest on the silence, so it is checked this often. That burdens no live server.
const WHILE_SILENT: Duration = secs(1);
/// A live server has usually answered within this time.
const SLOW_AFTER: Duration = millis(100);

/// Consul raises it, and a quick dial of the client's servers confirms it.
#[derive(Debug, Default)]
pub struct Suspicion {
    job: Job,
    probed_at: Option<Instant>,
    is_raised: bool,
    revision: u64,
    /// The registered servers that the client did not know at that revision.
    new_servers: BTreeSet<Endpoint>,
    /// A new server has appeared, and none of the client's servers has answered since.
    may_be_replaced: bool,
}

/// Whether Consul says that none of the client's servers is healthy, or has lost all of its own,
/// which often share their hosts.
fn is_doubted(known: &[Endpoint], view: &ServerView) -> bool {
    match &view.current {
        Some(selection) => !known.iter().any(|server| selection.healthy.contains(server)),
        None => view.problem.as_ref().is_some_and(|it| it.reason == Reason::ConsulAgentStranded),
    }
}

fn new_servers(known: &[Endpoint], view: &ServerView) -> BTreeSet<Endpoint> {
    let listed = view.current.iter().flat_map(|it| it.healthy.iter().chain(it.failing.iter()));
    listed.map(|server| &server.address).filter(|one| !known.contains(one)).cloned().collect()
}

impl Suspicion {
    /// Call it while the client's heartbeat is in time.
    pub fn plan(
        &mut self,
        client: &ClientMonitor,
        view: &ServerView,
        table: &mut ServerTable,
        splay: Duration,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let known = client.known_servers();
        let has_changed = mem::replace(&mut self.revision, view.revision) != view.revision;
        if has_changed {
            // A replacement can register well before Consul notices that the old servers are dead.
            // One answer settles it, so a new server costs a healthy host a single probe.
            let new_servers = new_servers(known, view);
            self.may_be_replaced |= !known.is_empty() && !new_servers.is_subset(&self.new_servers);
            self.new_servers = new_servers;
        }
        let is_raised = !known.is_empty() && (self.may_be_replaced || is_doubted(known, view));
        let was_raised = mem::replace(&mut self.is_raised, is_raised);
        if !is_raised {
            return;
        }
        // Nobody probes while the client has no proof, and its servers may have returned meanwhile.
        let has_lapsed = !self.job.is_running()
            && self.probed_at.is_some_and(|at| clock.now > at + WHILE_SILENT + SLOW_AFTER)
            && self.is_confirmed(client, table);
        if !was_raised || has_lapsed {
            table.forget_silences(|server| known.contains(server));
        }
        if has_changed || !was_raised {
            self.job.run_within(splay, clock);
        }
        plan.start_if_due(&mut self.job, clock, || Action::ProbeKnown(known.to_vec()));
    }

    /// `outcome` is the first server to answer, or else all that were asked.
    pub fn probed(
        &mut self,
        outcome: Result<Endpoint, Vec<Endpoint>>,
        client: &ClientMonitor,
        table: &mut ServerTable,
        clock: &mut Clock,
    ) {
        self.probed_at = Some(clock.now);
        self.may_be_replaced &= outcome.is_err();
        match outcome {
            Ok(server) => table.note_answer(&server, clock.now),
            Err(servers) => servers.iter().for_each(|one| table.note_silence(one, clock.now)),
        }
        // A catalog that spells addresses differently than the client keeps it raised for ever.
        let is_confirmed = self.is_confirmed(client, table);
        let max = if is_confirmed { WHILE_SILENT } else { ask_period(client.last_ttl) };
        self.job.retry(Backoff { first: millis(250), max }, Duration::ZERO, clock);
    }

    /// Since when none of the client's servers has answered, if Consul doubts them too.
    pub fn silent_since(&self, client: &ClientMonitor, table: &ServerTable) -> Option<Instant> {
        self.is_raised.then(|| table.all_silent_since(client.known_servers()))?
    }

    /// A heartbeat after the silence began shows that the client can reach what we cannot.
    pub fn is_confirmed(&self, client: &ClientMonitor, table: &ServerTable) -> bool {
        self.silent_since(client, table).is_some_and(|since| !client.has_heartbeat_after(since))
    }

    /// New servers may have replaced the client's, and the next probe will tell.
    pub fn expects_replacement(&self) -> bool {
        self.is_raised && self.may_be_replaced
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised
    }

    /// The probe under way looks likely to find that no server answers.
    pub fn is_probe_slow(&self, clock: &mut Clock) -> bool {
        self.job.has_run_for(SLOW_AFTER, clock)
    }

    pub fn is_probing(&self) -> bool {
        self.job.is_running()
    }
}
