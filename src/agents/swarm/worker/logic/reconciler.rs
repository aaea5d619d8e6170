//! Puts a worker's parts together: what to do on each turn, and what to report.

use std::time::Duration;

use super::join::Join;
use super::leave::{Blocker, Leave};
use super::manager_picker::ManagerPicker;
use super::token_source::WorkerToken;
use super::{Action, Event, LeavePurpose, join, leave};
use crate::agents::swarm::logic::{
    LocalState, MANAGER_NEVER_LEAVES, ManagerData, Node, NodeHistory, NodeMonitor,
};
use crate::consul::{Observation, kv};
use crate::engine::{
    BudgetBlocker, DisruptionBudget, Inputs, Proof, Reconciler, SecretSource, ServerView,
    TargetSettings, Verdict,
};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

const READ_PERIOD: Duration = secs(5);

#[derive(Debug)]
pub struct WorkerReconciler {
    pub monitor: NodeMonitor,
    pub token: WorkerToken,
    picker: ManagerPicker,
    join: Join,
    leave: Leave,
}

impl WorkerReconciler {
    pub fn new(
        target: &TargetSettings,
        token: SecretSource,
        leaves: DisruptionBudget,
        history: Option<NodeHistory>,
    ) -> Self {
        let splay = target.splay.unwrap_or_default();
        Self {
            monitor: NodeMonitor::new(&target.policy.selector.service, READ_PERIOD, history),
            token: WorkerToken::new(token),
            picker: ManagerPicker::default(),
            join: Join::new(splay),
            leave: Leave::new(leaves, splay, target.policy.remove_after),
        }
    }

    fn why_outside(&self, node: &Node, view: &ServerView) -> Vec<Problem> {
        if node.state == LocalState::Inactive && node.manager_data == ManagerData::Present {
            let message =
                "Docker is in no swarm, but holds a manager's data that a join could erase";
            let hint =
                "Finish restoring that swarm, or move the swarm folder out of Docker's data.";
            return vec![Problem::new(Reason::NodeDown, message).hint(hint)];
        }
        let mut problems: Vec<Problem> = self.token.problems(view).collect();
        problems.extend(self.join.problem.clone().or(self.picker.problem()));
        if !self.join.is_joining() {
            problems.extend(self.monitor.why_unfinished(node));
        }
        problems
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, inputs: Inputs) -> bool {
        let Some(node) = self.monitor.node() else { return false };
        let could_join = inputs.may_act
            && !inputs.view.servers.is_empty()
            && self.join.problem.is_none()
            && self.picker.problem().is_none();
        let may_yet_join =
            self.token.usable(inputs.view).is_none_or(|token| token.is_ok() && could_join);
        !self.join.is_idle()
            || (inputs.may_act && !self.monitor.history.is_settled())
            || (node.state == LocalState::Inactive && may_yet_join)
    }
}

impl Reconciler for WorkerReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match &event {
            Event::Joined(Ok(())) | Event::Left(_, Ok(())) => self.monitor.forget_node(clock),
            Event::Joined(Err(_)) | Event::ReadBeforeLeave(..) => self.monitor.read_again(clock),
            _ => {}
        }
        match event {
            Event::Monitor(event) => self.monitor.observe(event, self.join.may_run(), clock),
            Event::TokenFileRead(outcome) => self.token.secret.file_read(outcome, clock),
            Event::ListedManagersProbed(result) => self.picker.probed(result, clock),
            Event::Joined(outcome) => self.join.joined(outcome, clock),
            Event::ReadBeforeLeave(LeavePurpose::ClearJoin, reading) => {
                self.join.read_before_clearing(&reading, clock.now)
            }
            Event::Left(LeavePurpose::ClearJoin, outcome) => self.join.cleared(outcome, clock.now),
            Event::LeaveRecorded(outcome) => self.leave.recorded(outcome),
            Event::ReadBeforeLeave(LeavePurpose::LeaveDeadSwarm, reading) => {
                self.leave.read_before_leaving(reading)
            }
            Event::Left(LeavePurpose::LeaveDeadSwarm, outcome) => self.leave.ended(outcome),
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

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        let Self { monitor, token, picker, join, leave } = self;
        let Inputs { view, may_act, .. } = inputs;
        let mut actions: Vec<_> =
            monitor.plan(view, clock).into_iter().map(Action::Monitor).collect();
        if monitor.node().is_none_or(Node::is_outside) || monitor.stuck_since().is_some() {
            actions.extend(token.secret.plan(clock).map(Action::ReadTokenFile));
        }
        let token = token.usable(view).and_then(Result::ok);
        let may_join = may_act && !leave.is_under_way();
        let situation =
            join::Situation { monitor, picker, view, token: token.as_ref(), may_act: may_join };
        actions.extend(join.plan(situation, clock));
        let situation = leave::Situation { monitor, view, has_token: token.is_some(), may_act };
        actions.extend(leave.plan(situation, picker, clock));
        actions.extend(monitor.plan_save(inputs, clock).map(Action::Monitor));
        actions
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let Inputs { view, may_act, .. } = inputs;
        let mut verdict = self.monitor.verdict(view, |node| self.why_outside(node, view));
        let has_token = self.token.usable(view).is_some_and(|token| token.is_ok());
        let situation = leave::Situation { monitor: &self.monitor, view, has_token, may_act };
        match self.leave.blocker(situation, clock) {
            Some(Blocker::NotNeeded) => {}
            Some(Blocker::MayBeManager) => verdict.set_first_hint(MANAGER_NEVER_LEAVES),
            Some(Blocker::Budget(BudgetBlocker::NotAllowed)) => verdict.set_first_hint(
                "Run `docker swarm leave` here, or set allow_leave = true. rejoin then joins the live swarm.",
            ),
            _ => verdict.problems.extend(self.token.problems(view).chain(self.leave.problem.clone())),
        }
        Verdict { settled: verdict.proof != Proof::Pending && !self.has_work(inputs), ..verdict }
    }
}
