//! What a host with `publish` does besides following its own node.
//!
//! A manager that is demoted withdraws its service, and is reported like a worker until it is
//! promoted again.

mod bootstrap;
mod clones;
mod keys;
mod ownership;
mod pruner;
mod publisher;
mod registrar;
mod roster;
#[cfg(test)]
mod tests;
mod token_guard;
mod two_leaders;

use std::time::{Duration, Instant};

use bootstrap::Bootstrap;
use publisher::Publisher;
use registrar::Registrar;
pub use token_guard::{TokenKey, tokens_public};

use super::join::Join;
use super::{Action, Event, Node, NodeHistory, NodeMonitor};
use crate::engine::{Inputs, Plan};
use crate::model::time::{Clock, secs};
use crate::model::{Offer, Problem, Reason, Selector};

/// A Docker that hangs for this long must not go on passing for a manager with quorum.
const HUNG_AFTER: Duration = secs(5);

#[derive(Debug)]
pub struct ManagerOptions {
    pub token_key: String,
    /// The keys that must be private to get a token. None with `allow_public_tokens`.
    pub guarded_keys: Vec<TokenKey>,
    pub prune_after: Option<Duration>,
    /// It is absent without `bootstrap`.
    pub bootstrap_expect: Option<usize>,
}

#[derive(Debug)]
pub struct Manager {
    pub publisher: Publisher,
    registrar: Registrar,
    bootstrap: Option<Bootstrap>,
}

impl Manager {
    pub fn new(
        selector: &Selector,
        options: ManagerOptions,
        history: Option<&NodeHistory>,
    ) -> Self {
        let service = &selector.service;
        Self {
            bootstrap: options.bootstrap_expect.map(|expect| Bootstrap::new(service, expect)),
            publisher: Publisher::new(service, options, history.and_then(|it| it.name_of(service))),
            registrar: Registrar::new(selector.clone()),
        }
    }

    pub fn is_creating(&self) -> bool {
        self.bootstrap.as_ref().is_some_and(Bootstrap::is_creating)
    }

    /// Whether no other manager is joining now.
    pub fn has_turn(&self, now: Instant) -> bool {
        self.bootstrap.as_ref().is_some_and(|it| it.roster.has_turn(now))
    }

    pub fn plan(
        &mut self,
        monitor: &mut NodeMonitor,
        join: &Join,
        inputs: Inputs,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let (Self { publisher, registrar, bootstrap }, Inputs { view, may_act, .. }) =
            (self, inputs);
        let has_hung = monitor.has_hung_for(HUNG_AFTER, clock);
        let node = monitor.node().filter(|_| !has_hung);
        let manager = monitor.history.get().manager.as_ref();
        // A round that was read before a pause would be too old after it.
        let working = node.filter(|node| node.swarm().is_some() && may_act);
        plan.extend(publisher.plan(working.and_then(|node| node.id.as_deref()), view, clock));
        plan.extend(publisher.pruner.plan_read(clock));
        if may_act && (monitor.has_reading() || has_hung) {
            let is_out = monitor.was_removed() || monitor.was_pruned(view);
            plan.extend(registrar.plan(manager.filter(|_| !is_out), node, publisher, clock));
        }
        // A manager withdraws even without quorum, but never the tokens of another swarm.
        let has_the_name = manager.is_some_and(|it| publisher.ownership.was_with(&it.cluster));
        plan.extend(publisher.guard.plan(may_act && has_the_name, clock));
        if let Some(name) = &publisher.ownership.history {
            monitor.history.update(|history| history.name = Some(name.clone()), clock);
        }
        if let Some(bootstrap) = bootstrap {
            bootstrap.plan(monitor.node(), (publisher, join), inputs, plan, clock);
        }
    }

    pub fn observe(&mut self, event: Event, monitor: &mut NodeMonitor, clock: &mut Clock) {
        let Self { publisher, registrar, bootstrap } = self;
        match (event, bootstrap) {
            (Event::SwarmRead(outcome), _) => publisher.swarm_read(outcome, clock),
            (Event::KeysWritten(outcome), _) => publisher.keys_written(outcome, clock),
            (Event::HostsRead(outcome), _) => publisher.pruner.hosts_read(outcome, clock),
            (Event::NodeChanged(outcome), _) => publisher.node_changed(outcome, clock),
            (Event::Registered(outcome), _) => registrar.registered(outcome, clock),
            (Event::TokenKeysChecked(outcome), _) => publisher.guard.checked(outcome, clock),
            (Event::TokensWithdrawn(outcome), _) => publisher.guard.withdrawn(outcome, clock),
            (Event::RosterRead(outcome), Some(it)) => it.roster_read(outcome, clock),
            (Event::RosterWritten(outcome), Some(it)) => it.roster_written(outcome, clock),
            (Event::Initialised(outcome), Some(it)) => {
                monitor.changed(outcome.is_ok(), clock);
                it.initialised(outcome, clock.now)
            }
            _ => {}
        }
    }

    /// What `rejoin adopt` would give the name to: this manager's own swarm.
    pub fn offer(&self, monitor: &NodeMonitor) -> Option<Offer> {
        let id = self.publisher.ownership.contender()?.to_owned();
        let own = monitor.history.get().manager.as_ref()?.address.clone();
        Some(Offer { id, servers: Vec::from_iter(own) })
    }

    /// For a node that is in no swarm. As `not_a_manager`, a cause is shown before the empty service
    /// that follows from it. `is_unexplained` says that no other part has a cause.
    pub fn why_outside(
        &self,
        node: &Node,
        inputs: Inputs,
        is_unexplained: bool,
        now: Instant,
    ) -> Option<Problem> {
        let Some(bootstrap) = &self.bootstrap else {
            return Some(Problem::new(
                Reason::NotAManager,
                "publish is set, but this host is not in a swarm",
            ));
        };
        let cause = node.why_untouchable().or_else(|| bootstrap.why_blocked(&self.publisher.guard));
        let cause = cause.map(|problem| problem.with_reason(Reason::NotAManager));
        cause.or_else(|| bootstrap.why_waiting(inputs, now).filter(|_| is_unexplained))
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let roster = self.bootstrap.iter().flat_map(|it| &it.roster_problem);
        self.publisher.problems().chain(self.registrar.problem.iter().chain(roster).cloned())
    }

    /// Whether a single pass could still publish something, or create the swarm.
    pub fn has_work(&self, monitor: &NodeMonitor, may_act: bool) -> bool {
        let (node, guard) = (monitor.node(), &self.publisher.guard);
        let is_published = self.registrar.is_registered() && !self.publisher.is_in_a_round();
        let may_publish = node.and_then(Node::swarm).is_some() && !is_published;
        let is_bootstrapping = self.bootstrap.as_ref().is_some_and(|it| it.has_work(node, guard));
        // With public tokens, everything else is still published.
        let is_unhindered = self.problems().all(|problem| problem.reason == Reason::TokensPublic);
        !guard.is_settled() || (may_act && is_unhindered && (may_publish || is_bootstrapping))
    }
}
