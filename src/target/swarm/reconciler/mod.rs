//! Puts the parts together: what to do on each turn.

mod verdict;

use std::time::Duration;

use super::Settings;
use super::action::{Action, Errand, Event};
use super::approach::Approach;
use super::join::Join;
use super::leave::Leave;
use super::member::{Heard, Member};
use super::memory::{Kept, Memory};
use super::node::{LocalState, Look, ManagerData, Node};
use super::publisher::Publisher;
use super::records::{self, Publishers};
use super::supply::Supply;
use crate::consul::{Observation, kv};
use crate::problem::Problem;
use crate::schedule::{Clock, Job, millis, secs};
use crate::servers::{Policy, View};
use crate::target::{Reconciler, Scene, Verdict};

#[derive(Debug)]
pub struct SwarmReconciler {
    policy: Policy,
    splay: Duration,
    look: Option<Look>,
    look_job: Job,
    /// A join or leave has ended since the look under way began.
    look_is_outdated: bool,
    kept: Kept,
    pub(super) supply: Supply,
    approach: Approach,
    join: Join,
    member: Member,
    word_problem: Option<Problem>,
    leave: Leave,
    publisher: Option<Publisher>,
}

fn node_of(look: Option<&Look>) -> Option<&Node> {
    match look? {
        Look::Seen(node) => Some(node),
        Look::Absent(_) | Look::Hidden(_) => None,
    }
}

impl SwarmReconciler {
    pub fn new(
        settings: &Settings,
        policy: &Policy,
        splay: Duration,
        memory: Memory,
        leave: Leave,
    ) -> Self {
        Self {
            policy: policy.clone(),
            splay,
            look: None,
            look_job: Job::default(),
            look_is_outdated: false,
            kept: Kept::new(memory),
            supply: Supply::new(settings),
            approach: Approach::default(),
            join: Join::default(),
            member: Member::default(),
            word_problem: None,
            leave,
            publisher: settings
                .publish
                .then(|| Publisher::new(policy.clone(), settings.token_key.clone())),
        }
    }

    pub(super) fn node(&self) -> Option<&Node> {
        node_of(self.look.as_ref())
    }

    fn word_key(&self) -> Option<String> {
        let node = self.node().filter(|node| node.control.is_none())?;
        Some(records::node_key(&self.policy.selector.service, node.id.as_ref()?))
    }

    fn looked(&mut self, look: Look, clock: &mut Clock) {
        let node = node_of(Some(&look));
        let is_settled = node.is_some_and(|node| node.state == LocalState::Active);
        let period = match self.publisher {
            Some(_) if is_settled => secs(2),
            None if is_settled => secs(5),
            _ => millis(500),
        };
        self.look_job.finish(clock.about(period), clock);
        if std::mem::take(&mut self.look_is_outdated) {
            return;
        }
        if let Some(node) = node {
            self.kept.memory.learn(node, self.join.may_run());
        }
        let old_key = self.word_key();
        self.look = Some(look);
        if self.word_key() != old_key {
            self.member.reset();
            self.word_problem = None;
        }
    }

    /// After a join or a leave, nothing that we knew of the node holds.
    fn forget_node(&mut self, clock: &mut Clock) {
        self.look_is_outdated = self.look_job.is_running();
        self.look = None;
        self.member.reset();
        self.look_job.hurry(clock);
    }

    fn plan_for_worker(&mut self, scene: Scene, actions: &mut Vec<Action>, clock: &mut Clock) {
        let Some(node) = node_of(self.look.as_ref()) else { return };
        let may_change = scene.may_act && self.publisher.is_none() && !self.leave.is_running;
        let token = self.supply.fitting(scene.view).and_then(Result::ok).filter(|_| may_change);
        match (node.state, token) {
            // Docker clears its swarm folder when a join fails, and that may hold a restored backup.
            (LocalState::Inactive, Some(token)) if node.manager_data != ManagerData::Present => {
                let (approach, kept) = (&mut self.approach, &mut self.kept);
                actions
                    .extend(self.join.plan(token, scene.view, self.splay, approach, kept, clock));
            }
            _ if node.is_unfinished_join() && may_change => {
                actions.extend(self.join.plan_clearing(node, &self.kept, clock));
            }
            _ => self.join.stand_down(),
        }
        if node.id.is_none()
            || node.control.is_some()
            || matches!(node.state, LocalState::Locked | LocalState::Inactive)
        {
            return;
        }
        actions.extend(self.member.plan(node, scene.view, clock));
        if let Some(is_removed) = self.member.is_removed(clock) {
            self.kept.memory.removed_as = node.id.clone().filter(|_| is_removed);
        }
        let memory = &self.kept.memory;
        // A token that the publishers have not vouched for could leave the node in no swarm.
        let could_rejoin = token.is_some() && Publishers::in_view(scene.view).is_some();
        let may_leave =
            could_rejoin && memory.removed_as != node.id && self.leave.bar(node, memory).is_none();
        let stuck_until = self.member.stuck_since().map(|since| since + self.policy.remove_after);
        if self.leave.is_due(stuck_until.filter(|_| may_leave), self.splay, clock) {
            match self.approach.manager(clock.now) {
                Some(_) => actions.push(self.leave.start(node, clock.now)),
                None => actions.extend(self.approach.plan(scene.view, clock)),
            }
        }
    }
}

impl Reconciler for SwarmReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        if matches!(event, Event::Joined(Ok(())) | Event::Cleared(Ok(())) | Event::Left(Ok(()))) {
            self.forget_node(clock);
        }
        match (event, &mut self.publisher) {
            (Event::Looked(look), _) => self.looked(look, clock),
            (Event::TokenFile(token), _) => self.supply.read_file(token, clock),
            (Event::Saved(outcome), _) => self.kept.saved(outcome, clock),
            (Event::Reached(Errand::Listed, contact), _) => self.approach.reached(contact, clock),
            (Event::Reached(Errand::Known, contact), _) => self.member.reached(contact, clock),
            (Event::Joined(outcome), _) => {
                // A look that began before the call may say inactive of a join that is pending.
                self.look_is_outdated = self.look_job.is_running();
                self.look_job.hurry(clock);
                self.join.joined(outcome, clock);
            }
            (Event::Cleared(outcome), _) => self.join.cleared(outcome, clock),
            (Event::Left(outcome), _) => {
                (self.leave.is_running, self.leave.problem) = (false, outcome.err())
            }
            (Event::Reached(Errand::Rival, contact), Some(publisher)) => {
                publisher.reached_rival(&contact, clock)
            }
            (Event::Read(outcome), Some(publisher)) => publisher.read(outcome, clock),
            (Event::Wrote(outcome), Some(publisher)) => publisher.wrote(outcome, clock),
            (Event::Advertised(outcome), Some(publisher)) => publisher.advertised(outcome, clock),
            (Event::Deregistered, _) | (_, None) => {}
        }
    }

    fn keys(&self, view: &View) -> Vec<kv::Key> {
        let names = self.supply.key().map(str::to_owned).into_iter().chain(self.word_key());
        names.map(|name| kv::Key { name, datacenter: view.datacenter.clone() }).collect()
    }

    fn hear(&mut self, key: &str, observation: &Observation<kv::Value>) {
        if self.supply.key() == Some(key) {
            return self.supply.hear(observation);
        }
        self.word_problem = observation.problem().cloned();
        self.member.heard = match observation.fresh() {
            Some(Some(value)) => records::decode(value).map_or(Heard::Unavailable, Heard::Word),
            Some(None) => Heard::NoWord,
            None => Heard::Unavailable,
        };
    }

    fn plan(&mut self, scene: Scene, clock: &mut Clock) -> Vec<Action> {
        let mut actions = Vec::new();
        if self.look_job.start(clock) {
            actions.push(Action::Look);
        }
        let is_outside =
            self.node().is_none_or(|node| node.id.is_none() || node.state == LocalState::Inactive);
        actions.extend(self.supply.plan(is_outside || self.member.stuck_since().is_some(), clock));
        self.plan_for_worker(scene, &mut actions, clock);
        if scene.may_act {
            actions.extend(self.kept.plan(clock));
        }
        if let Some(publisher) = self.publisher.as_mut().filter(|_| scene.may_act) {
            // A Docker that hangs must not go on passing for a manager with quorum.
            let node =
                node_of(self.look.as_ref()).filter(|_| !self.look_job.has_run_for(secs(5), clock));
            publisher.plan(node, scene.view, &mut actions, clock);
        }
        actions
    }

    fn verdict(&self, scene: Scene, _: &mut Clock) -> Verdict {
        self.report(scene)
    }
}
