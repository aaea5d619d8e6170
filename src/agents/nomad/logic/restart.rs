//! Says when only a restart can help, and runs one if the operator allows it.

use std::time::{Duration, Instant};

use super::Action;
use super::client::{ClientMonitor, ClientState};
use super::files::{Files, ips};
use super::rescue::Rescue;
use crate::engine::{BudgetBlocker, DisruptionBudget};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

/// How long a client that can reach a leader gets to heartbeat.
const HEARTBEAT_TIMEOUT: Duration = secs(120);
/// How long the `exec=` entry gets: Nomad's default round of 30 s, and a ping to a dead server.
const EXEC_TIMEOUT: Duration = secs(45);
/// For an `exec=` entry that cannot name the servers. It covers Nomad's own first attempt.
const TOKEN_TIMEOUT: Duration = secs(5);
const MIN_SPLAY: Duration = secs(60);

/// Why the client is not being restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blocker {
    NotNeeded,
    PausedOrObserving,
    NotStranded,
    /// A restarted client would not find its servers in the drop-in.
    FilesNotWritten,
    NoEligibleServer,
    /// The operator must mend another file first.
    ShadowedList,
    /// The client has not joined since the last one, and the servers are the same.
    LastDidNotHelp,
    Budget(BudgetBlocker),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Ends when nothing blocks a restart.
    Blocked(Blocker),
    /// Ends at this moment, or earlier if a blocker comes back.
    Splaying(Instant),
    /// Ends when the command does.
    Running,
}

/// The rest of the target, on which a restart depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub client: &'a ClientMonitor,
    pub rescue: &'a Rescue,
    pub files: &'a Files,
    pub may_act: bool,
    /// A cause is known that a restart would not cure.
    pub has_lasting_cause: bool,
    pub last_did_not_help: bool,
}

#[derive(Debug)]
pub struct Restart {
    phase: Phase,
    budget: DisruptionBudget,
    /// Since when there have been eligible servers that ACLs kept us from pushing.
    push_blocked_since: Option<Instant>,
    need: Option<Problem>,
    error: Option<Problem>,
}

impl Restart {
    pub fn new(budget: DisruptionBudget) -> Self {
        let phase = Phase::Blocked(Blocker::NotNeeded);
        Self { phase, budget, push_blocked_since: None, need: None, error: None }
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        splay: Duration,
        clock: &mut Clock,
    ) -> Option<Action> {
        let Situation { client, rescue, .. } = situation;
        let is_refused = rescue.push_error().is_some_and(|why| why.reason == Reason::AgentDenied);
        let is_blocked = !rescue.eligible().is_empty() && (is_refused || client.is_blocked(clock));
        self.push_blocked_since = is_blocked.then(|| self.push_blocked_since.unwrap_or(clock.now));
        self.need =
            self.why_needed(situation, clock).map(|need| match situation.last_did_not_help {
                true => need.hint(
                    "A restart did not help, so rejoin will not restart the client again. Look \
                     at the client's log.",
                ),
                false => need,
            });
        if self.need.is_none() {
            self.error = None;
        }

        let due = match (self.phase, self.blocker(situation, clock)) {
            (Phase::Running, _) => return None,
            (phase, Some(blocker)) => {
                if !matches!(phase, Phase::Blocked(same) if same == blocker) {
                    tracing::debug!(?blocker, "not restarting the client");
                }
                self.phase = Phase::Blocked(blocker);
                return None;
            }
            (Phase::Blocked(_), None) => clock.now + clock.up_to(splay.max(MIN_SPLAY)),
            (Phase::Splaying(due), None) => due,
        };
        if !clock.reached(due) {
            self.phase = Phase::Splaying(due);
            return None;
        }
        self.phase = Phase::Running;
        self.budget.spend(clock.now);
        Some(Action::Restart)
    }

    /// Every condition for a restart is here.
    fn blocker(&self, situation: Situation, clock: &mut Clock) -> Option<Blocker> {
        let Situation { client, rescue, files, may_act, last_did_not_help, .. } = situation;
        if self.need.is_none() {
            Some(Blocker::NotNeeded)
        } else if !may_act {
            Some(Blocker::PausedOrObserving)
        } else if client.state(clock) != ClientState::Stranded {
            Some(Blocker::NotStranded)
        } else if !files.problems().is_empty() {
            Some(Blocker::FilesNotWritten)
        } else if rescue.eligible().is_empty() {
            Some(Blocker::NoEligibleServer)
        } else if files.shadowed_by().is_some() && client.has_no_servers() {
            Some(Blocker::ShadowedList)
        } else if last_did_not_help {
            Some(Blocker::LastDidNotHelp)
        } else {
            self.budget.blocker(clock).map(Blocker::Budget)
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

    pub fn finished(&mut self, outcome: Result<(), Problem>) {
        self.phase = Phase::Blocked(Blocker::Budget(BudgetBlocker::TooSoon));
        self.error = outcome.err();
    }

    pub fn is_needed(&self) -> bool {
        self.need.is_some()
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.need.iter().chain(&self.error).cloned()
    }
}
