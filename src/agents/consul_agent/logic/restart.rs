//! Says when only a restart can help, and runs one if the operator allows it.

use std::time::{Duration, Instant};

use super::Action;
use super::monitor::AgentMonitor;
use super::rescue::Rescue;
use crate::engine::{Attempt, Gate, MIN_RESTART_SPLAY, Obstacle, Plan};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

/// Gossip retries a failed server every 30 s, and a peer's join would bring this agent back too.
const WAIT: Duration = secs(45);

/// The rest of the target, on which a restart depends.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub agent: &'a AgentMonitor,
    pub rescue: Option<&'a Rescue>,
    /// The servers refuse its certificate from `auto_encrypt`.
    pub needs_a_new_certificate: bool,
    /// Otherwise a restarted agent might not find its servers in the drop-in.
    pub is_file_written: bool,
    /// The fingerprint of the server list, and of the servers for the next start.
    pub servers: u32,
}

#[derive(Debug)]
pub struct Restart {
    gate: Gate,
    cause_since: Option<Instant>,
    need: Option<Problem>,
}

impl Restart {
    pub fn new(gate: Gate) -> Self {
        Self { gate, cause_since: None, need: None }
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        splay: Duration,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let is_unproven = situation.agent.info().is_some_and(|info| info.uses_auto_encrypt)
            && !situation.agent.reaches_leader();
        if situation.agent.knows_a_server() && !is_unproven {
            self.gate.note_joined();
        }
        let cause = self.cause(situation);
        self.cause_since = cause.map(|_| self.cause_since.unwrap_or(clock.now));
        let cause = cause.filter(|_| self.cause_since.is_some_and(|at| clock.reached(at + WAIT)));
        let is_blocked = cause.is_none() || !situation.is_file_written;
        if self.gate.is_open(is_blocked, situation.servers, splay.max(MIN_RESTART_SPLAY), clock) {
            self.gate.start(Action::Restart, plan);
        }
        let hint = match self.gate.obstacle(clock) {
            Some(Obstacle::DidNotHelp) => {
                "A restart did not help, so rejoin will not restart the agent again. Look at the \
                 agent's log."
            }
            _ => "Restart the Consul agent, or set [consul_agent] restart.",
        };
        self.need = cause.map(|cause| Problem::new(Reason::RestartNeeded, cause).hint(hint));
    }

    /// What a restart would cure, if anything.
    fn cause(
        &self,
        Situation { agent, rescue, needs_a_new_certificate, .. }: Situation,
    ) -> Option<&'static str> {
        if needs_a_new_certificate {
            return Some(
                "the servers refuse the certificate from auto_encrypt, and the agent gets a new one only at startup",
            );
        }
        let rescue = rescue.filter(|_| agent.knows_no_server())?;
        // An agent that has met nobody since its start is still running its `retry_join`.
        let could_find_more = agent.members() > 1 && agent.retry_join().has_auto_join();
        if rescue.denied_servers().is_some_and(|servers| !servers.is_empty()) {
            Some(
                "ACLs do not let rejoin join the agent, and the agent runs retry_join only at \
                 startup",
            )
        } else if could_find_more && rescue.found_nothing() && rescue.consent.is_own_cluster_dead()
        {
            // What auto-join finds may be an unknown cluster.
            Some("only cloud auto-join can find the servers, and the agent runs it only at startup")
        } else {
            None
        }
    }

    pub fn ended(&mut self, attempt: Attempt, clock: &mut Clock) {
        // A restarted agent gets the whole wait to find its servers.
        self.cause_since.take_if(|_| attempt == Attempt::Done);
        self.gate.ended(attempt, clock);
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.need.iter().chain(self.gate.problem()).cloned()
    }
}
