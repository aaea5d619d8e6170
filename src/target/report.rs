//! Combines a reconciler's verdict with the state of its list into one status.

use std::time::{Duration, Instant};

use super::Target;
use crate::observe::status::{State, TargetStatus};
use crate::problem::Problem;
use crate::servers::View;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Proof {
    /// The agent has not been looked at yet, or not lately.
    #[default]
    Pending,
    Joined,
    /// The agent is up, but does not let us see.
    Hidden,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub seen_at: Instant,
    pub age_when_seen: Duration,
    pub ttl: Duration,
}

impl Heartbeat {
    pub fn age(&self, now: Instant) -> Duration {
        self.age_when_seen + now.saturating_duration_since(self.seen_at)
    }

    pub fn came_after(&self, moment: Instant) -> bool {
        self.seen_at > moment + self.age_when_seen
    }
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub proof: Proof,
    /// What `Proof::Joined` rests on.
    pub evidence: &'static str,
    pub problems: Vec<Problem>,
    pub heartbeat: Option<Heartbeat>,
    /// The agent may start: its files are there, or waiting longer would not help.
    pub prepared: bool,
    /// A single pass has nothing more to do.
    pub settled: bool,
}

impl Verdict {
    pub fn joined(evidence: &'static str) -> Self {
        Self { proof: Proof::Joined, evidence, ..Self::default() }
    }

    /// For when the proof is still to come, and `awaited` says what it waits for.
    pub fn pending(awaited: Problem) -> Self {
        Self { problems: vec![awaited], ..Self::default() }
    }

    pub fn out(problem: Problem) -> Self {
        Self { proof: Proof::Out, problems: vec![problem], ..Self::default() }
    }

    pub fn state(&self, view: &View) -> State {
        match self.proof {
            Proof::Joined if self.problems.is_empty() && view.problem.is_none() => State::Joined,
            Proof::Joined => State::Degraded,
            Proof::Pending | Proof::Hidden => State::Unknown,
            Proof::Out => State::NotJoined,
        }
    }

    pub fn into_status(self, target: &Target, view: &View) -> TargetStatus {
        let state = self.state(view);
        let mut status = TargetStatus {
            state,
            servers: view.servers.clone(),
            evidence: (self.proof == Proof::Joined).then(|| self.evidence.to_owned()),
            heartbeat: self.heartbeat,
            datacenter: view.datacenter.clone(),
            skipped_instances: view.current.as_ref().map_or(0, |selection| selection.skipped),
            ..TargetStatus::starting(target)
        };
        for problem in view.problem.iter().cloned().chain(self.problems) {
            status.add(problem);
        }
        status
    }
}
