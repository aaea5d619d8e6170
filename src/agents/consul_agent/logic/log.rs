//! Finds out, in Consul's own words, why the agent is out, and what those words mean.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Action;
use super::entry::DUPLICATE_HINT;
use crate::engine::{Job, Plan};
use crate::model::certificate::tls_error_in;
use crate::model::time::{Backoff, Clock, secs};
use crate::model::{Problem, Reason};

/// It outlasts two of the agent's own attempts to join, which are 30 s apart.
const VALID_FOR: Duration = secs(75);
/// It outlasts the pause between two checks, also in the largest fleet.
const REFUSED_FOR: Duration = secs(25);
const RETRY: Backoff = Backoff { first: secs(2), max: secs(60) };
/// A server that stops closes one connection. This many are a refusal.
const MANY_CLOSES: u32 = 8;

/// The phrases that have a fixed meaning, from the most telling to the least.
const PHRASES: [(&str, Reason, &str); 11] = [
    (
        "encryption is not configured",
        Reason::GossipFailed,
        "the servers encrypt gossip, and this agent has no gossip key",
    ),
    (
        "remote state is not encrypted",
        Reason::GossipFailed,
        "this agent encrypts gossip, and the servers have no gossip key",
    ),
    (
        "No installed keys could decrypt",
        Reason::GossipFailed,
        "the agent's gossip key is not the one that the servers encrypt with",
    ),
    (
        "part of wrong datacenter",
        Reason::GossipFailed,
        "the servers are in another datacenter than this agent",
    ),
    ("with this agent's ID", Reason::DuplicateNode, "another agent has this agent's node ID"),
    (
        "has conflicting node ID",
        Reason::GossipFailed,
        "two other members have one node ID, so no agent can join",
    ),
    ("Node name conflicts", Reason::DuplicateNode, "this agent's name is taken by another agent"),
    (
        "remote state: error=\"rpc error making call: ACL not found",
        Reason::SyncFailed,
        "the servers do not know the agent's ACL token",
    ),
    (
        "Node info update blocked by ACLs",
        Reason::SyncFailed,
        "the agent's ACL token is not set, or lacks node:write",
    ),
    (
        "registration blocked by ACLs",
        Reason::SyncFailed,
        "the ACL token of a service is unknown, or lacks service:write",
    ),
    ("Failed to resolve", Reason::ServersUnreachable, "a name in its retry_join does not resolve"),
];

/// What the lines mean, with the best problem for each reason. The line itself is the detail.
pub fn explain(text: &str) -> Vec<Problem> {
    let line_with = |phrase: &str| text.lines().rfind(|line| line.contains(phrase)).map(str::trim);
    let fixed = PHRASES.iter().filter_map(|(phrase, reason, message)| {
        let problem = Problem::new(*reason, message).detail(line_with(phrase)?);
        Some(if *reason == Reason::DuplicateNode { problem.hint(DUPLICATE_HINT) } else { problem })
    });
    let unanswered = text
        .lines()
        .rfind(|it| it.contains("Failed to join") && it.contains("dial tcp"))
        .map(|line| {
            Problem::new(
                Reason::ServersUnreachable,
                "its retry_join gets no answer on the gossip port",
            )
            .detail(line.trim())
        });
    let mut problems: Vec<Problem> = fixed.chain(unanswered).collect();
    problems.sort_by_key(|problem| problem.reason);
    problems.dedup_by_key(|problem| problem.reason);
    problems
}

#[derive(Debug, Default)]
pub struct AgentLog {
    job: Job,
    /// The latest problem of each reason, and when it was seen.
    causes: BTreeMap<Reason, (Problem, Instant)>,
    /// How many calls the servers have cut short, since one last got through.
    closes: u32,
    /// When the servers last turned the agent away, as opposed to the agent distrusting them.
    refused_at: Option<Instant>,
}

impl AgentLog {
    pub fn plan(&mut self, is_needed: bool, plan: &mut Plan<Action>, clock: &mut Clock) {
        if is_needed {
            plan.start_if_due(&mut self.job, clock, || Action::ReadLog);
        } else {
            self.causes.retain(|reason, _| *reason == Reason::TlsFailed);
        }
    }

    /// `None` if the agent would not show its log. The stream has no history, so it is opened again
    /// at once.
    pub fn was_read(&mut self, causes: Option<Vec<Problem>>, clock: &mut Clock) {
        match causes {
            Some(_) => self.job.finish(Duration::ZERO, clock),
            None => self.job.retry(RETRY, Duration::ZERO, clock),
        }
        causes.into_iter().flatten().for_each(|problem| self.note(problem, clock.now));
    }

    pub fn call_passed(&mut self) {
        (self.closes, self.refused_at) = (0, None);
        self.causes.remove(&Reason::TlsFailed);
    }

    /// Takes in the reply to a call that the agent could not get through to a server.
    pub fn call_failed(&mut self, reply: &str, now: Instant) {
        let is_close =
            ["EOF", "connection reset", "broken pipe"].iter().any(|it| reply.contains(it));
        self.closes = self.closes.saturating_add(is_close.into());
        let is_closed_again = is_close && self.closes >= MANY_CLOSES;
        if is_closed_again || reply.contains("remote error: tls") {
            self.refused_at = Some(now);
        }
        // A refusal arrives now as an alert and now as a reset, and the line must not follow that.
        let message = match (tls_error_in(reply), self.cause(Reason::TlsFailed, now)) {
            (Some(fault), _) => format!("TLS between the agent and its servers fails: {fault}"),
            (None, Some(known)) if is_close => known.message.clone(),
            (None, None) if is_closed_again => "the servers close each connection of the agent, as they do when they refuse its TLS".into(),
            (None, _) => return,
        };
        let hint = "Give the agent and its servers the same TLS settings, and valid certificates from one CA.";
        self.note(Problem::new(Reason::TlsFailed, message).hint(hint).detail(reply), now);
    }

    /// Whether the servers refuse the agent's certificate right now.
    pub fn is_refused(&self, now: Instant) -> bool {
        self.refused_at.is_some_and(|at| now < at + REFUSED_FOR)
    }

    fn note(&mut self, problem: Problem, now: Instant) {
        self.causes.insert(problem.reason, (problem, now));
    }

    pub fn cause(&self, reason: Reason, now: Instant) -> Option<&Problem> {
        let (problem, at) = self.causes.get(&reason)?;
        (now < *at + VALID_FOR).then_some(problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_that_fails_in_several_ways_is_explained_by_the_most_telling() {
        let text = "couldn't join: 2 errors occurred:\n\t* Failed to join 10.0.0.1: dial tcp 10.0.0.1:8301: \
                    i/o timeout\n\t* Failed to join 10.0.0.2: No installed keys could decrypt the message";
        let reasons = Vec::from_iter(explain(text).iter().map(|problem| problem.reason));
        assert_eq!(reasons, [Reason::GossipFailed, Reason::ServersUnreachable]);
        assert_eq!(explain("[WARN] agent.router.manager: No servers available"), []);
    }

    #[test]
    fn a_bad_certificate_of_the_servers_is_no_refusal_that_a_restart_could_cure() {
        for (reply, is_refused) in
            [("x509: certificate has expired", false), ("remote error: tls: bad certificate", true)]
        {
            let (mut log, now) = (AgentLog::default(), Instant::now());
            log.call_failed(reply, now);
            assert!(log.cause(Reason::TlsFailed, now).is_some());
            assert_eq!([log.is_refused(now), log.is_refused(now + secs(45))], [is_refused, false]);
        }
    }

    #[test]
    fn servers_that_stop_are_not_taken_for_a_refusal() {
        let (mut log, now) = (AgentLog::default(), Instant::now());
        let mut blames_tls_after = |count| {
            (0..count).for_each(|_| log.call_failed("rpc error making call: EOF", now));
            log.cause(Reason::TlsFailed, now).is_some()
        };
        assert_eq!([blames_tls_after(7), blames_tls_after(1)], [false, true]);
    }
}
