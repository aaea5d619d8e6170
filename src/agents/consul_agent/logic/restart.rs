//! Says when only a restart can help, and runs one if the operator allows it.

use std::time::{Duration, Instant};

use super::Action;
use super::monitor::AgentMonitor;
use super::rescue::Rescue;
use crate::engine::{BudgetBlocker, DisruptionBudget};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

/// Gossip retries a failed server every 30 s, and a peer's join would bring this agent back too.
const WAIT: Duration = secs(45);
const MIN_SPLAY: Duration = secs(60);

/// Why the agent is not being restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Blocker {
    NotNeeded,
    PausedOrObserving,
    /// A restarted agent might not find its servers in the drop-in.
    FileNotWritten,
    Budget(BudgetBlocker),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Ends when nothing blocks a restart.
    Blocked,
    /// Ends at this moment, or earlier if a blocker comes back.
    Splaying(Instant),
    /// Ends when the command does.
    Running,
}

/// The rest of the target, on which a restart depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub agent: &'a AgentMonitor,
    pub rescue: Option<&'a Rescue>,
    pub is_file_written: bool,
    pub may_act: bool,
}

#[derive(Debug)]
pub struct Restart {
    phase: Phase,
    budget: DisruptionBudget,
    /// The agent has not known a server since we restarted it.
    was_restarted: bool,
    cause_since: Option<Instant>,
    need: Option<Problem>,
    error: Option<Problem>,
}

impl Restart {
    pub fn new(budget: DisruptionBudget) -> Self {
        Self {
            phase: Phase::Blocked,
            budget,
            was_restarted: false,
            cause_since: None,
            need: None,
            error: None,
        }
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        splay: Duration,
        clock: &mut Clock,
    ) -> Option<Action> {
        if situation.agent.knows_a_server() {
            (self.was_restarted, self.error) = (false, None);
        }
        let cause = self.cause(situation);
        self.cause_since = cause.map(|_| self.cause_since.unwrap_or(clock.now));
        let has_lasted = self.cause_since.is_some_and(|since| clock.reached(since + WAIT));
        self.need = cause.filter(|_| has_lasted).map(|cause| {
            Problem::new(Reason::RestartNeeded, cause)
                .hint("Restart the Consul agent, or set [consul_agent] restart.")
        });

        let due = match (self.phase, self.blocker(situation, clock)) {
            (Phase::Running, _) => return None,
            (_, Some(_)) => {
                self.phase = Phase::Blocked;
                return None;
            }
            (Phase::Blocked, None) => clock.now + clock.up_to(splay.max(MIN_SPLAY)),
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
        if self.need.is_none() {
            Some(Blocker::NotNeeded)
        } else if !situation.may_act {
            Some(Blocker::PausedOrObserving)
        } else if !situation.is_file_written {
            Some(Blocker::FileNotWritten)
        } else {
            self.budget.blocker(clock).map(Blocker::Budget)
        }
    }

    /// What a restart would cure, if anything.
    fn cause(&self, Situation { agent, rescue, .. }: Situation) -> Option<&'static str> {
        let rescue = rescue.filter(|_| agent.knows_no_server())?;
        // An agent that has met nobody since its start is still running its `retry_join`.
        if self.was_restarted || agent.members() <= 1 {
            None
        } else if rescue.is_denied_a_known_server() {
            Some(
                "ACLs do not let rejoin join the agent, and the agent runs retry_join only at \
                 startup",
            )
        } else if rescue.found_nothing() && agent.info().is_some_and(|info| info.has_auto_join) {
            Some("only cloud auto-join can find the servers, and the agent runs it only at startup")
        } else {
            None
        }
    }

    pub fn finished(&mut self, outcome: Result<(), Problem>) {
        self.phase = Phase::Blocked;
        self.was_restarted = outcome.is_ok();
        self.error = outcome.err();
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.need.iter().chain(&self.error).cloned()
    }
}
