//! Says when only a restart can help, and runs one if the operator allows it.

use std::time::{Duration, Instant};

use super::Rescue;
use crate::agents::nomad::logic::client::AllocationIndex;
use crate::agents::nomad::logic::condition::{Doubt, Loss};
use crate::agents::nomad::logic::files::{Files, ips};
use crate::agents::nomad::logic::{Action, ClientMonitor, Condition};
use crate::engine::{Gate, MIN_RESTART_SPLAY, Obstacle, Plan};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

/// How long a client that can reach a leader gets to heartbeat.
const HEARTBEAT_TIMEOUT: Duration = secs(120);
/// How long the `exec=` entry gets: Nomad's default round of 30 s, and a ping to a dead server.
const EXEC_TIMEOUT: Duration = secs(45);
/// For an `exec=` entry that cannot name the servers. It covers Nomad's own first attempt.
const TOKEN_TIMEOUT: Duration = secs(5);

/// Why the client is not being restarted, apart from the gate's own reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blocker {
    NotNeeded,
    /// It is neither out for good, nor in good standing with a cluster whose work it ignores.
    Unsettled,
    /// A restarted client would not find its servers in the drop-in.
    FilesNotWritten,
    NoEligibleServer,
    /// The operator must mend another file first.
    ShadowedList,
    /// All servers could restart in the same minute, and lose their quorum.
    IsAServer,
}

/// The rest of the target, on which a restart depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub condition: &'a Condition,
    pub client: &'a ClientMonitor,
    pub rescue: &'a Rescue,
    pub files: &'a Files,
    /// The fingerprint of the server list.
    pub servers: u32,
    /// A cause is known that a restart would not cure.
    pub has_lasting_cause: bool,
    pub allocations: &'a AllocationIndex,
}

#[derive(Debug)]
pub struct Restart {
    pub gate: Gate,
    /// Since when there have been eligible servers that ACLs kept us from pushing.
    push_blocked_since: Option<Instant>,
    need: Option<Problem>,
}

impl Restart {
    pub fn new(gate: Gate) -> Self {
        Self { gate, push_blocked_since: None, need: None }
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        splay: Duration,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let Situation { condition, client, rescue, servers, allocations, .. } = situation;
        if condition.is_heartbeating() && allocations.rewind.is_none() {
            self.gate.note_joined();
        }
        let is_refused = rescue.push_error().is_some_and(|why| why.reason == Reason::AgentDenied);
        let is_blocked = !rescue.eligible().is_empty() && (is_refused || client.is_blocked(clock));
        self.push_blocked_since = is_blocked.then(|| self.push_blocked_since.unwrap_or(clock.now));
        self.need = if condition.is_heartbeating() {
            allocations.problem()
        } else {
            self.why_needed(situation, clock)
        };
        let is_blocked = self.blocker(situation).is_some();
        if self.gate.is_open(is_blocked, servers, splay.max(MIN_RESTART_SPLAY), clock) {
            self.gate.start(Action::Restart, plan);
        }
        if self.gate.obstacle(clock) == Some(Obstacle::DidNotHelp) {
            let hint = "A restart did not help, so rejoin will not restart the client again. Look \
                        at the client's log.";
            self.need = self.need.take().map(|need| need.hint(hint));
        }
    }

    fn blocker(&self, situation: Situation) -> Option<Blocker> {
        let Situation { condition, client, rescue, files, .. } = situation;
        if self.need.is_none() {
            Some(Blocker::NotNeeded)
        } else if !matches!(
            condition,
            Condition::Stranded(Loss::NoHeartbeat)
                | Condition::Healthy
                | Condition::Suspect(Doubt::LateHeartbeat)
        ) {
            Some(Blocker::Unsettled)
        } else if client.is_server() {
            Some(Blocker::IsAServer)
        } else if !files.are_written() {
            Some(Blocker::FilesNotWritten)
        } else if rescue.eligible().is_empty() && !condition.is_heartbeating() {
            Some(Blocker::NoEligibleServer)
        } else if files.shadowed_by().is_some() && client.has_no_servers() {
            Some(Blocker::ShadowedList)
        } else {
            None
        }
    }

    fn why_needed(&self, situation: Situation, clock: &mut Clock) -> Option<Problem> {
        let Situation { client, rescue, files, .. } = situation;
        let mut lasted =
            |since: Option<Instant>, span| since.is_some_and(|at| clock.reached(at + span));
        let need = |message: &str| Some(Problem::new(Reason::RestartNeeded, message));
        let blocked = |why: &str| {
            need(&format!(
                "ACLs do not let rejoin give the client new servers, and the drop-in's exec= \
                 entry {why}"
            ))
        };
        // A client that has not heartbeated since it started has just tried what a restart would.
        let has_heartbeated = client.heartbeat().is_some() || client.info().is_none();
        if situation.has_lasting_cause {
            None
        } else if has_heartbeated && lasted(rescue.forwarding_since(), HEARTBEAT_TIMEOUT) {
            need("the client reaches a leader, but its heartbeats have failed for two minutes")
        } else if !client.has_no_servers() {
            let waited = lasted(self.push_blocked_since, HEARTBEAT_TIMEOUT);
            waited.then(|| blocked("is no longer read, because the client has had a server"))?
        } else if ips(rescue.eligible()).is_empty() {
            let waited = lasted(self.push_blocked_since, TOKEN_TIMEOUT);
            waited.then(|| blocked("can list only IP addresses on port 4647"))?
        } else if !lasted(self.push_blocked_since, EXEC_TIMEOUT) {
            None
        } else if let Some(file) = files.shadowed_by() {
            let hint = format!("Correct or remove retry_join in {file}, then restart the client.");
            blocked(&format!("is overridden by {file}")).map(|problem| problem.hint(hint))
        } else {
            blocked("has no effect: the client has not loaded it, or is older than Nomad 1.7")
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.need.iter().flat_map(|need| [Some(need), self.gate.problem()]).flatten().cloned()
    }
}
