//! Puts the parts together: what to do on each turn, and what to report.

use std::time::{Duration, Instant};

use super::join::{self, Join};
use super::manager::Manager;
use super::remedy::Remedy;
use super::reset::Reset;
use super::token_source::TokenSource;
use super::{
    Action, Cause, Departure, Event, JoinToken, LocalState, ManagerData, ManagerOptions, Node,
    NodeHistory, NodeMonitor, records,
};
use crate::consul::{Observation, kv};
use crate::engine::{
    Attempt, Budget, Gate, Inputs, Plan, Proof, Reconciler, SecretSource, ServerView,
    TargetSettings, Verdict,
};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

#[derive(Debug)]
pub struct Options {
    pub worker_token: SecretSource,
    /// It is absent without `publish`.
    pub manager: Option<ManagerOptions>,
    pub dead_after: Duration,
    pub leaves: Budget,
    pub restarts: Budget,
    pub history: Option<NodeHistory>,
}

#[derive(Debug)]
pub struct SwarmReconciler {
    pub monitor: NodeMonitor,
    /// A manager without `bootstrap` has none, and so never joins or leaves.
    token: Option<TokenSource>,
    join: Join,
    reset: Reset,
    remedy: Remedy,
    pub manager: Option<Manager>,
}

impl SwarmReconciler {
    pub fn new(target: &TargetSettings, options: Options) -> Self {
        let Options { worker_token, manager, dead_after, leaves, restarts, history } = options;
        let (selector, service) = (&target.policy.selector, &target.policy.selector.service);
        let joins_as_manager = manager.as_ref().is_some_and(|it| it.bootstrap_expect.is_some());
        let (token, period) = match manager {
            None => (Some(TokenSource::for_worker(worker_token)), secs(5)),
            Some(_) => (
                joins_as_manager
                    .then(|| TokenSource::for_manager(records::manager_token_key(service))),
                secs(2),
            ),
        };
        let repair = Gate::new(restarts, history.as_ref().and_then(|it| it.restarted_with));
        Self {
            manager: manager.map(|options| Manager::new(selector, options, history.as_ref())),
            monitor: NodeMonitor::new(service, period, history, joins_as_manager),
            token,
            join: Join::new(target.splay.unwrap_or_default()),
            reset: Reset::default(),
            remedy: Remedy {
                repair,
                leave: Gate::new(leaves, None),
                splay: target.splay,
                dead_after,
            },
        }
    }

    pub fn token(&self, view: &ServerView) -> Option<JoinToken> {
        self.token.as_ref()?.usable(view)?.ok()
    }

    fn token_problems(&self, view: &ServerView) -> impl Iterator<Item = Problem> {
        self.token.iter().flat_map(|token| token.problems(view))
    }

    /// Whether we would join the node, if it were in no swarm.
    fn would_join(&self, inputs: Inputs) -> bool {
        inputs.may_act
            && self.token(inputs.view).is_some()
            && !inputs.view.servers.is_empty()
            && self.monitor.node().is_some_and(|node| node.manager_data != ManagerData::Unknown)
    }

    fn is_creating(&self) -> bool {
        self.manager.as_ref().is_some_and(Manager::is_creating)
    }

    /// A leave takes effect before Docker answers, and what was read before it then proves nothing.
    fn may_have_left(&self) -> bool {
        self.remedy.leave.is_running()
            || self.reset.is_under_way()
            || self.monitor.current_node().is_none()
    }

    fn plan_join(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        let (view, token) = (inputs.view, self.token(inputs.view));
        let is_busy =
            self.remedy.leave.is_running() || self.join.is_joining() || self.is_creating();
        let Self { monitor, token: Some(source), join, reset, manager, .. } = self else { return };
        let was_pruned = monitor.was_pruned(view);
        if monitor.node().is_none_or(Node::is_outside) || monitor.stuck().is_some() || was_pruned {
            plan.extend(source.secret.plan(clock).map(Action::ReadTokenFile));
        }
        let pruned = if manager.is_some() { Cause::PrunedManager } else { Cause::PrunedWorker };
        let cause =
            Cause::failed_join(monitor).or((was_pruned && token.is_some()).then_some(pruned));
        let is_allowed = |cause: &Cause| {
            !is_busy && plan.allows(&Action::Reset(Departure { cause: *cause, node_id: None }))
        };
        let departure = reset.plan(cause.filter(is_allowed), monitor, clock);
        plan.extend(departure.map(Action::Reset));
        let situation = join::Situation {
            monitor,
            view,
            token: token.as_ref(),
            is_free: !is_busy && !reset.is_under_way(),
            has_turn: manager.as_ref().is_none_or(|it| it.has_turn(clock.now)),
        };
        let action = join.plan(situation, plan, clock);
        plan.extend(action);
    }

    fn why_outside(&self, node: &Node, inputs: Inputs, now: Instant) -> Vec<Problem> {
        let is_inactive = node.state == LocalState::Inactive;
        let mut problems = Vec::from_iter(node.why_untouchable().filter(|_| is_inactive));
        if problems.is_empty() {
            problems.extend(self.token_problems(inputs.view).chain(self.join.problem()));
        }
        if !self.join.is_joining() && !self.is_creating() {
            problems.extend(self.monitor.why_unfinished(node, self.would_join(inputs)));
        }
        if let Some(manager) = self.manager.as_ref().filter(|_| is_inactive) {
            problems.extend(manager.why_outside(node, inputs, problems.is_empty(), now));
        }
        problems
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, inputs: Inputs) -> bool {
        let awaits_token =
            self.manager.is_none() && self.token.iter().all(|it| it.usable(inputs.view).is_none());
        let may_join = awaits_token || (self.would_join(inputs) && self.join.problem().is_none());
        self.join.may_run()
            || self.reset.is_under_way()
            || (inputs.may_act && !self.monitor.history.is_settled())
            || (self.monitor.node().is_some_and(Node::is_blank) && may_join)
            || self.manager.as_ref().is_some_and(|it| it.has_work(&self.monitor, inputs.may_act))
    }
}

impl Reconciler for SwarmReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        let Self { monitor, token, join, reset, remedy, manager } = self;
        match (event, token, manager) {
            (Event::NodeRead(reading), ..) => monitor.node_read(reading, join.may_run(), clock),
            (Event::HistorySaved(outcome), ..) => monitor.history.saved(outcome, clock),
            (Event::OwnManagersProbed(result), ..) => monitor.membership.probed(result, clock),
            (Event::ListedManagersProbed(result), ..) => join.picker.probed(result, clock),
            (Event::Joined(outcome), ..) => join.ended(outcome, monitor, clock),
            (Event::Reset(attempt), ..) => reset.ended(attempt, monitor, clock),
            (Event::Left(attempt), ..) => {
                monitor.changed(attempt == Attempt::Done, clock);
                remedy.leave.ended(attempt, clock)
            }
            (Event::DockerRestarted(attempt), ..) => {
                monitor.changed(false, clock);
                remedy.repair.ended(attempt, clock)
            }
            (Event::TokenFileRead(outcome), Some(token), _) => {
                token.secret.file_read(outcome, clock)
            }
            (event, _, Some(manager)) => manager.observe(event, monitor, clock),
            _ => {}
        }
    }

    fn keys(&self, view: &ServerView) -> Vec<kv::Key> {
        let token = self.token.as_ref().and_then(|it| it.secret.key()).map(str::to_owned);
        let names = token.into_iter().chain(self.monitor.key());
        names.map(|name| kv::Key { name, datacenter: view.datacenter.clone() }).collect()
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.token.iter_mut().for_each(|token| token.secret.observe_key(key, observation));
        self.monitor.observe_key(key, observation);
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        self.manager.iter_mut().for_each(|it| it.publisher.ownership.adopt(offer, clock.now));
    }

    fn is_failed_repair(event: &Event) -> bool {
        match event {
            Event::Reset(it) | Event::Left(it) | Event::DockerRestarted(it) => it.has_failed(),
            Event::Joined(it) | Event::Initialised(it) | Event::NodeChanged(it) => it.is_err(),
            _ => false,
        }
    }

    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        self.monitor.plan(inputs.view, plan, clock);
        if let Some(manager) = &mut self.manager {
            manager.plan(&mut self.monitor, &self.join, inputs, plan, clock);
        }
        self.plan_join(inputs, plan, clock);
        let has_token = self.token(inputs.view).is_some();
        let Self { monitor, join, remedy, .. } = self;
        remedy.plan(monitor, inputs.view, has_token, &mut join.picker, plan, clock);
        monitor.history.update(|it| it.restarted_with = remedy.repair.tried_with(), clock);
        plan.extend(monitor.history.plan(inputs.state_file, clock).map(Action::SaveHistory));
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let (Self { monitor, remedy, .. }, now) = (self, clock.now);
        let (view, would_join) = (inputs.view, self.would_join(inputs));
        let why_outside = |node: &Node| self.why_outside(node, inputs, now);
        let mut verdict = monitor.verdict(view, why_outside, would_join, clock);
        if verdict.proof == Proof::Joined && self.may_have_left() {
            verdict.proof = Proof::Pending;
        }
        if let Some(hint) = remedy.hint(monitor, view, would_join, clock) {
            verdict.set_first_hint(&hint);
            verdict.problems.extend(remedy.repair.problem().or(remedy.leave.problem()).cloned());
            verdict
                .problems
                .extend(self.token_problems(view).filter(|_| remedy.would_leave(monitor)));
        }
        verdict.problems.extend(self.reset.problem.clone());
        if let Some(manager) = &self.manager {
            verdict.problems.extend(manager.problems());
            verdict.offers.extend(manager.offer(monitor));
        }
        Verdict { settled: verdict.proof != Proof::Pending && !self.has_work(inputs), ..verdict }
    }
}

#[cfg(test)]
mod tests;
