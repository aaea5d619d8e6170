//! Brings a stranded client back: it pushes the servers that the probes have found, and wakes it.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use crate::agents::nomad::logic::servers::{Clusters, RoundOutcome, Standing, choice};
use crate::agents::nomad::logic::{Action, ClientMonitor, ServerTable};
use crate::engine::{Job, Plan};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Problem};

const PUSH: Backoff = Backoff { first: secs(1), max: secs(10) };
/// One wake is not enough, because a client that is stuck in a call to a dead server misses it.
const FAST_WAKE: Backoff = Backoff { first: millis(50), max: millis(500) };
const SLOW_WAKE: Backoff = Backoff { first: secs(10), max: secs(10) };
/// It outlasts the 40 s for which a client can be stuck on a silent server.
const URGENT_FOR: Duration = secs(45);
/// It bounds memory when a catalog churns through addresses during one long rescue.
const MAX_REMEMBERED: usize = 1000;

/// The client's condition decides when a rescue begins and ends.
#[derive(Debug, Default)]
pub struct Rescue {
    progress: Option<Progress>,
    /// The jobs outlive a rescue, because a push or a wake may still be open inside Nomad.
    push_job: Job,
    wake_job: Job,
}

/// What one rescue has found and done.
#[derive(Debug, Default)]
struct Progress {
    outcome: RoundOutcome,
    eligible: Vec<Endpoint>,
    /// When a server last appeared or got a leader. Retries are fast for a while after that.
    improved_at: Option<Instant>,
    ever_pushed: BTreeSet<Endpoint>,
    /// When the client last accepted a push.
    pushed_at: Option<Instant>,
    push_error: Option<Problem>,
    forwarding_since: Option<Instant>,
    has_closed: bool,
}

impl Rescue {
    pub fn begin(&mut self) {
        self.progress = Some(Progress::default());
    }

    pub fn end(&mut self) {
        self.progress = None;
    }

    /// Chooses again among the probed servers, because more is known of the client.
    pub fn reconsider(&mut self, table: &ServerTable, clusters: &Clusters) {
        if let Some(progress) = &mut self.progress {
            progress.eligible = choice::eligible(table, clusters);
        }
    }

    /// Cuts short the splay that a wake is waiting for.
    pub fn hurry(&mut self, clock: &mut Clock) {
        self.wake_job.run_now(clock);
    }

    /// The client's calls to a dead server have just failed, and it is asleep in its backoff.
    pub fn connections_closed(&mut self, clock: &mut Clock) {
        let Some(progress) = &mut self.progress else { return };
        if !mem::replace(&mut progress.has_closed, true) {
            progress.improved_at = Some(clock.now);
            self.wake_job.run_now(clock);
        }
    }

    /// Chooses among the servers of the round that has just ended.
    pub fn round_ended(&mut self, table: &ServerTable, clusters: &Clusters, clock: &mut Clock) {
        let Some(progress) = &mut self.progress else { return };
        let eligible = choice::eligible(table, clusters);
        if eligible != progress.eligible {
            tracing::debug!("the eligible servers are [{}]", some_of(&eligible));
        }
        let outcome = RoundOutcome::of(table, &eligible);
        let has_changed = outcome != progress.outcome;
        let refusal_has_ended = has_changed && progress.outcome == RoundOutcome::Refusal;
        let is_new =
            |server| !progress.eligible.contains(server) && !progress.ever_pushed.contains(server);
        let has_improved = match eligible.is_empty() {
            true => has_changed && outcome == RoundOutcome::Election,
            false => {
                progress.eligible.is_empty() || refusal_has_ended || eligible.iter().all(is_new)
            }
        };
        if has_improved {
            progress.improved_at = Some(clock.now);
            self.wake_job.run_now(clock);
        }
        if refusal_has_ended {
            self.push_job.run_now(clock);
        }
        if eligible.is_empty() {
            (progress.push_error, progress.forwarding_since) = (None, None);
        }
        (progress.outcome, progress.eligible) = (outcome, eligible);
    }

    /// Call it only for a client that is stranded.
    pub fn plan_push(
        &mut self,
        client: &mut ClientMonitor,
        table: &ServerTable,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let progress = self.progress.as_mut();
        let Some(progress) = progress.filter(|it| it.is_push_useful(client, table, clock)) else {
            return;
        };
        // Only a server that has never been pushed skips the backoff, so a flapping one cannot.
        if progress.eligible.iter().any(|server| !progress.ever_pushed.contains(server)) {
            self.push_job.run_now(clock);
        }
        let push = Action::Push(progress.eligible.clone());
        if !self.push_job.is_due(clock) || !plan.allows(&push) {
            return;
        }
        // The client may have recovered since it was last read, and must then be left alone.
        if !client.is_fresh(clock) {
            return client.refresh(clock);
        }
        plan.start_if_due(&mut self.push_job, clock, || push);
        if progress.ever_pushed.len() > MAX_REMEMBERED {
            progress.ever_pushed.clear();
        }
        progress.ever_pushed.extend(progress.eligible.iter().cloned());
    }

    pub fn pushed(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.push_job.retry(self.outcome().or_slower(PUSH), Duration::ZERO, clock);
        let Some(progress) = &mut self.progress else { return };
        progress.push_error = outcome.err();
        if progress.push_error.is_none() && progress.pushed_at.replace(clock.now).is_none() {
            progress.improved_at = Some(clock.now);
            self.wake_job.run_now(clock);
        }
    }

    pub fn plan_wake(
        &mut self,
        client: &ClientMonitor,
        table: &ServerTable,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let is_useful =
            self.progress.as_ref().is_some_and(|it| it.is_wake_useful(client, table, clock));
        if is_useful && !self.push_job.is_running() {
            plan.start_if_due(&mut self.wake_job, clock, || Action::Wake);
        }
    }

    pub fn woke(&mut self, forwarded: bool, splay: Duration, clock: &mut Clock) {
        let usual = if self.is_urgent(clock.now) { FAST_WAKE } else { SLOW_WAKE };
        self.wake_job.retry(self.outcome().or_slower(usual), splay, clock);
        if let Some(progress) = &mut self.progress {
            progress.forwarding_since =
                forwarded.then(|| progress.forwarding_since.unwrap_or(clock.now));
        }
    }

    /// Whether the client would find a server of its cluster if it lost its connection. For a client
    /// that has had no cluster yet, any eligible server counts.
    pub fn has_another_server(
        &self,
        client: &ClientMonitor,
        table: &ServerTable,
        clusters: &Clusters,
        now: Instant,
    ) -> bool {
        // Our own push can put a server of a new cluster on the client's list.
        let is_list_its_own = self.pushed_at().is_none() && client.heartbeat().is_some();
        let is_own = |server: &Endpoint| {
            (is_list_its_own || clusters.record.own_servers.contains(server))
                && !clusters.is_kept_out(server)
        };
        let known = client.known_servers().iter().filter(|server| is_own(server));
        let wanted = if clusters.record.own.is_some() { Standing::Own } else { Standing::Unproven };
        let probed =
            table.probes().filter(|(server, it)| clusters.standing(server, it) == Some(wanted));
        let mut servers = known.chain(probed.map(|(server, _)| &server.address));
        servers.any(|server| table.has_just_answered(server, now))
    }

    pub fn is_under_way(&self) -> bool {
        self.progress.is_some()
    }

    /// Whether things have improved so lately that retries should be fast.
    pub fn is_urgent(&self, now: Instant) -> bool {
        self.progress.as_ref().and_then(|it| it.improved_at).is_some_and(|at| now < at + URGENT_FOR)
    }

    pub fn outcome(&self) -> RoundOutcome {
        self.progress.as_ref().map(|progress| progress.outcome).unwrap_or_default()
    }

    /// The servers that the client may be given.
    pub fn eligible(&self) -> &[Endpoint] {
        self.progress.as_ref().map_or(&[], |progress| &progress.eligible)
    }

    pub fn pushed_at(&self) -> Option<Instant> {
        self.progress.as_ref()?.pushed_at
    }

    /// Since when every call forwarded through the client has reached a leader.
    pub fn forwarding_since(&self) -> Option<Instant> {
        self.progress.as_ref()?.forwarding_since
    }

    pub fn push_error(&self) -> Option<&Problem> {
        self.progress.as_ref()?.push_error.as_ref()
    }
}

impl Progress {
    fn is_push_useful(
        &self,
        client: &ClientMonitor,
        table: &ServerTable,
        clock: &mut Clock,
    ) -> bool {
        let known = client.known_servers();
        let has_them = !known.is_empty() && known.iter().all(|one| self.eligible.contains(one));
        !self.eligible.is_empty()
            && !has_them
            && table.has_fresh_round(clock.now)
            && client.accepts_calls()
            && !self.may_have_recovered_unseen(client, table, clock)
    }

    /// A read that stalls hides the heartbeats of a client that has found a server by now.
    fn may_have_recovered_unseen(
        &self,
        client: &ClientMonitor,
        table: &ServerTable,
        clock: &mut Clock,
    ) -> bool {
        let Some(since) = client.reading_since().filter(|_| client.is_stalled(clock)) else {
            return false;
        };
        let answers =
            |one| table.has_answered_since(one, since) || table.has_just_answered(one, clock.now);
        self.pushed_at.is_some()
            || self.forwarding_since.is_some()
            || client.known_servers().iter().any(answers)
    }

    fn is_wake_useful(
        &self,
        client: &ClientMonitor,
        table: &ServerTable,
        clock: &mut Clock,
    ) -> bool {
        // Each wake that gets through causes a heartbeat, which a stalled read cannot show us.
        if self.forwarding_since.is_some() && client.is_stalled(clock) {
            return false;
        }
        if self.eligible.is_empty() {
            // With no list to probe, the client's own is all that there is.
            return self.has_closed && table.probes().next().is_none();
        }
        // When ACLs hide the client's list, the exec= entry may have filled it.
        let may_know_one = match client.accepts_calls() {
            true => client.known_servers().iter().any(|server| self.eligible.contains(server)),
            false => client.has_servers(),
        };
        may_know_one || self.pushed_at.is_some()
    }
}

#[cfg(test)]
mod tests;
