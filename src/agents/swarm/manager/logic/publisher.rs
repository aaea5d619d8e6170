//! Keeps the keys in step with Docker.
//!
//! Each round reads the keys, then Docker, and writes with check-and-set. So a write never rests on
//! older facts than the value that it replaces, and several managers cannot undo each other.

use std::mem;
use std::time::Duration;

use super::ownership::Ownership;
use super::{Action, SwarmSnapshot};
use crate::agents::swarm::logic::records::{Cluster, KvSnapshot};
use crate::agents::swarm::logic::{ManagerProbe, ProbeResult, Swarm, records};
use crate::engine::{Job, ServerView};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

const RETRY: Backoff = Backoff { first: millis(250), max: secs(3) };
const MAX_WRITES_IN_A_ROUND: usize = 500;

#[derive(Debug)]
pub struct Publisher {
    service: String,
    token_key: String,
    /// How long another swarm must have been gone before ours takes its name.
    dead_after: Duration,
    round: Job,
    /// Read, and not yet acted on.
    snapshot: Option<SwarmSnapshot>,
    ownership: Ownership,
    problem: Option<Problem>,
}

impl Publisher {
    pub fn new(service: &str, token_key: &str, dead_after: Duration) -> Self {
        Self {
            service: service.to_owned(),
            token_key: token_key.to_owned(),
            dead_after,
            round: Job::default(),
            snapshot: None,
            ownership: Ownership::Unknown,
            problem: None,
        }
    }

    pub fn plan(
        &mut self,
        has_quorum: bool,
        view: &ServerView,
        clock: &mut Clock,
    ) -> Option<Action> {
        let snapshot = self.snapshot.take();
        let next_step = snapshot.and_then(|snapshot| self.decide(&snapshot, view, clock));
        if !has_quorum {
            self.problem = None;
            if self.ownership.other().is_some() {
                self.ownership = Ownership::Unknown;
            }
        } else if self.round.is_due(clock) {
            self.round.start(clock);
            return Some(Action::ReadSwarm);
        }
        next_step
    }

    /// Ends the round, or carries it on with one more action.
    fn decide(
        &mut self,
        snapshot: &SwarmSnapshot,
        view: &ServerView,
        clock: &mut Clock,
    ) -> Option<Action> {
        let SwarmSnapshot { entries, swarm, nodes } = snapshot;
        let keys = match KvSnapshot::new(&self.service, entries) {
            Ok(keys) => keys,
            Err(problem) => {
                self.fail(problem, clock);
                return None;
            }
        };
        // A key that is lost must not hand the name of a live swarm to whoever writes first.
        let owner = keys
            .owner()
            .or_else(|| self.ownership.other().cloned())
            .or_else(|| records::other_passing_swarm(view, &swarm.id));
        if owner.is_none() && view.current.is_none() {
            self.round.retry(RETRY, Duration::ZERO, clock);
            return None;
        }
        self.ownership =
            mem::take(&mut self.ownership).next(owner, swarm, view, self.dead_after, clock.now);
        if let Some(Cluster { id, managers, .. }) = self.ownership.other().cloned() {
            return Some(Action::ProbeOwner(ManagerProbe { managers, cluster: Some(id) }));
        }
        let mut writes = keys.changes(&self.token_key, swarm, nodes);
        if writes.is_empty() {
            self.problem = None;
            // Listing every node costs Docker more as the swarm grows.
            let period = secs(1) + millis(2 * nodes.len() as u64);
            self.round.finish(clock.about(period), clock);
            return None;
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

    pub fn owner_probed(&mut self, result: &ProbeResult, clock: &mut Clock) {
        self.problem = None;
        self.round.finish(clock.about(secs(1)), clock);
        self.ownership = mem::take(&mut self.ownership).probed(result, clock.now);
    }

    /// Our swarm as it was at the last round, if the name is ours.
    pub fn owned(&self) -> Option<&Swarm> {
        match &self.ownership {
            Ownership::Ours(swarm) => Some(swarm),
            _ => None,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.problem.is_some()
    }

    pub fn is_in_a_round(&self) -> bool {
        self.round.is_running()
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let taken = self.ownership.other().map(|Cluster { id, .. }| {
            let message = format!("the name {:?} belongs to another swarm, {id}", self.service);
            Problem::new(Reason::WrongCluster, message).hint(
                "Give each swarm its own service. The name passes on once that swarm has been dead for remove_after.",
            )
        });
        taken.into_iter().chain(self.problem.clone())
    }
}
