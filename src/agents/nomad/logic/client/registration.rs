//! Follows the servers' half of the proof: what only they know about this node and our token.

use std::time::{Duration, Instant};

use super::ClientInfo;
use crate::agents::nomad::logic::Action;
use crate::agents::nomad::logic::pace::ask_period;
use crate::engine::{Job, Plan};
use crate::model::time::{Backoff, Clock, secs};
use crate::model::{Maintenance, Problem, Reason, Warning, WarningReason};

/// Each refusal is an error in the client's log, and makes it change to another server.
const AFTER_DENIAL: Duration = secs(24 * 60 * 60);

/// A node that has just registered is not ready at once, and a heartbeat may be on its way.
const CONFIRM_AFTER: Duration = secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// It is absent while the token may not read the node.
    pub node_id: Option<String>,
    /// A follower may lag, so a lower index of allocations than this is checked with the leader.
    pub highest_index: u64,
    pub checks_token: bool,
}

#[derive(Clone, Debug)]
pub struct ServersAnswer {
    pub node: Option<NodeLookup>,
    pub allocation_index: Option<u64>,
    pub token: TokenCheck,
}

/// How a client, or the servers' record of it, names the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub id: String,
    /// Empty if the client takes its host's name.
    pub name: String,
    pub http_address: String,
}

#[derive(Clone, Debug)]
pub struct NodeRecord {
    pub node: NodeFacts,
    /// `ready`, or what the servers hold in its place.
    pub status: String,
    pub is_draining: bool,
    pub is_eligible: bool,
    /// The node's latest drain, unless its eligibility has been set since.
    pub last_drain: Option<Maintenance>,
}

#[derive(Clone, Debug)]
pub enum NodeLookup {
    Found(NodeRecord),
    Absent,
    /// The token lacks `node:read`.
    Denied,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenFlaw {
    /// The servers do not know it. The client goes on accepting it from its cache.
    Unknown,
    LacksWrite,
    /// Nomad's client forgets a role's policies when it cannot reach a server.
    HasRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenCheck {
    Done(Option<TokenFlaw>),
    /// It says nothing, so the last result stands.
    Failed,
}

#[derive(Debug, Default)]
pub struct NodeMonitor {
    job: Job,
    has_started: bool,
    record: Option<NodeRecord>,
    /// Since when no look-up has found the node ready, and when the latest one began.
    not_ready: Option<(Instant, Instant)>,
    denied_at: Option<Instant>,
    token_flaw: Option<TokenFlaw>,
    /// It outlasts the client, which is often stopped after a drain.
    pub drain: Option<Maintenance>,
}

impl NodeMonitor {
    pub fn new(drain: Option<Maintenance>) -> Self {
        Self { drain, ..Self::default() }
    }

    /// Call it for a client that is joined. `needs_push` is false if we only ever observe.
    pub fn plan(
        &mut self,
        client: &ClientInfo,
        highest_index: u64,
        needs_push: bool,
        splay: Duration,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        if !self.has_started {
            self.has_started = true;
            self.job.run_within(splay, clock);
        }
        let may_read_node = !client.node.id.is_empty()
            && self.denied_at.is_none_or(|at| clock.now >= at + AFTER_DENIAL);
        plan.start_if_due(&mut self.job, clock, || {
            Action::AskServers(Question {
                node_id: may_read_node.then(|| client.node.id.clone()),
                highest_index,
                checks_token: client.has_acls && needs_push,
            })
        });
    }

    pub fn asked(
        &mut self,
        lookup: Option<NodeLookup>,
        token: TokenCheck,
        ttl: Duration,
        clock: &mut Clock,
    ) {
        let asked_at = self.job.started_at().unwrap_or(clock.now);
        let not_ready = Some((self.not_ready.map_or(asked_at, |(since, _)| since), asked_at));
        let has_failed = matches!(lookup, Some(NodeLookup::Failed));
        match lookup {
            Some(NodeLookup::Found(record)) => {
                self.drain = record.last_drain.clone().filter(|_| !record.is_eligible);
                self.not_ready = not_ready.filter(|_| record.status != "ready");
                (self.record, self.denied_at) = (Some(record), None);
            }
            Some(NodeLookup::Absent) => {
                (self.record, self.not_ready, self.denied_at) = (None, not_ready, None);
                self.drain = None
            }
            Some(NodeLookup::Denied) => {
                (self.record, self.not_ready, self.denied_at) = (None, None, Some(clock.now));
                self.drain = None
            }
            Some(NodeLookup::Failed) => self.not_ready = self.not_ready.and(not_ready),
            None => {}
        }
        if let TokenCheck::Done(flaw) = token {
            self.token_flaw = flaw;
        }
        let period = ask_period(ttl);
        if self.not_ready.is_some() || has_failed {
            self.job.retry(Backoff { first: period / 30, max: period / 6 }, Duration::ZERO, clock);
        } else {
            self.job.finish(clock.about(period), clock);
        }
    }

    /// The client has been out or has restarted, so what the servers said before is void.
    pub fn start_over(&mut self) {
        (self.not_ready, self.has_started) = (None, false);
    }

    /// The servers do not hold the node as ready, although its heartbeats are in time. Unless they
    /// `can_be_asked` again, their first word stands.
    pub fn objection(&self, can_be_asked: bool) -> Option<Problem> {
        self.not_ready.filter(|(since, last)| !can_be_asked || *last >= *since + CONFIRM_AFTER)?;
        let what = match &self.record {
            Some(record) => format!("list this node as {}", record.status),
            None => "do not list this node".into(),
        };
        let message = format!("the servers {what}, although its heartbeats reach them");
        Some(
            Problem::new(Reason::NodeFailed, message)
                .hint("Run `nomad node status -verbose -self`, and look at the client's log."),
        )
    }

    pub fn ask_again(&mut self, splay: Duration, clock: &mut Clock) {
        self.denied_at = None;
        self.job.run_within(splay, clock);
    }

    /// Whether a single pass should wait for an answer.
    pub fn is_asking(&self) -> bool {
        self.job.is_running() || (self.not_ready.is_some() && self.objection(true).is_none())
    }

    /// The client has stopped, and may come back with another address.
    pub fn forget_record(&mut self) {
        self.record = None;
        self.start_over();
    }

    fn record_of(&self, client: &ClientInfo) -> Option<&NodeRecord> {
        self.record.as_ref().filter(|record| record.node.id == client.node.id)
    }

    /// Two hosts with one ID both heartbeat, and the servers list the one that registered last.
    pub fn duplicate(&self, client: &ClientInfo) -> Option<Problem> {
        let (listed, own) = (&self.record_of(client)?.node, &client.node);
        let differs = |listed: &str, own: &str| !own.is_empty() && listed != own;
        (differs(&listed.http_address, &own.http_address) || differs(&listed.name, &own.name)).then(
            || {
                let NodeFacts { id, name, http_address } = listed;
                Problem::new(
                    Reason::DuplicateNode,
                    format!("{name:?} at {http_address} also uses this node's ID, {id}"),
                )
            },
        )
    }

    pub fn warnings(&self, client: Option<&ClientInfo>) -> impl Iterator<Item = Warning> {
        let cannot_push = self.token_flaw.map(|flaw| match flaw {
            TokenFlaw::Unknown => {
                "the servers do not know the Nomad token, so it was revoked or has expired"
            }
            TokenFlaw::LacksWrite => {
                "the Nomad token lacks agent:write, so rejoin cannot give the client new \
                 servers"
            }
            TokenFlaw::HasRole => {
                "the Nomad token uses a role, and a client that has lost its servers refuses \
                 such a token"
            }
        });
        let not_schedulable = match client.and_then(|client| self.record_of(client)) {
            Some(record) if record.is_draining => Some("the node is draining"),
            Some(record) if !record.is_eligible => {
                Some("the node is ineligible, and gets no new work")
            }
            _ => None,
        };
        // A token that is unknown is refused everything.
        let denied =
            self.denied_at.filter(|_| self.token_flaw != Some(TokenFlaw::Unknown)).map(|_| {
                "rejoin cannot see whether the servers list this node as ready, because the Nomad \
             token lacks node { policy = \"read\" }"
            });
        let found = [
            (WarningReason::ProofDenied, denied),
            (WarningReason::CannotPush, cannot_push),
            (WarningReason::NotSchedulable, not_schedulable),
        ];
        let is_unknown = self.token_flaw == Some(TokenFlaw::Unknown);
        found.into_iter().filter_map(move |(reason, message)| {
            let warning = Warning::new(reason, message?);
            let needs_new_token = is_unknown && reason == WarningReason::CannotPush;
            Some(if needs_new_token { warning.hint("Give rejoin a new token.") } else { warning })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_not_ready_counts_only_if_it_stays_so() {
        let (mut node, mut rng, began) =
            (NodeMonitor::default(), fastrand::Rng::with_seed(1), Instant::now());
        let mut objects_at = |second, status: &str| {
            let record = NodeRecord {
                node: NodeFacts::default(),
                status: status.into(),
                is_draining: false,
                is_eligible: true,
                last_drain: None,
            };
            let clock = &mut Clock::new(began + secs(second), &mut rng);
            node.asked(Some(NodeLookup::Found(record)), TokenCheck::Failed, secs(10), clock);
            node.objection(true).is_some()
        };
        let seen = [
            (0, "initializing"),
            (1, "ready"),
            (3, "down"),
            (5, "down"),
            (6, "down"),
            (7, "ready"),
        ];
        assert_eq!(
            seen.map(|(at, status)| objects_at(at, status)),
            [false, false, false, false, true, false]
        );
    }

    #[test]
    fn the_servers_first_word_stands_if_they_give_no_second() {
        let (mut node, mut rng, began) =
            (NodeMonitor::default(), fastrand::Rng::with_seed(1), Instant::now());
        let mut objections_after = |second, lookup| {
            let clock = &mut Clock::new(began + secs(second), &mut rng);
            node.asked(Some(lookup), TokenCheck::Failed, secs(10), clock);
            [true, false].map(|can_be_asked| node.objection(can_be_asked).is_some())
        };
        assert_eq!(objections_after(0, NodeLookup::Failed), [false, false]);
        assert_eq!(objections_after(1, NodeLookup::Absent), [false, true]);
        assert_eq!(objections_after(4, NodeLookup::Failed), [true, true]);
    }

    #[test]
    fn only_a_check_that_worked_ends_the_warning_about_the_token() {
        let (mut node, mut rng) = (NodeMonitor::default(), fastrand::Rng::with_seed(1));
        let mut warns_after = |check| {
            node.asked(None, check, secs(10), &mut Clock::new(Instant::now(), &mut rng));
            node.warnings(None).any(|warning| warning.reason == WarningReason::CannotPush)
        };
        assert!(warns_after(TokenCheck::Done(Some(TokenFlaw::LacksWrite))));
        assert!(warns_after(TokenCheck::Failed));
        assert!(!warns_after(TokenCheck::Done(None)));
    }
}
