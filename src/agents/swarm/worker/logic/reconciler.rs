//! Puts a worker's parts together: what to do on each turn, and what to report.

use std::time::Duration;

use super::leave::{self, Leave};
use super::repair::Repair;
use super::token_source::WorkerToken;
use super::{Action, Event};
use crate::agents::swarm::logic::{
    Cause, Join, LocalState, ManagerData, Node, NodeHistory, NodeMonitor, Reset, join,
};
use crate::consul::{Observation, kv};
use crate::engine::{
    Attempt, Budget, Gate, Inputs, Plan, Proof, Reconciler, SecretSource, ServerView,
    TargetSettings, Verdict,
};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

const READ_PERIOD: Duration = secs(5);

#[derive(Debug)]
pub struct Options {
    pub token: SecretSource,
    pub dead_after: Duration,
    pub leaves: Budget,
    pub restarts: Budget,
    pub history: Option<NodeHistory>,
}

#[derive(Debug)]
pub struct WorkerReconciler {
    pub monitor: NodeMonitor,
    pub token: WorkerToken,
    join: Join,
    reset: Reset,
    repair: Repair,
    leave: Leave,
}

impl WorkerReconciler {
    pub fn new(target: &TargetSettings, options: Options) -> Self {
        let Options { token, dead_after, leaves, restarts, history } = options;
        let restarted_with = history.as_ref().and_then(|history| history.restarted_with);
        Self {
            monitor: NodeMonitor::new(&target.policy.selector.service, READ_PERIOD, history),
            token: WorkerToken::new(token),
            join: Join::new(target.splay.unwrap_or_default()),
            reset: Reset::default(),
            repair: Repair::new(Gate::new(restarts, restarted_with), target.splay),
            leave: Leave::new(Gate::new(leaves, None), target.splay, dead_after),
        }
    }

    fn has_token(&self, view: &ServerView) -> bool {
        self.token.usable(view).is_some_and(|token| token.is_ok())
    }

    /// Whether we would join the node, if it were in no swarm.
    fn would_join(&self, inputs: Inputs) -> bool {
        inputs.may_act
            && self.has_token(inputs.view)
            && !inputs.view.servers.is_empty()
            && self.monitor.node().is_some_and(|node| node.manager_data != ManagerData::Unknown)
    }

    fn why_outside(&self, node: &Node, inputs: Inputs) -> Vec<Problem> {
        if let Some(problem) = node.why_untouchable().filter(|_| node.state == LocalState::Inactive)
        {
            return vec![problem];
        }
        let mut problems: Vec<Problem> = self.token.problems(inputs.view).collect();
        problems.extend(self.join.problem());
        if !self.join.is_joining() {
            problems.extend(self.monitor.why_unfinished(node, self.would_join(inputs)));
        }
        problems
    }

    /// Says what rejoin does about a node that is stuck, or what keeps it from that.
    fn explain_stuck(&self, verdict: &mut Verdict, inputs: Inputs, clock: &mut Clock) {
        let (Inputs { view, may_act, .. }, monitor) = (inputs, &self.monitor);
        let (has_token, can_repair) = (self.has_token(view), self.repair.is_possible(monitor));
        let situation = leave::Situation { monitor, view, has_token, can_repair };
        let repair = self.repair.hint(monitor, view, may_act, clock);
        let leave = self.leave.hint(situation, may_act, self.would_join(inputs), clock);
        let hint = Vec::from_iter(repair.into_iter().chain(leave)).join(" Alternatively: ");
        verdict.set_first_hint(&hint);
        verdict.problems.extend(self.repair.gate.problem().cloned());
        if !can_repair && self.leave.gate.is_allowed() {
            verdict
                .problems
                .extend(self.token.problems(view).chain(self.leave.gate.problem().cloned()));
        }
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, inputs: Inputs) -> bool {
        let Some(node) = self.monitor.node() else { return false };
        let could_join = inputs.may_act
            && !inputs.view.servers.is_empty()
            && node.why_untouchable().is_none()
            && self.join.problem().is_none();
        let may_yet_join =
            self.token.usable(inputs.view).is_none_or(|token| token.is_ok() && could_join);
        !self.join.is_idle()
            || self.reset.is_under_way()
            || (inputs.may_act && !self.monitor.history.is_settled())
            || (node.state == LocalState::Inactive && may_yet_join)
    }
}

impl Reconciler for WorkerReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        let monitor = &mut self.monitor;
        match event {
            Event::Monitor(event) => monitor.observe(event, self.join.may_run(), clock),
            Event::Join(event) => self.join.observe(event, monitor, clock),
            Event::Reset(attempt) => self.reset.ended(attempt, monitor, clock),
            Event::TokenFileRead(outcome) => self.token.secret.file_read(outcome, clock),
            Event::Left(attempt) => {
                monitor.changed(attempt == Attempt::Done, clock);
                self.leave.gate.ended(attempt, clock)
            }
            Event::DockerRestarted(attempt) => {
                monitor.read_again(clock);
                self.repair.gate.ended(attempt, clock)
            }
        }
    }

    fn keys(&self, view: &ServerView) -> Vec<kv::Key> {
        let names =
            self.token.secret.key().map(str::to_owned).into_iter().chain(self.monitor.key());
        names.map(|name| kv::Key { name, datacenter: view.datacenter.clone() }).collect()
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.token.secret.observe_key(key, observation);
        self.monitor.observe_key(key, observation);
    }

    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        let Self { monitor, token, join, reset, repair, leave } = self;
        let Inputs { view, may_act, .. } = inputs;
        plan.extend(monitor.plan(view, clock).into_iter().map(Action::Monitor));
        let was_pruned = monitor.was_pruned(view);
        let may_need_token =
            monitor.node().is_none_or(Node::is_outside) || monitor.stuck().is_some() || was_pruned;
        if may_need_token {
            plan.extend(token.secret.plan(clock).map(Action::ReadTokenFile));
        }
        let token = token.usable(view).and_then(Result::ok);
        let has_token = token.is_some();

        let is_free = may_act && !leave.gate.is_running() && !join.is_joining();
        let pruned = (was_pruned && has_token).then_some(Cause::PrunedWorker);
        let cause = Cause::failed_join(monitor).or(pruned).filter(|_| is_free);
        plan.extend(reset.plan(cause, monitor, clock).map(Action::Reset));

        let may_join = is_free && !reset.is_under_way();
        let situation = join::Situation {
            monitor,
            view,
            token: token.as_ref(),
            may_act: may_join,
            has_turn: true,
        };
        plan.extend(join.plan(situation, clock).map(Action::Join));

        let mut gates = [&mut repair.gate, &mut leave.gate];
        if gates.iter().any(|gate| gate.tried_with().is_some() || gate.problem().is_some())
            && monitor.verdict(view, |_| Vec::new(), false, clock).proof == Proof::Joined
        {
            gates.iter_mut().for_each(|gate| gate.note_joined());
        }
        repair.plan(monitor, view, &mut join.picker, plan, clock);
        monitor.history.update(|history| history.restarted_with = repair.gate.tried_with(), clock);
        let can_repair = repair.is_possible(monitor);
        let situation = leave::Situation { monitor, view, has_token, can_repair };
        leave.plan(situation, &mut join.picker, plan, clock);
        plan.extend(monitor.plan_save(inputs, clock).map(Action::Monitor));
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let why_outside = |node: &Node| self.why_outside(node, inputs);
        let mut verdict =
            self.monitor.verdict(inputs.view, why_outside, self.would_join(inputs), clock);
        if self.monitor.stuck().is_some() {
            self.explain_stuck(&mut verdict, inputs, clock);
        }
        verdict.problems.extend(self.reset.problem.clone());
        Verdict { settled: verdict.proof != Proof::Pending && !self.has_work(inputs), ..verdict }
    }
}
