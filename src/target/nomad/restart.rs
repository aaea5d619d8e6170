//! Says when only a restart can help, and runs one if the operator allows it.

use std::time::{Duration, Instant};

use super::evidence::Evidence;
use super::files;
use super::rescue::Rescue;
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, secs};
use crate::target::Ration;

/// How long a client that can reach a leader gets to heartbeat.
const HEARTBEAT_PATIENCE: Duration = secs(120);
/// How long the `exec=` entry gets: Nomad's default round of 30 s, and a ping to a dead server.
const EXEC_PATIENCE: Duration = secs(45);
/// For an `exec=` entry that cannot name the servers. It covers Nomad's own first attempt.
const TOKEN_PATIENCE: Duration = secs(5);
const LEAST_SPLAY: Duration = secs(60);

#[derive(Debug, Default)]
pub struct Restart {
    ration: Ration,
    running: bool,
    /// Since when there have been fit servers that ACLs kept us from pushing.
    blocked_since: Option<Instant>,
    need: Option<Problem>,
    error: Option<Problem>,
}

impl Restart {
    pub fn new(ration: Ration) -> Self {
        Self { ration, ..Self::default() }
    }

    pub fn assess(
        &mut self,
        evidence: &Evidence,
        rescue: &Rescue,
        shadowed_by: Option<&str>,
        clock: &mut Clock,
    ) {
        let is_refused = rescue.push_error().is_some_and(|why| why.reason == Reason::AgentDenied);
        let is_blocked = !rescue.fit().is_empty() && (is_refused || evidence.is_blocked(clock));
        self.blocked_since = is_blocked.then(|| self.blocked_since.unwrap_or(clock.now));
        let mut lasted =
            |since: Option<Instant>, span| since.is_some_and(|at| clock.reached(at + span));
        let need = |message: &str| Some(Problem::new(Reason::RestartNeeded, message));
        let blocked = |why: &str| need(&format!("ACLs block the push, and the exec= entry {why}"));
        self.need = if lasted(rescue.forwarding_since(), HEARTBEAT_PATIENCE) {
            need("the client reaches a leader, but its heartbeats have failed for two minutes")
        } else if !evidence.has_no_servers() {
            let spent = lasted(self.blocked_since, HEARTBEAT_PATIENCE);
            blocked("is spent: Nomad stops reading it once it has a server").filter(|_| spent)
        } else if files::ips(rescue.fit()).is_empty() {
            let waited = lasted(self.blocked_since, TOKEN_PATIENCE);
            blocked("can name only IP addresses on port 4647").filter(|_| waited)
        } else if !lasted(self.blocked_since, EXEC_PATIENCE) {
            None
        } else if let Some(file) = shadowed_by {
            let hint = format!("Correct or remove retry_join in {file}, then restart the client.");
            blocked(&format!("is shadowed by {file}")).map(|problem| problem.hint(hint))
        } else {
            blocked("has no effect: the client has not loaded it, or is older than Nomad 1.7")
        };
        if self.need.is_none() {
            self.error = None;
        }
    }

    /// Whether to run the command now. `would_join` says that a restarted client finds a server.
    pub fn plan(&mut self, would_join: bool, splay: Duration, clock: &mut Clock) -> bool {
        let is_wanted = self.need.is_some() && would_join && !self.running;
        let is_due = self.ration.is_due(is_wanted, splay.max(LEAST_SPLAY), clock);
        if is_due {
            self.running = true;
            self.ration.spend(clock.now);
        }
        is_due
    }

    pub fn finished(&mut self, outcome: Result<(), Problem>) {
        self.running = false;
        self.error = outcome.err();
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.need.iter().chain(&self.error).cloned()
    }
}
