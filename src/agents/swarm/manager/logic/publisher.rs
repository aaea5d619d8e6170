//! Keeps the keys in step with Docker.
//!
//! Each round reads the keys, then Docker, and writes with check-and-set. So a write never rests on
//! older facts than the value that it replaces, and several managers cannot undo each other.

use std::time::Duration;

use super::clones::Clones;
use super::keys::KvSnapshot;
use super::ownership::{Ownership, Right};
use super::pruner::Pruner;
use super::token_guard::TokenGuard;
use super::two_leaders::TwoLeaders;
use super::{Action, SwarmSnapshot};
use crate::agents::swarm::logic::{ListedNode, records};
use crate::consul::KvWrite;
use crate::engine::{Job, ServerView};
use crate::model::Problem;
use crate::model::time::{Backoff, Clock, millis, secs};

const RETRY: Backoff = Backoff { first: millis(250), max: secs(3) };
const MAX_WRITES_IN_A_ROUND: usize = 500;

#[derive(Debug)]
pub struct Publisher {
    service: String,
    token_key: String,
    round: Job,
    /// Read, and not yet acted on.
    snapshot: Option<SwarmSnapshot>,
    pub ownership: Ownership,
    pub two_leaders: TwoLeaders,
    pub pruner: Pruner,
    pub guard: TokenGuard,
    clones: Clones,
    problem: Option<Problem>,
}

impl Publisher {
    pub fn new(
        service: &str,
        token_key: &str,
        ownership: Ownership,
        pruner: Pruner,
        guard: TokenGuard,
    ) -> Self {
        Self {
            service: service.to_owned(),
            token_key: token_key.to_owned(),
            round: Job::default(),
            snapshot: None,
            ownership,
            two_leaders: TwoLeaders::default(),
            pruner,
            guard,
            clones: Clones::default(),
            problem: None,
        }
    }

    /// `own_id` is given while this node is a manager with quorum.
    pub fn plan(
        &mut self,
        own_id: Option<&str>,
        view: &ServerView,
        clock: &mut Clock,
    ) -> Option<Action> {
        let snapshot = self.snapshot.take();
        let Some(own_id) = own_id else {
            if let Some(SwarmSnapshot { entries, .. }) = snapshot {
                // Nothing is written from this round, but Consul may lose the key before the next.
                let keys = KvSnapshot::new(&self.service, &entries);
                if let Some(owner) = keys.ok().and_then(|keys| keys.owner()) {
                    self.ownership.remember(&owner);
                }
                self.round.finish(Duration::ZERO, clock);
            }
            self.stand_by();
            return None;
        };
        if let Some(snapshot) = snapshot {
            let next_step = self.decide(&snapshot, own_id, view, clock);
            if next_step.is_some() {
                return next_step;
            }
        }
        self.round.is_due(clock).then(|| {
            self.round.start(clock);
            Action::ReadSwarm
        })
    }

    /// What was learnt with a quorum says nothing of the time without one.
    fn stand_by(&mut self) {
        (self.problem, self.two_leaders, self.clones) = Default::default();
        self.pruner.learn(&[]);
        self.ownership.lose_sight();
    }

    /// Ends the round, or carries it on with one more action.
    fn decide(
        &mut self,
        snapshot: &SwarmSnapshot,
        own_id: &str,
        view: &ServerView,
        clock: &mut Clock,
    ) -> Option<Action> {
        let SwarmSnapshot { entries, swarm, nodes } = snapshot;
        let service = self.service.clone();
        let keys = match KvSnapshot::new(&service, entries) {
            Ok(keys) => keys,
            Err(problem) => {
                self.fail(problem, clock);
                return None;
            }
        };
        let right = match view.has_answer() {
            true => self.ownership.learn(&keys, swarm, view, clock.now),
            false => Right::Unsure,
        };
        if right == Right::Unsure {
            self.round.retry(RETRY, Duration::ZERO, clock);
            return None;
        }
        self.two_leaders.learn(&swarm.id, nodes, view, clock.now);
        let next_step = if right == Right::Publish && !self.two_leaders.must_not_write() {
            self.keep_up(&keys, snapshot, own_id, clock)
        } else {
            self.pruner.learn(&[]);
            // Both sides of a split have the same ID, so either may put back a claim that is lost.
            let is_lost =
                right == Right::Publish && keys.entry(&records::cluster_key(&service)).is_none();
            keys.claim(swarm, nodes).filter(|_| is_lost).map(|claim| Action::WriteKeys(vec![claim]))
        };
        if next_step.is_none() {
            self.problem = None;
            // Listing every node costs Docker more as the swarm grows.
            let period = secs(1) + millis(2 * nodes.len() as u64);
            self.round.finish(clock.about(period), clock);
        }
        next_step
    }

    fn keep_up(
        &mut self,
        keys: &KvSnapshot,
        SwarmSnapshot { swarm, nodes, .. }: &SwarmSnapshot,
        own_id: &str,
        clock: &Clock,
    ) -> Option<Action> {
        let is_leader = nodes.iter().any(|node| {
            node.id == own_id && node.manager.as_ref().is_some_and(|manager| manager.is_leader)
        });
        let led: &[ListedNode] = if is_leader { nodes } else { &[] };
        self.clones.learn(led, clock.now);
        self.pruner.learn(led);
        // The operator's word is spent first. If a crash left it behind, it could count again later.
        let handover = KvWrite::Delete { key: records::handover_key(keys.service) };
        let mut writes = Vec::from_iter(keys.is_handed_over_to(&swarm.id).then_some(handover));
        writes.extend(keys.claim(swarm, nodes));
        if self.guard.may_publish(&self.token_key) {
            writes.extend(keys.set(self.token_key.clone(), swarm.worker_token.secret.clone()));
        }
        writes
            .extend(keys.node_changes(&swarm.id, nodes, |id| self.clones.hosts_of(id, clock.now)));
        if writes.is_empty() {
            return self.pruner.next_step(led, keys, clock.now);
        }
        writes.truncate(MAX_WRITES_IN_A_ROUND);
        Some(Action::WriteKeys(writes))
    }

    fn fail(&mut self, problem: Problem, clock: &mut Clock) {
        self.problem = Some(problem);
        self.round.retry(RETRY, Duration::ZERO, clock);
    }

    pub fn swarm_read(&mut self, outcome: Result<SwarmSnapshot, Problem>, clock: &mut Clock) {
        match outcome {
            Ok(snapshot) => self.snapshot = Some(snapshot),
            Err(problem) => self.fail(problem, clock),
        }
    }

    pub fn keys_written(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Ok(()) => self.round.finish(millis(10), clock),
            Err(problem) => self.fail(problem, clock),
        }
    }

    pub fn node_changed(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.round.finish(millis(100), clock);
        self.pruner.node_changed(outcome, clock.now);
    }

    pub fn withholds_token(&self) -> bool {
        self.guard.is_public(&self.token_key)
    }

    pub fn is_failing(&self) -> bool {
        self.problem.is_some()
    }

    pub fn is_in_a_round(&self) -> bool {
        self.round.is_running()
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let found = [self.ownership.problem(), self.two_leaders.problem(), self.problem.clone()];
        self.guard.problems().chain(found.into_iter().flatten()).chain(self.pruner.problems())
    }
}
