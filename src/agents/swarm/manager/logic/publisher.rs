//! Keeps the keys in step with Docker.
//!
//! Each round reads the keys, then Docker, and writes with check-and-set. So a write never rests on
//! older facts than the value that it replaces, and several managers cannot undo each other.

use std::time::Duration;

use super::clones::Clones;
use super::keys::KvSnapshot;
use super::ownership::Ownership;
use super::pruner::Pruner;
use super::token_guard::TokenGuard;
use super::two_leaders::TwoLeaders;
use super::{Action, SwarmSnapshot};
use crate::agents::swarm::logic::records::{self, Alive, Cluster, ManagerState};
use crate::agents::swarm::logic::{ListedNode, LivenessWatch, ManagerProbe, ProbeResult};
use crate::consul::KvWrite;
use crate::engine::{Job, ServerView};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Warning, WarningReason};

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
    /// Of our own swarm.
    liveness: LivenessWatch,
    /// Our swarm's sign of life has changed since these rounds began.
    has_shown_life: bool,
    problem: Option<Problem>,
    pub warning: Option<Warning>,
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
            liveness: LivenessWatch::default(),
            has_shown_life: false,
            problem: None,
            warning: None,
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
            if let Some(SwarmSnapshot { entries, swarm, .. }) = snapshot {
                // Nothing is written from this round, but Consul may lose the key before the next.
                let keys = KvSnapshot::new(&self.service, &entries);
                if let Some(owner) = keys.ok().and_then(|keys| keys.owner()) {
                    self.ownership.remember(&owner, &swarm.id);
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
        (self.problem, self.warning, self.two_leaders, self.clones) = Default::default();
        (self.liveness, self.has_shown_life) = Default::default();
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
        let SwarmSnapshot { entries, swarm, nodes, .. } = snapshot;
        self.warning = unreachable_managers(nodes);
        let service = self.service.clone();
        let keys = match KvSnapshot::new(&service, entries) {
            Ok(keys) => keys,
            Err(problem) => {
                self.fail(problem, clock);
                return None;
            }
        };
        if !view.has_answer() || !self.ownership.learn(&keys, snapshot, view, clock.now) {
            self.round.retry(RETRY, Duration::ZERO, clock);
            return None;
        }
        if let Some(Cluster { id, managers, .. }) = self.ownership.other().cloned() {
            self.pruner.learn(&[]);
            return Some(Action::ProbeOwner(ManagerProbe { managers, cluster: Some(id) }));
        }
        self.two_leaders.learn(&swarm.id, nodes, view, clock.now);
        let next_step = if self.two_leaders.must_not_write() {
            self.pruner.learn(&[]);
            restore_claim(&keys, snapshot, own_id)
        } else {
            self.keep_up(&keys, snapshot, own_id, clock)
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
        SwarmSnapshot { swarm, nodes, read_at, .. }: &SwarmSnapshot,
        own_id: &str,
        clock: &Clock,
    ) -> Option<Action> {
        let is_leader = nodes.iter().any(|node| {
            node.id == own_id && node.manager.as_ref().is_some_and(|manager| manager.is_leader)
        });
        let led: &[ListedNode] = if is_leader { nodes } else { &[] };
        self.clones.learn(led, clock.now);
        self.pruner.learn(led);
        let alive_key = records::alive_key(keys.service, &swarm.id);
        let alive = keys.entry(&alive_key).map(|entry| entry.value.clone());
        let has_changed = self.liveness.observe(Some(&alive));
        self.has_shown_life |= has_changed;
        if has_changed && let Some(Alive { node, .. }) = keys.decoded(&alive_key) {
            self.pruner.heard_from(&node);
        }

        let mut writes = Vec::from_iter(keys.claim(swarm, nodes));
        // Its time tells a swarm that was created before it that it is no successor of ours. Such a
        // swarm may have been created while we were away, and may not be looking now.
        let sign_of_life =
            (!writes.is_empty() || alive.is_none() || !self.has_shown_life).then(|| {
                Alive::new(own_id, ManagerState::Running, *read_at).write(keys.service, &swarm.id)
            });
        if self.guard.may_publish(&self.token_key) {
            writes.extend(keys.set(self.token_key.clone(), swarm.worker_token.secret.clone()));
        }
        writes.extend(sign_of_life);
        if keys.is_handed_over_to(&swarm.id) {
            writes.push(KvWrite::Delete { key: records::handover_key(keys.service) });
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

    pub fn owner_probed(&mut self, result: &ProbeResult, clock: &mut Clock) {
        self.problem = None;
        self.round.finish(clock.about(secs(1)), clock);
        self.ownership.probed(result, clock.now);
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

/// After Consul has lost its keys, a new host would find the name unused. Both sides of a split have
/// the same swarm ID, so either may claim it again.
fn restore_claim(keys: &KvSnapshot, snapshot: &SwarmSnapshot, own_id: &str) -> Option<Action> {
    let SwarmSnapshot { swarm, nodes, read_at, .. } = snapshot;
    let is_lost = keys.entry(&records::cluster_key(keys.service)).is_none();
    let claim = keys.claim(swarm, nodes).filter(|_| is_lost)?;
    let alive = Alive::new(own_id, ManagerState::Running, *read_at);
    Some(Action::WriteKeys(vec![claim, alive.write(keys.service, &swarm.id)]))
}

fn unreachable_managers(nodes: &[ListedNode]) -> Option<Warning> {
    let managers = || nodes.iter().filter(|node| node.manager.is_some());
    let unreachable = managers().filter(|node| !node.is_reachable_manager());
    let mut names: Vec<_> = unreachable.map(|it| format!("{} ({})", it.hostname, it.id)).collect();
    names.sort();
    let (total, reachable) = (managers().count(), managers().count() - names.len());
    let message = format!(
        "the manager {} is unreachable; {reachable} of {total} are left, and a quorum needs {}",
        some_of(&names),
        total / 2 + 1
    );
    (!names.is_empty()).then(|| Warning::new(WarningReason::ManagerUnreachable, message))
}
