//! Puts a manager's parts together: what to do on each turn, and what to report.
//!
//! It never joins or leaves. A manager that is demoted withdraws its service, and is reported like
//! a worker until it is promoted again.

use std::time::Duration;

use super::publisher::Publisher;
use super::registrar::Registrar;
use super::{Action, Event};
use crate::agents::swarm::logic::{
    LocalState, MANAGER_NEVER_LEAVES, Node, NodeHistory, NodeMonitor,
};
use crate::consul::{Observation, kv};
use crate::engine::{
    Inputs, Proof, Reconciler, ServerView, TargetSettings, TrackingPolicy, Verdict,
};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

const READ_PERIOD: Duration = secs(2);
/// A Docker that hangs for this long must not go on passing for a manager with quorum.
const HUNG_AFTER: Duration = secs(5);

#[derive(Debug)]
pub struct ManagerReconciler {
    pub monitor: NodeMonitor,
    publisher: Publisher,
    registrar: Registrar,
}

impl ManagerReconciler {
    pub fn new(target: &TargetSettings, token_key: &str, history: Option<NodeHistory>) -> Self {
        let TrackingPolicy { selector, remove_after, .. } = &target.policy;
        Self {
            monitor: NodeMonitor::new(&selector.service, READ_PERIOD, history),
            publisher: Publisher::new(&selector.service, token_key, *remove_after),
            registrar: Registrar::new(selector.clone()),
        }
    }

    fn why_outside(&self, node: &Node) -> Vec<Problem> {
        match node.state {
            LocalState::Inactive => vec![Problem::new(
                Reason::NotAManager,
                "publish is set, and this host is in no swarm",
            )],
            _ => Vec::from_iter(self.monitor.why_unfinished(node)),
        }
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        self.publisher.problems().chain(self.registrar.problem.clone())
    }

    /// Whether a single pass could still publish something.
    fn has_work(&self, inputs: Inputs) -> bool {
        let has_quorum = self.monitor.node().and_then(Node::swarm).is_some();
        let is_published = self.registrar.is_registered() && !self.publisher.is_in_a_round();
        inputs.may_act && has_quorum && !is_published && self.problems().next().is_none()
    }
}

impl Reconciler for ManagerReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match event {
            Event::Monitor(event) => self.monitor.observe(event, false, clock),
            Event::SwarmRead(outcome) => self.publisher.swarm_read(outcome, clock),
            Event::OwnerProbed(result) => self.publisher.owner_probed(&result, clock),
            Event::KeysWritten(outcome) => self.publisher.keys_written(outcome, clock),
            Event::Registered(outcome) => self.registrar.registered(outcome, clock),
            Event::Deregistered => {}
        }
    }

    fn keys(&self, _: &ServerView) -> Vec<kv::Key> {
        Vec::from_iter(self.monitor.key().map(|name| kv::Key { name, datacenter: None }))
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.monitor.observe_key(key, observation);
    }

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        let mut monitoring = self.monitor.plan(inputs.view, clock);
        monitoring.extend(self.monitor.plan_save(inputs, clock));
        let mut actions: Vec<_> = monitoring.into_iter().map(Action::Monitor).collect();
        if inputs.may_act {
            let node =
                self.monitor.node().filter(|_| !self.monitor.has_hung_for(HUNG_AFTER, clock));
            let has_quorum = node.and_then(Node::swarm).is_some();
            actions.extend(self.publisher.plan(has_quorum, inputs.view, clock));
            actions.extend(self.registrar.plan(node, &self.publisher, clock));
        }
        actions
    }

    fn verdict(&self, inputs: Inputs, _: &mut Clock) -> Verdict {
        let mut verdict = self.monitor.verdict(inputs.view, |node| self.why_outside(node));
        if let Some(node) = self.monitor.node().filter(|_| self.monitor.needs_leave()) {
            verdict.set_first_hint(match self.monitor.history.get().may_be_manager(node) {
                true => MANAGER_NEVER_LEAVES,
                false => "Run `docker swarm leave` here, and join the live swarm as a manager.",
            });
        }
        verdict.problems.extend(self.problems());
        Verdict { settled: verdict.proof != Proof::Pending && !self.has_work(inputs), ..verdict }
    }
}
