//! Asks the servers, rarely, what only they know about this node and our token.

use std::time::{Duration, Instant};

use super::ClientInfo;
use crate::agents::nomad::logic::Action;
use crate::agents::nomad::logic::pace::ask_period;
use crate::engine::{Job, Plan};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason, Warning, WarningReason};

/// Each refusal is an error in the client's log, and makes it change to another server.
const AFTER_DENIAL: Duration = secs(24 * 60 * 60);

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
    pub is_draining: bool,
    pub is_eligible: bool,
}

#[derive(Clone, Debug)]
pub enum NodeLookup {
    Found(NodeRecord),
    /// The token lacks `node:read`, which is optional.
    Denied,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenFlaw {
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
    denied_at: Option<Instant>,
    token_flaw: Option<TokenFlaw>,
}

impl NodeMonitor {
    /// Call it for a client that is joined. `needs_push` is false if we only ever observe.
    pub fn plan(
        &mut self,
        client: &ClientInfo,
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
        plan.start_if_due(&mut self.job, clock, || Action::AskServers {
            node_id: may_read_node.then(|| client.node.id.clone()),
            checks_token: client.has_acls && needs_push,
        });
    }

    pub fn asked(
        &mut self,
        lookup: Option<NodeLookup>,
        token: TokenCheck,
        ttl: Duration,
        clock: &mut Clock,
    ) {
        self.job.finish(clock.about(ask_period(ttl)), clock);
        if let TokenCheck::Done(flaw) = token {
            self.token_flaw = flaw;
        }
        match lookup {
            Some(NodeLookup::Found(record)) => self.record = Some(record),
            Some(NodeLookup::Denied) => (self.record, self.denied_at) = (None, Some(clock.now)),
            Some(NodeLookup::Failed) | None => {}
        }
    }

    pub fn ask_again(&mut self, splay: Duration, clock: &mut Clock) {
        self.denied_at = None;
        self.job.run_within(splay, clock);
    }

    pub fn is_asking(&self) -> bool {
        self.job.is_running()
    }

    /// The client has stopped, and may come back with another address.
    pub fn forget_record(&mut self) {
        (self.record, self.has_started) = (None, false);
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
        let found = [
            (WarningReason::CannotPush, cannot_push),
            (WarningReason::NotSchedulable, not_schedulable),
        ];
        found.into_iter().filter_map(|(reason, message)| Some(Warning::new(reason, message?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
