//! Plans every probe of the servers. One round runs at a time, for a rescue or for a survey.

use std::mem;
use std::time::Duration;

use super::fallback::Fallback;
use super::liveness::LivenessChecks;
use super::round::Round;
use super::survey::{Occasion, Survey};
use super::{
    Candidate, ClientProfile, Clusters, Probe, ProbeResult, Rank, RoundId, ServerTable, Suspicion,
    choice,
};
use crate::agents::nomad::logic::{Action, ClientMonitor, Condition};
use crate::engine::{Job, Plan, ServerView};
use crate::model::Endpoint;
use crate::model::time::{Backoff, Clock, millis, secs};

/// What a rescue's round came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RoundOutcome {
    /// No server answers, or none has been probed yet.
    #[default]
    Silence,
    /// Every server that answers turns this host away.
    Refusal,
    /// No server is eligible, and some have no leader.
    Election,
    Answers,
}

impl RoundOutcome {
    pub fn of(table: &ServerTable, eligible: &[Endpoint]) -> Self {
        if eligible.is_empty() && table.any_leaderless() {
            Self::Election
        } else if table.refusal().is_some() {
            Self::Refusal
        } else if table.any_answered() {
            Self::Answers
        } else {
            Self::Silence
        }
    }

    /// Each attempt that the servers refuse is an error in their logs. So probes, pushes and wakes
    /// are then as rare as the client's own attempts.
    pub fn or_slower(self, usual: Backoff) -> Backoff {
        if self == Self::Refusal { Backoff { first: secs(30), max: secs(30) } } else { usual }
    }

    fn backoff(self, is_urgent: bool) -> Backoff {
        self.or_slower(match self {
            // These probes burden no server.
            Self::Silence => Backoff { first: millis(100), max: secs(1) },
            // A probe of a leaderless server waits for the election, so the next follows at once.
            Self::Election if is_urgent => Backoff { first: millis(50), max: millis(50) },
            _ => Backoff { first: millis(500), max: secs(4) },
        })
    }
}

#[derive(Debug)]
enum Purpose {
    Survey(Survey),
    Rescue {
        /// The view's revision on the last turn.
        revision: u64,
        /// There may be other servers than when the latest round began.
        is_outdated: bool,
    },
}

#[derive(Debug)]
pub struct Prober {
    pub suspicion: Suspicion,
    pub liveness: LivenessChecks,
    purpose: Purpose,
    job: Job,
    round: Option<Round>,
    rounds_started: u64,
    fallback: Fallback,
}

fn probe_of(round: RoundId, client: &ClientProfile) -> impl Fn(Candidate) -> Action {
    move |candidate| Action::ProbeServer { round, candidate, client: client.clone() }
}

impl Prober {
    pub fn new(fallback: Vec<Endpoint>) -> Self {
        Self {
            suspicion: Suspicion::default(),
            liveness: LivenessChecks::default(),
            purpose: Purpose::Survey(Survey::default()),
            job: Job::default(),
            round: None,
            rounds_started: 0,
            fallback: Fallback::new(fallback),
        }
    }

    pub fn begin_rescue(&mut self, view: &ServerView, splay: Duration, clock: &mut Clock) {
        self.switch_to(Purpose::Rescue { revision: view.revision, is_outdated: true });
        self.job.run_within(splay, clock);
    }

    pub fn end_rescue(&mut self) {
        self.switch_to(Purpose::Survey(Survey::default()));
    }

    /// For a rescue that has shown which cluster the client is in, so that nobody is asked again.
    pub fn skip_survey(&mut self, known: &[Endpoint], view: &ServerView, clock: &mut Clock) {
        self.purpose = Purpose::Survey(Survey::as_if_done(known, view, &mut self.job, clock));
    }

    /// A round that is under way is dropped. Its late results still show which servers answer.
    fn switch_to(&mut self, purpose: Purpose) {
        (self.purpose, self.job, self.round) = (purpose, Job::default(), None);
        self.fallback.forget();
    }

    /// Has every server probed again soon.
    pub fn repeat(&mut self, splay: Duration, clock: &mut Clock) {
        match &mut self.purpose {
            Purpose::Survey(survey) => survey.repeat(&mut self.job, splay, clock),
            Purpose::Rescue { is_outdated, .. } => {
                *is_outdated = true;
                self.job.run_within(splay, clock);
            }
        }
    }

    /// Cuts short the splay that a rescue's round is waiting for.
    pub fn hurry(&mut self, clock: &mut Clock) {
        self.job.run_now(clock);
    }

    pub fn forget_client(&mut self) {
        if let Purpose::Survey(survey) = &mut self.purpose {
            survey.forget_client();
        }
    }

    /// `eligible` are the servers that the rescue has chosen from the last round. A frugal round
    /// begins with one server, because the first heartbeat tells the client about the others.
    pub fn plan_rescue(
        &mut self,
        (view, table, eligible): (&ServerView, &ServerTable, &[Endpoint]),
        client: &ClientProfile,
        (splay, is_frugal): (Duration, bool),
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let Purpose::Rescue { revision, is_outdated } = &mut self.purpose else { return };
        let mut listed = table.probes().filter(|(server, _)| server.rank != Rank::Fallback);
        if table.has_round() && !listed.any(|(server, _)| eligible.contains(&server.address)) {
            self.fallback.plan(plan, clock);
        } else {
            self.fallback.forget();
        }
        if mem::replace(revision, view.revision) != view.revision {
            *is_outdated = true;
            self.job.run_within(splay, clock);
        }
        if self.job.is_due(clock) {
            *is_outdated = false;
            let mut candidates = choice::candidates(view, clock);
            choice::add_fallback(&mut candidates, self.fallback.addresses(), view, clock);
            let first =
                is_frugal.then(|| choice::most_promising(&candidates, table, clock)).flatten();
            let is_reserve = |it: &mut Candidate| first.as_ref().is_some_and(|first| first != it);
            let reserves = candidates.extract_if(.., is_reserve).collect();
            self.start_round(RoundId::Rescue, (candidates, true), client, plan, clock);
            self.round = self.round.take().map(|round| round.with_reserves(reserves));
        }
        if let Some(round) = &mut self.round {
            plan.extend(round.take_reserves(clock).into_iter().map(probe_of(round.id, client)));
        }
    }

    /// `is_identified` says that the cluster of the client's own servers has been found out.
    pub fn plan_survey(
        &mut self,
        (view, client, condition): (&ServerView, &ClientMonitor, &Condition),
        is_identified: bool,
        splay: Duration,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let Purpose::Survey(survey) = &mut self.purpose else { return };
        let occasion = Occasion { condition, known: client.known_servers(), is_identified, view };
        survey.notice_news(occasion, &mut self.job, splay, clock);
        if view.has_answer() && self.job.is_due(clock) {
            let round = survey.begin_round(occasion, clock);
            self.start_round(RoundId::Survey, round, &client.profile(), plan, clock);
        }
    }

    fn start_round(
        &mut self,
        id: fn(u64) -> RoundId,
        (candidates, is_whole): (Vec<Candidate>, bool),
        client: &ClientProfile,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        self.job.start(clock);
        self.rounds_started += 1;
        let round = id(self.rounds_started);
        plan.extend(candidates.iter().cloned().map(probe_of(round, client)));
        self.round = Some(Round::new(round, candidates, is_whole, clock));
    }

    pub fn server_probed(
        &mut self,
        (id, candidate, probe): (RoundId, Candidate, Probe),
        clusters: &Clusters,
        table: &mut ServerTable,
        clock: &mut Clock,
    ) {
        let server = &candidate.address;
        if !probe.result.is_silent() {
            table.note_answer(server, clock.now);
        } else if !table.is_dead(server) {
            table.note_silence(server, clock.now);
            self.liveness.check_now(server, clock);
        }
        table.note_raft(server, probe.raft);
        if let Some(ends) = probe.certificate_ends {
            table.note_certificate(server, ends);
        }
        if let Some(round) = self.round.as_mut().filter(|round| round.id == id) {
            // A survey waits for every server, so no result shortens its round.
            let standing = clusters.standing(&candidate, &probe.result);
            let standing = standing.filter(|_| matches!(id, RoundId::Rescue(_)));
            round.record(candidate, probe.result, standing, clock.now);
        }
    }

    pub fn fallback_resolved(&mut self, found: Vec<Endpoint>, splay: Duration, clock: &mut Clock) {
        let is_rescuing = matches!(self.purpose, Purpose::Rescue { .. });
        if self.fallback.resolved(found, splay, clock) && is_rescuing {
            self.repeat(Duration::ZERO, clock);
        }
    }

    /// The results of the round, if it is over, and whether it was whole. Follow it with
    /// `rescue_round_ended` or `survey_ended`.
    pub fn take_results(
        &mut self,
        table: &ServerTable,
        clock: &mut Clock,
    ) -> Option<(Vec<(Candidate, ProbeResult)>, bool)> {
        self.round.take_if(|round| round.is_over(table, clock)).map(Round::into_results)
    }

    pub fn rescue_round_ended(
        &mut self,
        outcome: RoundOutcome,
        is_urgent: bool,
        splay: Duration,
        clock: &mut Clock,
    ) {
        self.job.retry(outcome.backoff(is_urgent), splay, clock);
    }

    pub fn survey_ended(
        &mut self,
        results: &[(Candidate, ProbeResult)],
        recheck_in: Option<Duration>,
        splay: Duration,
        clock: &mut Clock,
    ) {
        if let Purpose::Survey(survey) = &mut self.purpose {
            survey.end_round(results, recheck_in, &mut self.job, splay, clock);
        }
    }

    /// Whether a rescue's round has ended, and no other is under way.
    pub fn has_searched(&self, table: &ServerTable) -> bool {
        table.has_round() && self.round.is_none()
    }

    /// Whether a rescue cannot tell yet which servers are eligible. Being listed says nothing: a
    /// starting server registers its service before its checks, and so passes for a moment.
    pub fn is_undecided(&self, table: &ServerTable) -> bool {
        let Purpose::Rescue { is_outdated, .. } = self.purpose else { return false };
        is_outdated || !self.has_searched(table) || table.any_leaderless()
    }

    /// Whether a single pass should wait for a probe that is not part of a rescue's round.
    pub fn is_busy(&self) -> bool {
        let is_surveying = matches!(self.purpose, Purpose::Survey(_)) && self.round.is_some();
        is_surveying || self.suspicion.is_probing() || self.fallback.is_resolving()
    }
}
