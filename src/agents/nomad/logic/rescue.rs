//! Brings a stranded client back: find servers that answer, push them, and wake it.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use super::client::ClientMonitor;
use super::clusters::{Clusters, Standing};
use super::dead_servers::DeadServers;
use super::probe_round::ProbeRound;
use super::{Action, Candidate, ClientProfile, ProbeResult, Rank, RoundId, servers};
use crate::engine::{Job, ServerView};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Problem, ServerSet};

/// An older probe may name a server that has gone silent since, and would block a push.
const PROBES_VALID_FOR: Duration = secs(3);
/// While no server answers, probes burden no server.
const PROBE_WHILE_SILENT: Backoff = Backoff { first: millis(100), max: secs(1) };
const PROBE_WHILE_ANSWERING: Backoff = Backoff { first: millis(500), max: secs(4) };
/// A probe of a leaderless server itself waits for the election, so the next follows at once.
const PROBE_DURING_ELECTION: Backoff = Backoff { first: millis(50), max: millis(50) };
/// For probes, pushes and wakes alike. It is as rare as the client's own attempts.
const WHILE_REFUSED: Backoff = Backoff { first: secs(30), max: secs(30) };
const PUSH: Backoff = Backoff { first: secs(1), max: secs(10) };
/// One wake is not enough: a client stuck in a call to a dead server misses it.
const FAST_WAKE: Backoff = Backoff { first: millis(50), max: millis(500) };
const SLOW_WAKE: Backoff = Backoff { first: secs(10), max: secs(10) };
/// Outlasts the 40 s for which a client can be stuck on a silent server.
const FAST_FOR: Duration = secs(45);
/// Bounds memory when a catalog churns through addresses during one long rescue.
const MAX_REMEMBERED: usize = 1000;

/// Servers are probed in rounds throughout both active phases. Either ends early if the client
/// stops, or can no longer be read.
#[derive(Debug, Default)]
enum Phase {
    /// Ends when the client is stranded.
    #[default]
    Idle,
    /// Ends when the client accepts a push, or heartbeats without one.
    Searching(Progress),
    /// Ends with a heartbeat after the last push. Until then, the client is woken.
    AwaitingHeartbeat { progress: Progress, pushed_at: Instant },
}

/// What one rescue has found and done.
#[derive(Debug, Default)]
struct Progress {
    results: Vec<(Candidate, ProbeResult)>,
    probed_at: Option<Instant>,
    eligible: Vec<Endpoint>,
    /// When a server last appeared or got a leader. Retries are fast for a while after that.
    improved_at: Option<Instant>,
    ever_pushed: BTreeSet<Endpoint>,
    push_error: Option<Problem>,
    forwarding_since: Option<Instant>,
    has_closed: bool,
}

#[derive(Debug, Default)]
pub struct Rescue {
    phase: Phase,
    probe_job: Job,
    round: Option<ProbeRound>,
    rounds_started: u64,
    /// The catalog has changed since the latest round began.
    are_probes_outdated: bool,
    push_job: Job,
    wake_job: Job,
}

impl Phase {
    fn progress(&self) -> Option<&Progress> {
        match self {
            Self::Idle => None,
            Self::Searching(progress) | Self::AwaitingHeartbeat { progress, .. } => Some(progress),
        }
    }

    fn progress_mut(&mut self) -> Option<&mut Progress> {
        match self {
            Self::Idle => None,
            Self::Searching(progress) | Self::AwaitingHeartbeat { progress, .. } => Some(progress),
        }
    }

    fn has_pushed(&self) -> bool {
        matches!(self, Self::AwaitingHeartbeat { .. })
    }
}

impl Rescue {
    pub fn begin(&mut self, splay: Duration, clock: &mut Clock) {
        if !self.is_under_way() {
            tracing::debug!("the rescue begins, with a random delay of up to {splay:.1?}");
            self.phase = Phase::Searching(Progress::default());
            self.probe_again(splay, clock);
        }
    }

    pub fn end(&mut self) {
        if self.is_under_way() {
            tracing::debug!("the rescue ends");
            self.phase = Phase::Idle;
        }
    }

    /// Chooses again among the probed servers, because more is known of the client.
    pub fn reconsider(&mut self, clusters: &Clusters) {
        if let Some(progress) = self.phase.progress_mut() {
            progress.eligible = servers::eligible(&progress.results, clusters);
        }
    }

    pub fn probe_again(&mut self, splay: Duration, clock: &mut Clock) {
        self.are_probes_outdated = true;
        self.probe_job.run_within(splay, clock);
    }

    /// Cuts short any splay that a step is waiting for.
    pub fn hurry(&mut self, clock: &mut Clock) {
        if self.is_under_way() && !self.is_refused() {
            self.probe_job.run_now(clock);
            self.wake_job.run_now(clock);
        }
    }

    /// The client's calls to a dead server have just failed, and it is asleep in its backoff.
    pub fn connections_closed(&mut self, clock: &mut Clock) {
        let Some(progress) = self.phase.progress_mut() else { return };
        if !mem::replace(&mut progress.has_closed, true) {
            progress.improved_at = Some(clock.now);
            self.wake_job.run_now(clock);
        }
    }

    /// `silent` has the servers that are known not to answer.
    pub fn plan_probes(
        &mut self,
        view: &ServerView,
        fallback: &[Endpoint],
        silent: &[Endpoint],
        client: &ClientProfile,
        clock: &mut Clock,
    ) -> Vec<Action> {
        if !self.is_under_way() || !self.probe_job.is_due(clock) {
            return Vec::new();
        }
        self.probe_job.start(clock);
        self.are_probes_outdated = false;
        self.rounds_started += 1;
        let mut candidates = servers::candidates(view, clock);
        servers::add_fallback(&mut candidates, fallback, view, clock);
        let silent = self.silent().chain(silent).cloned().collect();
        let id = RoundId::Rescue(self.rounds_started);
        let (round, probes) = ProbeRound::start(id, candidates, silent, client, clock);
        self.round = Some(round);
        probes
    }

    pub fn server_probed(
        &mut self,
        id: RoundId,
        candidate: Candidate,
        result: ProbeResult,
        clusters: &Clusters,
        now: Instant,
    ) {
        if let Some(round) = &mut self.round {
            let standing = clusters.standing(&candidate, &result);
            round.record(id, candidate, result, standing, now);
        }
    }

    /// Chooses among the probed servers, if the round under way is over.
    pub fn finish_round(
        &mut self,
        clusters: &mut Clusters,
        list: &ServerSet,
        splay: Duration,
        clock: &mut Clock,
    ) {
        let finished = self.round.take_if(|round| round.is_over(clock));
        let Some(mut results) = finished.map(ProbeRound::into_results) else { return };
        let Some(progress) = self.phase.progress_mut() else {
            return self.probe_job.finish(Duration::ZERO, clock);
        };
        clusters.learn(&results, None, list, clock.now);
        clusters.disregard_refusals_by_others(&mut results);
        let eligible = servers::eligible(&results, clusters);
        if eligible != progress.eligible {
            tracing::debug!("the eligible servers are [{}]", some_of(&eligible));
        }
        let is_electing = eligible.is_empty() && servers::any_leaderless(&results);
        let was_refused =
            servers::refusal(&progress.results).is_some() && servers::refusal(&results).is_none();
        let is_unheard_of =
            |server| !progress.eligible.contains(server) && !progress.ever_pushed.contains(server);
        let is_new_chance =
            progress.eligible.is_empty() || was_refused || eligible.iter().all(is_unheard_of);
        let found_one = is_new_chance && !eligible.is_empty();
        if found_one || (is_electing && !servers::any_leaderless(&progress.results)) {
            progress.improved_at = Some(clock.now);
            self.wake_job.run_now(clock);
        }
        if was_refused {
            self.push_job.run_now(clock);
        }
        let backoff = if is_electing && progress.retries_fast(clock.now) {
            PROBE_DURING_ELECTION
        } else if servers::refusal(&results).is_some() {
            WHILE_REFUSED
        } else if results.iter().all(|(_, result)| matches!(result, ProbeResult::Silent(_))) {
            PROBE_WHILE_SILENT
        } else {
            PROBE_WHILE_ANSWERING
        };
        self.probe_job.retry(backoff, splay, clock);
        if eligible.is_empty() {
            (progress.push_error, progress.forwarding_since) = (None, None);
        }
        (progress.results, progress.eligible, progress.probed_at) =
            (results, eligible, Some(clock.now));
    }

    fn is_push_useful(&self, client: &ClientMonitor, clock: &mut Clock) -> bool {
        let Some(progress) = self.phase.progress() else { return false };
        let known = client.known_servers();
        let has_them = !known.is_empty() && known.iter().all(|one| progress.eligible.contains(one));
        let is_current = progress.probed_at.is_some_and(|at| clock.now <= at + PROBES_VALID_FOR);
        // A stalled read hides the heartbeats of a client that may have found a server by now.
        let may_have_one = self.phase.has_pushed()
            || progress.any_answered(known)
            || progress.forwarding_since.is_some();
        !progress.eligible.is_empty()
            && !has_them
            && is_current
            && client.accepts_calls()
            && !(may_have_one && client.is_stalled(clock))
    }

    pub fn plan_push(&mut self, client: &mut ClientMonitor, clock: &mut Clock) -> Option<Action> {
        if !self.is_push_useful(client, clock) {
            return None;
        }
        let progress = self.phase.progress_mut()?;
        // Only a server that has never been pushed skips the backoff, so a flapping one cannot.
        if progress.eligible.iter().any(|server| !progress.ever_pushed.contains(server)) {
            self.push_job.run_now(clock);
        }
        if !self.push_job.is_due(clock) {
            return None;
        }
        // The client may have recovered since it was last read, and must then be left alone.
        if !client.is_fresh(clock) {
            client.refresh(clock);
            return None;
        }
        self.push_job.start(clock);
        if progress.ever_pushed.len() > MAX_REMEMBERED {
            progress.ever_pushed.clear();
        }
        progress.ever_pushed.extend(progress.eligible.iter().cloned());
        Some(Action::Push(progress.eligible.clone()))
    }

    pub fn pushed(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.push_job.retry(
            if self.is_refused() { WHILE_REFUSED } else { PUSH },
            Duration::ZERO,
            clock,
        );
        let is_first = !self.phase.has_pushed();
        let Some(progress) = self.phase.progress_mut() else { return };
        progress.push_error = outcome.err();
        if progress.push_error.is_some() {
            return;
        }
        if is_first {
            progress.improved_at = Some(clock.now);
            self.wake_job.run_now(clock);
        }
        self.phase =
            Phase::AwaitingHeartbeat { progress: mem::take(progress), pushed_at: clock.now };
    }

    pub fn plan_wake(&mut self, client: &ClientMonitor, clock: &mut Clock) -> Option<Action> {
        let progress = self.phase.progress()?;
        // Each wake that gets through causes a heartbeat, which a stalled read cannot show us.
        if progress.forwarding_since.is_some() && client.is_stalled(clock) {
            return None;
        }
        // When ACLs hide the client's list, the exec= entry may have filled it.
        let may_know_one = match client.accepts_calls() {
            true => client.known_servers().iter().any(|server| progress.eligible.contains(server)),
            false => client.has_servers(),
        };
        let is_useful = match progress.eligible.is_empty() {
            // With no list to probe, the client's own is all that there is.
            true => progress.has_closed && progress.results.is_empty(),
            false => may_know_one || self.phase.has_pushed(),
        };
        if !is_useful || self.push_job.is_running() || !self.wake_job.is_due(clock) {
            return None;
        }
        self.wake_job.start(clock);
        Some(Action::Wake)
    }

    pub fn woke(&mut self, forwarded: bool, splay: Duration, clock: &mut Clock) {
        let is_fast =
            self.phase.progress().is_some_and(|progress| progress.retries_fast(clock.now));
        let backoff = match is_fast {
            _ if self.is_refused() => WHILE_REFUSED,
            true => FAST_WAKE,
            false => SLOW_WAKE,
        };
        self.wake_job.retry(backoff, splay, clock);
        if let Some(progress) = self.phase.progress_mut() {
            progress.forwarding_since =
                forwarded.then(|| progress.forwarding_since.unwrap_or(clock.now));
        }
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Phase::Idle)
    }

    pub fn has_pushed(&self) -> bool {
        self.phase.has_pushed()
    }

    /// Whether the client has accepted a push that no heartbeat has followed.
    pub fn awaits_heartbeat(&self, client: &ClientMonitor) -> bool {
        let Phase::AwaitingHeartbeat { pushed_at, .. } = self.phase else { return false };
        !client.heartbeat().is_some_and(|heartbeat| heartbeat.came_after(pushed_at))
    }

    /// The servers that the client may be given.
    pub fn eligible(&self) -> &[Endpoint] {
        self.phase.progress().map_or(&[], |progress| &progress.eligible)
    }

    /// A server may be about to become eligible, or we cannot tell yet. Being listed says nothing:
    /// a starting server registers its service before its checks, and so passes for a moment.
    pub fn is_undecided(&self) -> bool {
        self.phase.progress().is_some_and(|progress| {
            self.are_probes_outdated
                || !self.has_probed()
                || servers::any_leaderless(&progress.results)
        })
    }

    /// The servers that did not answer in the latest round.
    fn silent(&self) -> impl Iterator<Item = &Endpoint> {
        let results = self.results().iter();
        let silent = results.filter(|(_, result)| matches!(result, ProbeResult::Silent(_)));
        silent.map(|(server, _)| &server.address)
    }

    /// A round has ended, and found no eligible server that Consul lists or has listed.
    pub fn needs_fallback(&self) -> bool {
        self.phase.progress().is_some_and(|progress| {
            let is_eligible_and_listed = |(server, _): &(Candidate, _)| {
                server.rank != Rank::Fallback && progress.eligible.contains(&server.address)
            };
            progress.probed_at.is_some() && !progress.results.iter().any(is_eligible_and_listed)
        })
    }

    /// Whether a server of the client's cluster has just passed a probe, and not died since. For a
    /// client that has had no cluster yet, any eligible server counts.
    pub fn has_found_own_cluster(
        &self,
        clusters: &Clusters,
        dead: &DeadServers,
        now: Instant,
    ) -> bool {
        let wanted = if clusters.has_own() { Standing::Own } else { Standing::Unproven };
        self.phase.progress().is_some_and(|progress| {
            let mut results = progress.results.iter().filter(|(it, _)| !dead.has(&it.address));
            progress.probed_at.is_some_and(|at| now <= at + PROBES_VALID_FOR)
                && results.any(|(server, result)| clusters.standing(server, result) == Some(wanted))
        })
    }

    /// A round has ended, and no other is under way.
    pub fn has_probed(&self) -> bool {
        self.phase.progress().is_some_and(|progress| progress.probed_at.is_some())
            && self.round.is_none()
    }

    /// Since when every call forwarded through the client has reached a leader.
    pub fn forwarding_since(&self) -> Option<Instant> {
        self.phase.progress()?.forwarding_since
    }

    pub fn push_error(&self) -> Option<&Problem> {
        self.phase.progress()?.push_error.as_ref()
    }

    /// Of the latest round.
    pub fn results(&self) -> &[(Candidate, ProbeResult)] {
        self.phase.progress().map_or(&[], |progress| &progress.results)
    }

    /// The servers turn this host away, and each further attempt is only an error in their logs.
    fn is_refused(&self) -> bool {
        servers::refusal(self.results()).is_some()
    }
}

impl Progress {
    fn any_answered(&self, servers: &[Endpoint]) -> bool {
        self.results.iter().any(|(server, result)| {
            !matches!(result, ProbeResult::Silent(_)) && servers.contains(&server.address)
        })
    }

    fn retries_fast(&self, now: Instant) -> bool {
        self.improved_at.is_some_and(|since| now < since + FAST_FOR)
    }
}
