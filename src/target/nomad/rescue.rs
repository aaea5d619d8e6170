//! Brings a stranded client back: find servers that answer, push them, and wake it.

use std::time::{Duration, Instant};

use super::Action;
use super::evidence::Evidence;
use super::survey::{self, Candidate, Finding};
use crate::problem::Problem;
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::Endpoint;
use crate::target::Scene;

/// A survey older than this may name a server that would now block a push.
const SURVEY_LASTS: Duration = secs(3);
/// While nobody answers, a survey burdens nobody.
const SURVEY_OF_SILENCE: Backoff = Backoff { first: millis(100), longest: secs(1) };
const SURVEY_OF_LIFE: Backoff = Backoff { first: millis(500), longest: secs(4) };
/// A survey of a leaderless server itself waits for the election, so the next follows at once.
const SURVEY_OF_ELECTION: Backoff = Backoff { first: millis(50), longest: millis(50) };
const PUSH: Backoff = Backoff { first: secs(1), longest: secs(10) };
/// One wake is not enough: a client stuck in a call to a dead server misses it.
const EAGER_WAKE: Backoff = Backoff { first: millis(50), longest: millis(500) };
const WEARY_WAKE: Backoff = Backoff { first: secs(10), longest: secs(10) };
/// Outlasts the 40 s for which a client can be stuck on a silent server.
const EAGER_FOR: Duration = secs(45);

/// What one spell of being stranded has found and done.
#[derive(Debug, Default)]
struct Episode {
    findings: Vec<(Candidate, Finding)>,
    surveyed_at: Option<Instant>,
    fit: Vec<Endpoint>,
    /// When a server last appeared, or got a leader.
    hopeful_since: Option<Instant>,
    offered: Vec<Endpoint>,
    push_error: Option<Problem>,
    delivered_at: Option<Instant>,
    forwarding_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Rescue {
    episode: Option<Episode>,
    /// The client's region, once it has been seen. It outlives a restart of the client.
    region: Option<String>,
    survey_job: Job,
    /// The catalog has changed since the latest survey began.
    has_news: bool,
    push_job: Job,
    wake_job: Job,
}

impl Rescue {
    pub fn begin(&mut self, splay: Duration, clock: &mut Clock) {
        if self.episode.is_none() {
            self.episode = Some(Episode::default());
            self.survey_again(splay, clock);
        }
    }

    pub fn end(&mut self) {
        self.episode = None;
    }

    pub fn set_region(&mut self, region: &str) {
        if self.region.as_deref() != Some(region) {
            self.region = Some(region.to_owned());
            if let Some(episode) = &mut self.episode {
                episode.fit = survey::fit(&episode.findings, Some(region));
            }
        }
    }

    pub fn survey_again(&mut self, splay: Duration, clock: &mut Clock) {
        self.has_news = true;
        self.survey_job.hurry_within(splay, clock);
    }

    /// Whether a push has been delivered that no heartbeat has followed.
    pub fn awaits_heartbeat(&self, evidence: &Evidence) -> bool {
        let delivered_at = self.episode.as_ref().and_then(|episode| episode.delivered_at);
        delivered_at.is_some_and(|at| !evidence.heartbeat().is_some_and(|beat| beat.came_after(at)))
    }

    pub fn plan_survey(&mut self, scene: Scene, clock: &mut Clock) -> Option<Action> {
        let start = self.episode.is_some() && self.survey_job.start(clock);
        self.has_news &= !start;
        start.then(|| Action::Survey {
            candidates: survey::candidates(scene.view, clock),
            region: self.region.clone(),
        })
    }

    pub fn plan_push(&mut self, evidence: &mut Evidence, clock: &mut Clock) -> Option<Action> {
        let episode = self.episode.as_mut()?;
        let known = evidence.known_servers();
        let has_them = !known.is_empty() && known.iter().all(|server| episode.fit.contains(server));
        let is_current = episode.surveyed_at.is_some_and(|at| clock.now <= at + SURVEY_LASTS);
        if episode.fit.is_empty() || has_them || !is_current || !evidence.accepts_calls() {
            return None;
        }
        // A stalled look hides the heartbeats of a client that may have found a server by now.
        let may_have_one = episode.delivered_at.is_some() || episode.any_answered(known);
        if may_have_one && evidence.is_stalled(clock) {
            return None;
        }
        // Only a server that has never been offered skips the backoff, so flapping cannot.
        if episode.fit.iter().any(|server| !episode.offered.contains(server)) {
            self.push_job.hurry(clock);
        }
        if !(self.push_job.is_due(clock)
            && evidence.demand_fresh(clock)
            && self.push_job.start(clock))
        {
            return None;
        }
        episode.offered.extend(episode.fit.iter().cloned());
        episode.offered.sort();
        episode.offered.dedup();
        Some(Action::Push(episode.fit.clone()))
    }

    pub fn plan_wake(&mut self, evidence: &Evidence, clock: &mut Clock) -> Option<Action> {
        let episode = self.episode.as_ref().filter(|episode| !episode.fit.is_empty())?;
        // Each wake that gets through causes a heartbeat, which a stalled look cannot show us.
        if episode.forwarding_since.is_some() && evidence.is_stalled(clock) {
            return None;
        }
        // When ACLs hide the client's list, the exec= entry may have filled it.
        let may_know_one = match evidence.accepts_calls() {
            true => evidence.known_servers().iter().any(|server| episode.fit.contains(server)),
            false => evidence.has_servers(),
        };
        let is_useful = may_know_one || episode.delivered_at.is_some();
        (is_useful && !self.push_job.is_running() && self.wake_job.start(clock))
            .then_some(Action::Wake)
    }

    pub fn surveyed(
        &mut self,
        findings: Vec<(Candidate, Finding)>,
        splay: Duration,
        clock: &mut Clock,
    ) {
        let Some(episode) = &mut self.episode else {
            return self.survey_job.finish(Duration::ZERO, clock);
        };
        let fit = survey::fit(&findings, self.region.as_deref());
        let electing = fit.is_empty() && survey::any_leaderless(&findings);
        let became_fit = episode.fit.is_empty() && !fit.is_empty();
        if became_fit || (electing && !survey::any_leaderless(&episode.findings)) {
            episode.hopeful_since = Some(clock.now);
            self.wake_job.hurry(clock);
        }
        let backoff = if electing && episode.is_eager(clock.now) {
            SURVEY_OF_ELECTION
        } else if findings.iter().all(|(_, finding)| matches!(finding, Finding::Silent(_))) {
            SURVEY_OF_SILENCE
        } else {
            SURVEY_OF_LIFE
        };
        self.survey_job.retry(backoff, splay, clock);
        if fit.is_empty() {
            (episode.push_error, episode.forwarding_since) = (None, None);
        }
        (episode.findings, episode.fit, episode.surveyed_at) = (findings, fit, Some(clock.now));
    }

    pub fn pushed(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.push_job.retry(PUSH, Duration::ZERO, clock);
        let Some(episode) = &mut self.episode else { return };
        episode.push_error = outcome.err();
        if episode.push_error.is_none() && episode.delivered_at.replace(clock.now).is_none() {
            episode.hopeful_since = Some(clock.now);
            self.wake_job.hurry(clock);
        }
    }

    pub fn woke(&mut self, forwarded: bool, splay: Duration, clock: &mut Clock) {
        let is_eager = self.episode.as_ref().is_some_and(|episode| episode.is_eager(clock.now));
        self.wake_job.retry(if is_eager { EAGER_WAKE } else { WEARY_WAKE }, splay, clock);
        if let Some(episode) = &mut self.episode {
            episode.forwarding_since =
                forwarded.then(|| episode.forwarding_since.unwrap_or(clock.now));
        }
    }

    /// The servers that the client may be given.
    pub fn fit(&self) -> &[Endpoint] {
        self.episode.as_ref().map_or(&[], |episode| &episode.fit)
    }

    pub fn is_under_way(&self) -> bool {
        self.episode.is_some()
    }

    /// A server may be about to become fit, or we cannot tell yet. Being listed says nothing: a
    /// starting server registers its service before its checks, and so passes for a moment.
    pub fn is_undecided(&self) -> bool {
        self.episode.as_ref().is_some_and(|episode| {
            self.has_news
                || self.survey_job.is_running()
                || episode.surveyed_at.is_none()
                || survey::any_leaderless(&episode.findings)
        })
    }

    pub fn has_surveyed(&self) -> bool {
        self.episode.as_ref().is_some_and(|episode| episode.surveyed_at.is_some())
            && !self.survey_job.is_running()
    }

    /// Since when every call forwarded through the client has reached a leader.
    pub fn forwarding_since(&self) -> Option<Instant> {
        self.episode.as_ref()?.forwarding_since
    }

    pub fn push_error(&self) -> Option<&Problem> {
        self.episode.as_ref()?.push_error.as_ref()
    }

    pub fn obstacle(&self) -> Option<Problem> {
        survey::obstacle(&self.episode.as_ref()?.findings, self.region.as_deref())
            .or(self.push_error().cloned())
    }
}

impl Episode {
    fn any_answered(&self, servers: &[Endpoint]) -> bool {
        self.findings.iter().any(|(server, finding)| {
            !matches!(finding, Finding::Silent(_)) && servers.contains(&server.address)
        })
    }

    fn is_eager(&self, now: Instant) -> bool {
        self.hopeful_since.is_some_and(|since| now < since + EAGER_FOR)
    }
}
