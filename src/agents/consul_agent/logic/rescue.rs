//! Looks for servers while none answers the agent, and joins one.

use std::time::{Duration, Instant};

use super::choice::{eligible, needs_a_new_check};
use super::dead_servers::DeadServers;
use super::monitor::{AgentMonitor, Contact};
use super::{Action, Candidate, JoinAddress, Options, Probe, Search, Source};
use crate::engine::{Job, Plan};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

/// One join brings back the whole gossip pool, so a large pool's hosts search less often.
const FLEET_SEARCHES_PER_SECOND: u32 = 50;
const MIN_PERIOD: Duration = secs(1);
const MAX_PERIOD: Duration = secs(60);
/// After this long, nobody is waiting for the last second.
const LONG_OUTAGE: Duration = secs(3600);
const LONG_OUTAGE_PERIOD: Duration = secs(10);
const JOIN_RETRY: Backoff = Backoff { first: secs(1), max: secs(15) };
/// After a join, the agent's calls still go to a dead server until gossip gives up on it.
const SETTLE: Duration = secs(60);
/// A command may ask a cloud's API, which limits its callers.
const COMMAND_RETRY: Backoff = Backoff { first: secs(2), max: secs(30) };

#[derive(Debug)]
enum Phase {
    /// Ends at this moment, with a search.
    Waiting(Instant),
    /// Ends with the probes' results.
    Searching { since: Instant },
    /// Ends with a join or a wait, as soon as a check has failed.
    Searched { since: Instant, ended_at: Instant, probes: Vec<Probe> },
    /// Ends when the agent has answered.
    Joining,
    /// The agent has taken a join. Ends at `until`, or from `earliest` if it knows no server.
    Settling { earliest: Instant, until: Instant },
}

/// It lasts for as long as the agent is cut off.
#[derive(Debug)]
pub struct Rescue {
    since: Instant,
    phase: Phase,
    joins: u32,
    commands: Job,
    printed: Vec<JoinAddress>,
    failed_commands: Vec<String>,
    /// What the last search came to.
    found: Option<Result<Vec<Candidate>, Problem>>,
    join_error: Option<Problem>,
    /// It is absent if no connection is to be closed.
    pub dead_servers: Option<DeadServers>,
}

impl Rescue {
    pub fn new(agent: &AgentMonitor, options: &Options, clock: &mut Clock) -> Self {
        let splay = options.splay.unwrap_or(fleet_period(agent) - MIN_PERIOD);
        Self {
            since: clock.now,
            phase: Phase::Waiting(clock.now + clock.up_to(splay)),
            joins: 0,
            commands: Job::default(),
            printed: Vec::new(),
            failed_commands: Vec::new(),
            found: None,
            join_error: None,
            dead_servers: options.closes_connections.then(DeadServers::default),
        }
    }

    /// The commands run only once a search has found nothing without them.
    pub fn plan_commands(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        if matches!(self.found, Some(Err(_))) || self.join_error.is_some() {
            plan.start_if_due(&mut self.commands, clock, || Action::RunCommands);
        }
    }

    /// `search` is given what the commands last printed.
    pub fn plan(
        &mut self,
        agent: &AgentMonitor,
        search: impl FnOnce(&[JoinAddress], &mut Clock) -> Search,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let is_due = match &self.phase {
            Phase::Waiting(due) => clock.reached(*due),
            Phase::Settling { earliest, until } => {
                clock.reached(if agent.knows_no_server() { *earliest } else { *until })
            }
            Phase::Searching { .. } | Phase::Joining => false,
            // A check that is only slow starts a search, but must fail before a join.
            Phase::Searched { .. } if matches!(agent.contact(), Some(Contact::Leader(_))) => false,
            Phase::Searched { ended_at, probes, .. }
                if needs_a_new_check(probes, agent.knows_no_server())
                    && !agent.was_checked_since(*ended_at) =>
            {
                false
            }
            Phase::Searched { since, probes, .. } => {
                let found = eligible(probes, agent.knows_no_server());
                let found = found.map(|all| all.into_iter().cloned().collect::<Vec<_>>());
                let chosen = clock.sample(found.iter().flatten(), 1).pop().cloned();
                let next = *since + clock.about(self.period(agent, clock.now));
                self.found = Some(found);
                self.dead_servers.iter_mut().for_each(|servers| servers.probed(probes));
                if chosen.is_some_and(|server| plan.start(Action::Join(server.gossip))) {
                    self.phase = Phase::Joining;
                    return;
                }
                let next = next.max(clock.now + millis(100));
                self.phase = Phase::Waiting(next);
                clock.reached(next)
            }
        };
        if is_due {
            self.phase = Phase::Searching { since: clock.now };
            let search = search(&self.printed, clock);
            if let Some(dead_servers) = &mut self.dead_servers {
                dead_servers.plan_check(&search, plan);
            }
            plan.start(Action::Search(search));
        }
        // Only after a join does the agent have another server to turn to.
        if let (Phase::Settling { .. }, Some(dead_servers)) = (&self.phase, &mut self.dead_servers)
        {
            dead_servers.plan_close(plan, clock);
        }
    }

    fn period(&self, agent: &AgentMonitor, now: Instant) -> Duration {
        let is_long = now >= self.since + LONG_OUTAGE;
        fleet_period(agent).max(if is_long { LONG_OUTAGE_PERIOD } else { MIN_PERIOD })
    }

    pub fn searched(&mut self, probes: Vec<Probe>, agent: &mut AgentMonitor, clock: &mut Clock) {
        if needs_a_new_check(&probes, agent.knows_no_server()) {
            agent.check_now(clock);
        }
        if let Phase::Searching { since } = self.phase {
            self.phase = Phase::Searched { since, ended_at: clock.now, probes };
        }
    }

    pub fn commands_ran(
        &mut self,
        found: Vec<JoinAddress>,
        failed: Vec<String>,
        clock: &mut Clock,
    ) {
        if let (Phase::Waiting(due), true) = (&mut self.phase, found != self.printed) {
            *due = clock.now;
        }
        (self.printed, self.failed_commands) = (found, failed);
        self.commands.retry(COMMAND_RETRY, Duration::ZERO, clock);
    }

    pub fn joined(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        let earliest = clock.now + JOIN_RETRY.delay(self.joins, clock);
        self.joins = self.joins.saturating_add(1);
        self.phase = match outcome {
            Ok(()) => Phase::Settling { earliest, until: clock.now + SETTLE },
            Err(_) => Phase::Waiting(earliest),
        };
        self.join_error = outcome.err();
    }

    /// Its event must not reach a later rescue.
    pub fn has_action_under_way(&self) -> bool {
        matches!(self.phase, Phase::Searching { .. } | Phase::Joining)
            || self.commands.is_running()
            || self.dead_servers.as_ref().is_some_and(DeadServers::has_action_under_way)
    }

    /// Whether a single pass has tried all that it can.
    pub fn is_exhausted(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_))
            && self.found.is_some()
            && !self.commands.is_running()
    }

    fn has_eligible(&self) -> bool {
        self.found.iter().flatten().any(|servers| !servers.is_empty())
    }

    pub fn found_nothing(&self) -> bool {
        matches!(&self.found, Some(Err(why)) if why.reason == Reason::ServersUnreachable)
    }

    /// ACLs refuse the join of a server that the agent would find by itself at its next start.
    pub fn is_denied_a_known_server(&self) -> bool {
        let mut servers = self.found.iter().flatten().flatten();
        self.join_error.as_ref().is_some_and(|why| why.reason == Reason::AgentDenied)
            && servers.any(|server| server.source != Source::Command)
    }

    pub fn problem(&self) -> Option<Problem> {
        match self.found.as_ref()? {
            Ok(_) => self.join_error.clone().filter(|_| self.has_eligible()),
            Err(why) if self.failed_commands.is_empty() => Some(why.clone()),
            Err(why) => {
                let message = format!("{}; {} failed", why.message, some_of(&self.failed_commands));
                Some(Problem { message, ..why.clone() })
            }
        }
    }
}

fn fleet_period(agent: &AgentMonitor) -> Duration {
    (secs(1) * agent.members() / FLEET_SEARCHES_PER_SECOND).clamp(MIN_PERIOD, MAX_PERIOD)
}
