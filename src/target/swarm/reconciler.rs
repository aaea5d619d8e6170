//! Puts the parts together: what to do on each turn, and what to report.

use std::time::Duration;

use super::Settings;
use super::approach::Approach;
use super::contact::Contact;
use super::join::Join;
use super::leave::Leave;
use super::member::{Heard, Member};
use super::memory::{Kept, Memory};
use super::node::{LocalState, Look, ManagerData, Node};
use super::publisher::{Publisher, Reading};
use super::records::{self, Publishers};
use super::supply::Supply;
use super::token::JoinToken;
use crate::consul::{KvWrite, Observation, Registration, kv};
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, Job, millis, secs};
use crate::servers::{Endpoint, Policy, View};
use crate::target::{Proof, Reconciler, Scene, Verdict};

/// Whose managers are being probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Listed,
    Known,
    Rival,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Look,
    ReadTokenFile,
    Save(Memory),
    Reach {
        errand: Errand,
        managers: Vec<Endpoint>,
        cluster: Option<String>,
    },
    Join {
        manager: Endpoint,
        token: JoinToken,
    },
    /// Only if the node still has this ID. With none, it clears an unfinished join.
    Leave {
        node_id: Option<String>,
    },
    /// Read the published keys, and then Docker.
    Read,
    /// In order, stopping at the first that another manager got to first.
    Write(Vec<KvWrite>),
    Advertise {
        registration: Registration,
        is_registered: bool,
    },
    Deregister(String),
}

#[derive(Clone, Debug)]
pub enum Event {
    Looked(Look),
    TokenFile(Result<JoinToken, Problem>),
    Saved(Result<Memory, Problem>),
    Reached(Errand, Contact),
    Joined(Result<(), Problem>),
    Cleared(Result<(), Problem>),
    Left(Result<(), Problem>),
    Read(Result<Reading, Problem>),
    Wrote(Result<(), Problem>),
    Advertised(Result<(), Problem>),
    Deregistered,
}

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

    fn judge(&self, node: &Node, view: &View, clock: &mut Clock) -> Verdict {
        let out = |reason, message| Verdict::out(Problem::new(reason, message));
        match (node.state, &node.control) {
            (LocalState::Locked, _) => out(Reason::SwarmLocked, "Docker's swarm is locked"),
            (LocalState::Inactive, _) if self.publisher.is_some() => {
                out(Reason::NotAManager, "publish is set, and this host is in no swarm")
            }
            (LocalState::Inactive, _) if node.manager_data == ManagerData::Present => Verdict::out(Problem::new(Reason::NodeDown, "Docker is in no swarm, but holds a manager's data, which a join could erase").hint("Finish restoring that swarm, or move the swarm folder out of Docker's data folder.")),
(_, Some(control)) => match &control.swarm {
                Ok(_) => Verdict::joined("this host is a manager with quorum"),
                Err(why) => Verdict::out(
                    Problem::new(Reason::ServersUnreachable, "this manager has no quorum")
                        .detail(why),
                ),
            },
            _ if node.id.is_none() || node.state == LocalState::Inactive => {
                self.why_outside(node, view)
            }
            _ => self.judge_member(node, view, clock),
        }
    }

    fn why_outside(&self, node: &Node, view: &View) -> Verdict {
        let mut problems: Vec<Problem> = self.supply.obstacles(view).collect();
        problems.extend(self.join.problem.clone().or(self.approach.problem()));
        problems.extend(
            node.is_unfinished_join().then(|| self.join.why_unfinished(node, &self.kept)).flatten(),
        );
        if problems.is_empty() && view.problem.is_none() {
            let problem =
                Problem::new(Reason::NeverRegistered, "this host has yet to join the swarm");
            problems.push(
                problem.hint("Check that the daemon runs, and is not paused or only observing."),
            );
        }
        Verdict { proof: Proof::Out, problems, ..Verdict::default() }
    }

    fn judge_member(&self, node: &Node, view: &View, clock: &mut Clock) -> Verdict {
        let mut verdict = self.member.judge(node, view, &self.kept.memory, clock);
        if self.member.stuck_since().is_some() && self.kept.memory.removed_as != node.id {
            match (
                self.leave.bar(node, &self.kept.memory),
                verdict.problems.iter_mut().min_by_key(|one| one.reason),
            ) {
                (Some(bar), Some(first)) => first.hint = bar.to_owned(),
                _ => verdict
                    .problems
                    .extend(self.supply.obstacles(view).chain(self.leave.problem.clone())),
            }
        }
        // Where nobody publishes, the key is not needed.
        verdict
            .problems
            .extend(self.word_problem.clone().filter(|_| Publishers::in_view(view).is_some()));
        verdict
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, scene: Scene) -> bool {
        let Some(node) = self.node() else { return false };
        if let Some(publisher) = &self.publisher {
            let has_quorum = node.control.as_ref().is_some_and(|control| control.swarm.is_ok());
            return scene.may_act && has_quorum && !publisher.is_settled();
        }
        let could_join = scene.may_act
            && !scene.view.servers.is_empty()
            && self.join.problem.is_none()
            && self.approach.problem().is_none();
        let is_outside = node.state == LocalState::Inactive;
        self.join.is_running()
            || (scene.may_act && !self.kept.is_settled())
            || (is_outside
                && self.supply.fitting(scene.view).is_none_or(|token| token.is_ok() && could_join))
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

    fn verdict(&self, scene: Scene, clock: &mut Clock) -> Verdict {
        let mut verdict = match &self.look {
            None => Verdict::default(),
            Some(Look::Absent(problem)) => Verdict::out(problem.clone()),
            Some(Look::Hidden(problem)) => {
                Verdict { proof: Proof::Hidden, ..Verdict::out(problem.clone()) }
            }
            Some(Look::Seen(node)) => self.judge(node, scene.view, clock),
        };
        if self
            .node()
            .is_some_and(|node| node.id.is_some() && node.id == self.kept.memory.made_manager_as)
        {
            let message = "the token was a manager token, and made this host a manager";
            verdict.problems.push(Problem::new(Reason::JoinedAsManager, message));
        }
        verdict.problems.extend(self.kept.problem.clone());
        verdict.problems.extend(self.publisher.iter().flat_map(Publisher::problems));
        Verdict {
            prepared: true,
            settled: verdict.proof != Proof::Pending && !self.has_work(scene),
            ..verdict
        }
    }
}
