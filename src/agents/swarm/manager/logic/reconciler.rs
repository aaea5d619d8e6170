//! Puts a manager's parts together: what to do on each turn, and what to report.
//!
//! Without `bootstrap` it never joins or leaves. A manager that is demoted withdraws its service,
//! and is reported like a worker until it is promoted again.

use std::time::{Duration, Instant};

use super::bootstrap::{self, Bootstrap};
use super::ownership::Ownership;
use super::pruner::Pruner;
use super::publisher::Publisher;
use super::registrar::Registrar;
use super::token_guard::TokenGuard;
use super::{Action, Event, TokenKey};
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{
    Cause, LocalState, MANAGER_NEVER_LEAVES, ManagerData, Node, NodeHistory, NodeMonitor, Reset,
    after_leave,
};
use crate::consul::{Observation, kv};
use crate::engine::{Inputs, Plan, Proof, Reconciler, ServerView, TargetSettings, Verdict};
use crate::model::time::{Clock, secs};
use crate::model::{Offer, Problem, Reason};

const READ_PERIOD: Duration = secs(2);
/// A Docker that hangs for this long must not go on passing for a manager with quorum.
const HUNG_AFTER: Duration = secs(5);

#[derive(Debug)]
pub struct Options {
    pub token_key: String,
    /// The keys that must be private to get a token. None with `allow_public_tokens`.
    pub guarded_keys: Vec<TokenKey>,
    pub prune_after: Option<Duration>,
    /// It is absent without `bootstrap`.
    pub bootstrap_expect: Option<usize>,
    pub history: Option<NodeHistory>,
}

#[derive(Debug)]
pub struct ManagerReconciler {
    pub monitor: NodeMonitor,
    publisher: Publisher,
    registrar: Registrar,
    bootstrap: Option<Bootstrap>,
    reset: Reset,
}

impl ManagerReconciler {
    pub fn new(target: &TargetSettings, options: Options) -> Self {
        let Options { token_key, guarded_keys, prune_after, bootstrap_expect, history } = options;
        let selector = &target.policy.selector;
        let service = &selector.service;
        let name = history.as_ref().and_then(|history| history.name_of(service)).cloned();
        let ownership = Ownership::new(service, name);
        Self {
            monitor: NodeMonitor::new(service, READ_PERIOD, history)
                .joining_as_manager(bootstrap_expect.is_some()),
            publisher: Publisher::new(
                service,
                &token_key,
                ownership,
                Pruner::new(prune_after),
                TokenGuard::new(guarded_keys),
            ),
            registrar: Registrar::new(selector.clone()),
            bootstrap: bootstrap_expect
                .map(|count| Bootstrap::new(service, count, target.splay.unwrap_or_default())),
            reset: Reset::default(),
        }
    }

    pub fn has_checked_tokens(&self) -> bool {
        self.publisher.guard.has_answer()
    }

    fn plan_publishing(&mut self, view: &ServerView, clock: &mut Clock) -> Vec<Action> {
        let Self { monitor, publisher, registrar, .. } = self;
        let has_hung = monitor.has_hung_for(HUNG_AFTER, clock);
        let node = monitor.node().filter(|_| !has_hung);
        let own_id = node.filter(|node| node.swarm().is_some()).and_then(|node| node.id.as_deref());
        let is_out = monitor.was_removed() || monitor.was_pruned(view);
        let manager = monitor.history.get().manager.as_ref().filter(|_| !is_out);
        let is_known = monitor.has_reading() || has_hung;
        let actions = [
            publisher.plan(own_id, view, clock),
            publisher.pruner.plan_read(clock),
            is_known.then(|| registrar.plan(manager, node, publisher, clock)).flatten(),
        ];
        actions.into_iter().flatten().collect()
    }

    /// A manager withdraws even without quorum, but never the tokens of another swarm.
    fn plan_guard(&mut self, may_act: bool, clock: &mut Clock) -> Option<Action> {
        let manager = self.monitor.history.get().manager.as_ref();
        let has_the_name = manager.is_some_and(|it| self.publisher.ownership.was_with(&it.cluster))
            || self.publisher.ownership.owned().is_some();
        self.publisher.guard.plan(may_act && has_the_name, clock)
    }

    fn plan_bootstrap(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        let cause = self.reset_cause(inputs);
        let Self { monitor, publisher, bootstrap: Some(bootstrap), reset, .. } = self else {
            return Vec::new();
        };
        let mut actions = Vec::from_iter(reset.plan(cause, monitor, clock).map(Action::Reset));
        let situation = bootstrap::Situation {
            monitor,
            ownership: &publisher.ownership,
            guard: &publisher.guard,
            view: inputs.view,
            may_act: inputs.may_act && !reset.is_under_way(),
        };
        actions.extend(bootstrap.plan(situation, clock));
        actions
    }

    fn reset_cause(&self, inputs: Inputs) -> Option<Cause> {
        self.bootstrap.as_ref().filter(|it| inputs.may_act && !it.may_change_the_node())?;
        if self.monitor.was_pruned(inputs.view)
            && self.would_join(inputs)
            && self.has_token(inputs.view)
        {
            Some(Cause::PrunedManager)
        } else {
            Cause::failed_join(&self.monitor)
        }
    }

    fn has_token(&self, view: &ServerView) -> bool {
        let token = self.bootstrap.as_ref().and_then(|it| it.usable_token(view));
        token.is_some_and(|token| token.is_ok())
    }

    /// Whether we would join the node, if it were in no swarm.
    fn would_join(&self, inputs: Inputs) -> bool {
        let lacks_token =
            |it: &Bootstrap| it.usable_token(inputs.view).is_some_and(|it| it.is_err());
        inputs.may_act
            && self.bootstrap.as_ref().is_some_and(|it| !lacks_token(it))
            && Publishers::in_view(inputs.view).is_some()
            && self.monitor.node().is_some_and(|node| node.manager_data != ManagerData::Unknown)
    }

    fn remember_the_name(&mut self, clock: &mut Clock) {
        if let Some(name) = &self.publisher.ownership.history {
            self.monitor.history.update(|history| history.name = Some(name.clone()), clock);
        }
    }

    /// What `rejoin adopt` would give the name to: this manager's own swarm.
    fn offer(&self) -> Option<Offer> {
        let id = self.publisher.ownership.contender()?.to_owned();
        Some(Offer { id, servers: self.monitor.node()?.known_managers.clone() })
    }

    fn why_outside(&self, node: &Node, inputs: Inputs, now: Instant) -> Vec<Problem> {
        match (&self.bootstrap, node.state) {
            (None, LocalState::Inactive) => {
                vec![Problem::new(
                    Reason::NotAManager,
                    "publish is set, but this host is not in a swarm",
                )]
            }
            (Some(bootstrap), LocalState::Inactive) => match node.why_untouchable() {
                // As `not_a_manager`, it is shown before the empty service that it causes.
                Some(problem) => vec![problem.clone().with_reason(Reason::NotAManager), problem],
                None => {
                    bootstrap.why_outside(&self.publisher.guard, inputs.view, inputs.may_act, now)
                }
            },
            (Some(bootstrap), _) if bootstrap.may_change_the_node() => {
                Vec::from_iter(bootstrap.join.problem())
            }
            _ => Vec::from_iter(self.monitor.why_unfinished(node, self.would_join(inputs))),
        }
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let bootstrap = self.bootstrap.as_ref().and_then(|it| it.keys_problem.as_ref());
        let others = [&self.registrar.problem, &self.reset.problem];
        self.publisher.problems().chain(others.into_iter().flatten().chain(bootstrap).cloned())
    }

    /// Whether a single pass could still publish something.
    fn has_work(&self, inputs: Inputs) -> bool {
        let has_quorum = self.monitor.node().and_then(Node::swarm).is_some();
        let is_published = self.registrar.is_registered() && !self.publisher.is_in_a_round();
        // Everything but the tokens is still published.
        let is_harmless = |problem: Problem| problem.reason == Reason::TokensPublic;
        let is_bootstrapping = |it: &Bootstrap| {
            it.has_work(&self.monitor, &self.publisher.guard, inputs.view, inputs.may_act)
        };
        (inputs.may_act && has_quorum && !is_published && self.problems().all(is_harmless))
            || !self.publisher.guard.is_settled()
            || self.bootstrap.as_ref().is_some_and(is_bootstrapping)
    }

    fn observe_bootstrap(&mut self, event: Event, clock: &mut Clock) {
        let (monitor, Some(bootstrap)) = (&mut self.monitor, &mut self.bootstrap) else { return };
        match event {
            Event::Join(event) => bootstrap.join.observe(event, monitor, clock),
            Event::BootstrapKeysRead(outcome) => bootstrap.keys_read(outcome, clock),
            Event::BootstrapKeyWritten(outcome) => bootstrap.key_written(outcome, clock),
            Event::Initialised(outcome) => {
                monitor.changed(outcome.is_ok(), clock);
                bootstrap.initialised(outcome, clock.now)
            }
            _ => {}
        }
    }
}

impl Reconciler for ManagerReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        if let Event::KeysWritten(outcome) | Event::BootstrapKeyWritten(outcome) = &event {
            self.publisher.guard.write_ended(outcome, clock);
        }
        match event {
            Event::Monitor(event) => {
                let may_change =
                    self.bootstrap.as_ref().is_some_and(Bootstrap::may_change_the_node);
                self.monitor.observe(event, may_change, clock)
            }
            Event::Reset(attempt) => self.reset.ended(attempt, &mut self.monitor, clock),
            Event::SwarmRead(outcome) => self.publisher.swarm_read(outcome, clock),
            Event::KeysWritten(outcome) => self.publisher.keys_written(outcome, clock),
            Event::HostsRead(outcome) => self.publisher.pruner.hosts_read(outcome, clock),
            Event::NodeChanged(outcome) => self.publisher.node_changed(outcome, clock),
            Event::Registered(outcome) => self.registrar.registered(outcome, clock),
            Event::TokenKeysChecked(outcome) => self.publisher.guard.checked(outcome, clock),
            Event::TokensWithdrawn(outcome) => self.publisher.guard.withdrawn(outcome, clock),
            Event::Deregistered => {}
            Event::Join(_)
            | Event::BootstrapKeysRead(_)
            | Event::BootstrapKeyWritten(_)
            | Event::Initialised(_) => self.observe_bootstrap(event, clock),
        }
    }

    fn keys(&self, _: &ServerView) -> Vec<kv::Key> {
        self.monitor.key().into_iter().map(|name| kv::Key { name, datacenter: None }).collect()
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.monitor.observe_key(key, observation);
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        self.publisher.ownership.adopt(offer, clock.now);
    }

    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        plan.extend(self.monitor.plan(inputs.view, clock).into_iter().map(Action::Monitor));
        if inputs.may_act {
            plan.extend(self.plan_publishing(inputs.view, clock));
        } else {
            // A round that was read before a pause would be too old after it.
            self.publisher.plan(None, inputs.view, clock);
        }
        self.remember_the_name(clock);
        plan.extend(self.plan_guard(inputs.may_act, clock));
        plan.extend(self.plan_bootstrap(inputs, clock));
        plan.extend(self.monitor.plan_save(inputs, clock).map(Action::Monitor));
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let (would_join, history) = (self.would_join(inputs), self.monitor.history.get());
        let now = clock.now;
        let why_outside = |node: &Node| self.why_outside(node, inputs, now);
        let mut verdict = self.monitor.verdict(inputs.view, why_outside, would_join, clock);
        if let Some(node) = self.monitor.node().filter(|_| self.monitor.stuck().is_some()) {
            let by_hand = format!("Run `docker swarm leave` here. {}", after_leave(would_join));
            let may_be_manager = history.may_be_manager(node);
            verdict.set_first_hint(if may_be_manager { MANAGER_NEVER_LEAVES } else { &by_hand });
        }
        verdict.problems.extend(self.problems());
        verdict.offers.extend(self.offer());
        Verdict { settled: verdict.proof != Proof::Pending && !self.has_work(inputs), ..verdict }
    }
}
