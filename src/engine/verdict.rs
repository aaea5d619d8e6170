//! Combines a reconciler's verdict with the state of its list into one status.

use super::{ServerView, TargetSettings};
use crate::model::{
    CertificateExpiry, Heartbeat, Maintenance, Offer, Problem, ServerSet, State, TargetStatus,
    Warning,
};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    Joined,
    /// The agent has not been asked yet, or not lately.
    #[default]
    Pending,
    /// The agent is up, but does not let us see.
    Unobservable,
    NotJoined,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub proof: Proof,
    /// What `Proof::Joined` rests on.
    pub evidence: &'static str,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Warning>,
    /// The clusters that only the operator's word can accept.
    pub offers: Vec<Offer>,
    pub maintenance: Option<Maintenance>,
    pub node_id: Option<String>,
    pub certificates: Vec<CertificateExpiry>,
    pub heartbeat: Option<Heartbeat>,
    /// The servers that the agent uses, if the list has none of them.
    pub unlisted_servers: Option<ServerSet>,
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

    pub fn not_joined(problem: Problem) -> Self {
        Self { proof: Proof::NotJoined, problems: vec![problem], ..Self::default() }
    }

    /// For a host that needs both proofs. The first verdict's problems win where both have a reason.
    pub fn and(mut self, other: Self) -> Self {
        self.proof = self.proof.max(other.proof);
        self.problems.extend(other.problems);
        self.warnings.extend(other.warnings);
        self
    }

    /// Replaces the hint of the problem that is shown first.
    pub fn set_first_hint(&mut self, hint: &str) {
        if let Some(first) = self.problems.iter_mut().min_by_key(|problem| problem.reason) {
            first.hint = hint.to_owned();
        }
    }

    fn state(&self, view: &ServerView) -> State {
        match self.proof {
            Proof::Joined if self.problems.is_empty() && view.problem.is_none() => State::Joined,
            Proof::Joined => State::Degraded,
            Proof::Pending | Proof::Unobservable => State::Unknown,
            Proof::NotJoined => State::NotJoined,
        }
    }

    pub fn into_status(self, target: &TargetSettings, view: &ServerView) -> TargetStatus {
        let state = self.state(view);
        let mut status = TargetStatus {
            state,
            servers: self.unlisted_servers.unwrap_or_else(|| view.servers.clone()),
            evidence: (self.proof == Proof::Joined).then(|| self.evidence.to_owned()),
            offers: self.offers,
            maintenance: self.maintenance,
            node_id: self.node_id,
            certificates: self.certificates,
            heartbeat: self.heartbeat,
            datacenter: view.datacenter.clone(),
            skipped_instances: view.current.as_ref().map_or(0, |selection| selection.skipped),
            ..target.starting_status()
        };
        // Of two with one reason, the first is kept, and the reconciler knows more.
        for problem in self.problems.into_iter().chain(view.problem.clone()) {
            status.add(problem);
        }
        self.warnings.into_iter().for_each(|warning| status.warn(warning));
        status
    }
}
