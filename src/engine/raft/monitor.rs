//! Follows the local server, and joins it to its peers while it has no leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::peers::{join_targets, may_be_a_peer};
use super::{
    Answer, Autopilot, Member, RaftAction, RaftEvent, RaftView, Reading, unreachable_leader,
    why_no_leader,
};
use crate::engine::{Describe, Job, Plan, Proof, Verdict};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason, Warning, WarningReason};

const WHILE_LED: Duration = secs(4);
const WHILE_LEADERLESS: Duration = millis(500);
const ASK: Backoff = Backoff { first: secs(1), max: secs(2) };
/// An election needs no help, and is usually over by then.
const JOIN_AFTER: Duration = secs(2);
/// A moved Nomad server is let in only after a minute, although each join reports success.
const JOIN: Backoff = Backoff { first: secs(2), max: secs(8) };
/// One slow heartbeat makes a server unhealthy to the leader, and so does an election.
const UNHEALTHY_FOR: Duration = secs(15);
const MAX_ASKED: usize = 16;

/// What the kind of agent knows of this server's cluster.
pub struct Peers<'a> {
    /// The RPC addresses that are listed or remembered.
    pub servers: Vec<Endpoint>,
    /// Those of the cluster in which the server last had a leader.
    pub marks: &'a BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct ServerMonitor {
    read: Job,
    reading: Option<Result<Reading, Problem>>,
    leaderless_since: Option<Instant>,
    unhealthy_since: BTreeMap<Endpoint, Instant>,
    ask: Job,
    answers: Option<Vec<(Endpoint, Answer)>>,
    /// A join rests only on answers that came in this very turn.
    has_new_answers: bool,
    join: Job,
    join_error: Option<Problem>,
}

impl ServerMonitor {
    fn reading(&self) -> Option<&Reading> {
        self.reading.as_ref()?.as_ref().ok()
    }

    /// What this server says of its cluster, while it has a leader.
    pub fn led_view(&self) -> Option<&RaftView> {
        Some(&self.reading()?.view).filter(|view| view.leader.is_some())
    }

    /// Call it while the agent is no server, or does not run.
    pub fn forget(&mut self) {
        (self.reading, self.leaderless_since, self.join_error) = (None, None, None);
        self.unhealthy_since.clear();
    }

    /// Call it while the agent is a running server. `wrap` makes an action into one of the kind's.
    pub fn plan<'a, A: Describe>(
        &mut self,
        peers: impl FnOnce() -> Peers<'a>,
        wrap: impl Fn(RaftAction) -> A,
        plan: &mut Plan<A>,
        clock: &mut Clock,
    ) {
        plan.start_if_due(&mut self.read, clock, || wrap(RaftAction::ReadServer));
        let has_new_answers = std::mem::take(&mut self.has_new_answers);
        let Some(Ok(reading)) = &self.reading else { return };
        let Some(since) = self.leaderless_since else {
            let is_doubted = matches!(reading.autopilot, Autopilot::Unanswered);
            let leader = reading.view.leader.clone().filter(|_| is_doubted);
            return self.plan_asking(leader.map(|it| vec![it]), wrap, plan, clock);
        };
        let Peers { mut servers, marks } = peers();
        servers.splice(..0, reading.view.peers.iter().cloned());
        servers.retain(|server| !reading.own.as_ref().is_ok_and(|own| own.address == *server));
        if has_new_answers && clock.now >= since + JOIN_AFTER {
            let targets = join_targets(reading, self.answers.as_deref().unwrap_or_default(), marks);
            if !targets.is_empty() {
                plan.start_if_due(&mut self.join, clock, || wrap(RaftAction::Join(targets)));
            }
        }
        self.plan_asking(Some(servers), wrap, plan, clock);
    }

    /// A client whose servers have no leader calls only this. With no `servers`, nobody is asked.
    pub fn plan_asking<A: Describe>(
        &mut self,
        servers: Option<Vec<Endpoint>>,
        wrap: impl Fn(RaftAction) -> A,
        plan: &mut Plan<A>,
        clock: &mut Clock,
    ) {
        let Some(mut servers) = servers else { return self.answers = None };
        let mut seen = BTreeSet::new();
        servers.retain(|server| seen.len() < MAX_ASKED && seen.insert(server.clone()));
        plan.start_if_due(&mut self.ask, clock, || wrap(RaftAction::Ask(servers)));
    }

    /// `splay` slows the questions of a large fleet's clients.
    pub fn observe(&mut self, event: RaftEvent, splay: Duration, clock: &mut Clock) {
        match event {
            RaftEvent::ServerRead(reading) => self.was_read(*reading, clock),
            RaftEvent::Asked(mut answers) => {
                self.ask.retry(ASK, splay, clock);
                answers.sort_by(|one, other| one.0.cmp(&other.0));
                answers.dedup_by(|one, other| one.0 == other.0);
                (self.answers, self.has_new_answers) = (Some(answers), true);
            }
            RaftEvent::Joined(outcome) => {
                self.join.retry(JOIN, Duration::ZERO, clock);
                self.join_error = outcome.err();
                self.read.run_now(clock);
            }
        }
    }

    fn was_read(&mut self, reading: Result<Reading, Problem>, clock: &mut Clock) {
        let (now, had_no_leader) = (clock.now, self.leaderless_since.is_some());
        let has_no_leader = reading.as_ref().is_ok_and(|it| it.view.leader.is_none());
        if has_no_leader != had_no_leader {
            (self.leaderless_since, self.answers, self.join_error) =
                (has_no_leader.then_some(now), None, None);
            self.ask.run_now(clock);
            self.join.run_now(clock);
        }
        let period = if has_no_leader || reading.is_err() { WHILE_LEADERLESS } else { WHILE_LED };
        self.read.finish(clock.on_beat(period), clock);
        self.reading = Some(reading);
        let unhealthy = self.members().iter().filter(|member| !member.is_healthy);
        let since = |it: &Member| self.unhealthy_since.get(&it.address).copied().unwrap_or(now);
        self.unhealthy_since = unhealthy.map(|it| (it.address.clone(), since(it))).collect();
    }

    fn members(&self) -> &[Member] {
        match self.reading().map(|reading| &reading.autopilot) {
            Some(Autopilot::Members(members)) => members,
            _ => &[],
        }
    }

    fn is_unhealthy(&self, server: &Endpoint, now: Instant) -> bool {
        self.unhealthy_since.get(server).is_some_and(|since| now >= *since + UNHEALTHY_FOR)
    }

    /// For a client whose servers have no leader, once they have answered.
    pub fn clients_cause(&self) -> Option<Problem> {
        let answers = self.answers.as_deref()?;
        let is_witness = |(_, it): &(_, Answer)| it.view().is_some_and(|it| it.leader.is_none());
        answers.iter().any(is_witness).then(|| why_no_leader(answers, None))
    }

    /// Whether a single pass could still learn something, or join.
    pub fn has_work(&self) -> bool {
        self.reading.is_none()
            || self.join.is_running()
            || (self.leaderless_since.is_some() && self.answers.is_none())
    }

    pub fn verdict(&self, marks: &BTreeSet<String>, now: Instant) -> Verdict {
        let reading = match &self.reading {
            None => return Verdict::default(),
            Some(Err(problem)) => return Verdict::not_joined(problem.clone()),
            Some(Ok(reading)) => reading,
        };
        let (leader, own) = match (&reading.view.leader, &reading.own) {
            (None, _) => return Verdict::not_joined(self.why_leaderless(reading, marks)),
            (_, Err(why)) => {
                return Verdict { proof: Proof::Unobservable, ..Verdict::pending(why.clone()) };
            }
            (Some(leader), Ok(own)) => (leader, own),
        };
        let isolated = |why| {
            Verdict::not_joined(Problem::new(
                Reason::ServerIsolated,
                format!("the leader {leader} {why}"),
            ))
        };
        let mut verdict = match &own.held_at {
            None => isolated("does not list this server as a Raft peer"),
            Some(address) if self.is_unhealthy(address, now) => {
                isolated("reports this server as unhealthy, because it does not keep up")
            }
            Some(_) => Verdict::joined("this server is a Raft peer in a cluster with a leader"),
        };
        let is_silent = |(server, it): &(Endpoint, Answer)| {
            server == leader && matches!(it, Answer::Silent | Answer::Down)
        };
        verdict.problems.extend(
            self.answers.iter().flatten().any(is_silent).then(|| unreachable_leader(leader)),
        );
        verdict.warnings.extend(self.quorum_warning(own.bootstrap_expect.unwrap_or(0), now));
        if matches!(reading.autopilot, Autopilot::Denied) {
            let message = "rejoin cannot see whether this server keeps up, or the quorum is at risk, because its token lacks operator:read";
            verdict.warnings.push(Warning::new(WarningReason::ProofDenied, message));
        }
        verdict
    }

    fn why_leaderless(&self, reading: &Reading, marks: &BTreeSet<String>) -> Problem {
        let Some(answers) = &self.answers else {
            return Problem::new(Reason::NoLeader, "this server has no leader");
        };
        let is_blank = reading.view.peers.is_empty();
        let led = answers.iter().find_map(|(server, answer)| {
            let view = answer.view().filter(|it| is_blank || may_be_a_peer(reading, it, marks))?;
            Some((server, view.leader.as_ref()?))
        });
        let isolated = |message| Problem::new(Reason::ServerIsolated, message);
        let problem = match led {
            Some((_, leader)) if is_blank => isolated(format!(
                "this server has never been in a cluster, and {leader} is the leader of an existing one"
            ))
            .hint("If that is its cluster, add those servers to retry_join, or join them by hand."),
            Some((peer, leader)) => isolated(format!(
                "this server has no leader, although its peer {peer} has one: {leader}"
            )),
            None => {
                let own = reading.own.as_ref().ok();
                let ours = own.map(|own| (own.address.clone(), Answer::Raft(reading.view.clone())));
                let mut answers = Vec::from_iter(answers.iter().cloned().chain(ours));
                answers.sort_by(|one, other| one.0.cmp(&other.0));
                why_no_leader(&answers, own)
            }
        };
        match &self.join_error {
            Some(why) => Problem {
                detail: why.detail.clone(),
                ..Problem::new(problem.reason, format!("{}; {}", problem.message, why.message))
                    .hint(&why.hint)
            },
            None => problem,
        }
    }

    /// Autopilot removes a dead voter, so a cluster that was meant for three may be down to two.
    fn quorum_warning(&self, expected: usize, now: Instant) -> Option<Warning> {
        let voters: Vec<_> =
            self.members().iter().filter(|it| it.is_voter).map(|it| &it.address).collect();
        let mut lost: Vec<_> = voters.iter().filter(|it| self.is_unhealthy(it, now)).collect();
        lost.sort();
        let (size, left) = (voters.len(), voters.len() - lost.len());
        let cause = match lost.is_empty() {
            true => format!("only {size} of {expected} servers are voters"),
            false => format!("{left} of {size} voters are healthy; not healthy: {}", some_of(lost)),
        };
        let message = format!("one more loss would end the quorum, because {cause}");
        (size > 0 && size.max(expected) >= 3 && left <= size / 2 + 1)
            .then(|| Warning::new(WarningReason::QuorumAtRisk, message))
    }
}
