//! Looks for servers while none answers the agent, and joins one.

use std::time::{Duration, Instant};

use super::choice::{Found, choose};
use super::consent::{Circumstances, Consent, Hold};
use super::dead_servers::DeadServers;
use super::monitor::{AgentMonitor, Contact};
use super::{Action, Candidate, Cluster, JoinAddress, Options, Probe, Search};
use crate::engine::{Job, Plan};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Offer, Problem, Reason};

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
    /// Ends with a join or a wait, as soon as a check has failed and the agent has been read again.
    Searched { since: Instant, ended_at: Instant, probes: Vec<Probe> },
    /// Ends when the agent has answered. It holds the new cluster, if this is a change.
    Joining(Option<Cluster>),
    /// The agent has taken a join. Ends at `until`, or from `earliest` if it knows no server.
    Settling { earliest: Instant, until: Instant },
}

/// What the last search came to.
#[derive(Debug)]
enum Outcome {
    /// The agent is best left alone.
    Wait,
    Joinable(Found),
    Held(Found, Hold),
    /// There was no candidate to probe.
    NowhereToLook(Problem),
    Failed(Problem),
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
    outcome: Option<Outcome>,
    pub consent: Consent,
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
            outcome: None,
            consent: Consent::new(options.dead_after),
            join_error: None,
            dead_servers: options.closes_connections.then(DeadServers::default),
        }
    }

    /// The commands run only once a search has found nothing to join without them.
    pub fn plan_commands(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        if !matches!(self.outcome, None | Some(Outcome::Wait | Outcome::Joinable(_)))
            || self.join_error.is_some()
        {
            plan.start_if_due(&mut self.commands, clock, || Action::RunCommands);
        }
    }

    /// `search` is given what the commands last printed.
    pub fn plan(
        &mut self,
        agent: &AgentMonitor,
        own: &Cluster,
        host: Circumstances,
        search: impl FnOnce(&[JoinAddress], &mut Clock) -> Search,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        // A server that is back only briefly can slip between two searches, but gossip sees it.
        if !agent.knows_no_server() {
            self.consent.interrupt();
        }
        let is_due = match &self.phase {
            Phase::Waiting(due) => clock.reached(*due),
            Phase::Settling { earliest, until } => {
                clock.reached(if agent.knows_no_server() { *earliest } else { *until })
            }
            Phase::Searching { .. } | Phase::Joining(_) => false,
            // A check that is only slow starts a search, but must fail before a join.
            Phase::Searched { .. } if matches!(agent.contact(), Some(Contact::Leader(_))) => false,
            // Meanwhile the agent may have met a server, or be a new process with another config.
            Phase::Searched { ended_at, probes, .. }
                if has_an_answer(probes)
                    && !(agent.was_read_since(*ended_at)
                        && (agent.was_checked_since(*ended_at) || !agent.knows_no_server())) =>
            {
                false
            }
            Phase::Searched { since, ended_at, probes } => {
                let found = choose(probes, &own.marks, agent.knows_no_server());
                let own_answers = probes.iter().any(|probe| probe.is_own(&own.marks));
                let offer = found.as_ref().ok().and_then(Option::as_ref);
                self.consent.searched(own_answers, offer, (*since, *ended_at));
                let next = *since + clock.about(self.period(agent, clock.now));
                self.dead_servers.iter_mut().for_each(|servers| servers.probed(probes));
                self.outcome = Some(match found {
                    Ok(None) => Outcome::Wait,
                    Ok(Some(found)) => match self.consent.hold(&found, host) {
                        None => Outcome::Joinable(found),
                        Some(hold) => Outcome::Held(found, hold),
                    },
                    Err(problem) if probes.is_empty() => Outcome::NowhereToLook(problem),
                    Err(problem) => Outcome::Failed(problem),
                });
                if let Some(Outcome::Joinable(found)) = &self.outcome
                    && let Some(server) = clock.sample(&found.servers, 1).pop()
                    && plan
                        .start(Action::Join { server: server.gossip.clone(), setup: agent.setup() })
                {
                    let is_change = !found.is_own || host.is_pointed_elsewhere;
                    self.phase = Phase::Joining(is_change.then(|| found.cluster(server)));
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
        if has_an_answer(&probes) {
            agent.read_now(clock);
            if agent.knows_no_server() {
                agent.check_now(clock);
            }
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

    /// Gives the new cluster, if the agent has changed it.
    pub fn joined(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) -> Option<Cluster> {
        let switch = match &mut self.phase {
            Phase::Joining(switch) if outcome.is_ok() => switch.take(),
            _ => None,
        };
        if outcome.is_ok() {
            self.consent.interrupt();
        }
        let earliest = clock.now + JOIN_RETRY.delay(self.joins, clock);
        self.joins = self.joins.saturating_add(1);
        self.phase = match outcome {
            Ok(()) => Phase::Settling { earliest, until: clock.now + SETTLE },
            Err(_) => Phase::Waiting(earliest),
        };
        self.join_error = outcome.err();
        switch
    }

    pub fn offer(&self) -> Option<Offer> {
        let Some(Outcome::Held(found, _)) = &self.outcome else { return None };
        Some(Offer { id: found.id(), servers: found.servers.iter().map(Candidate::rpc).collect() })
    }

    /// The join follows a new search, so that it rests on nothing old.
    pub fn adopt(&mut self, id: &str, clock: &mut Clock) {
        if self.offer().is_some_and(|offer| offer.id == id) {
            self.consent.adopt(id);
            self.outcome = Some(Outcome::Wait);
            if let Phase::Waiting(due) = &mut self.phase {
                *due = clock.now;
            }
        }
    }

    /// Its event must not reach a later rescue.
    pub fn has_action_under_way(&self) -> bool {
        matches!(self.phase, Phase::Searching { .. } | Phase::Joining(_))
            || self.commands.is_running()
            || self.dead_servers.as_ref().is_some_and(DeadServers::has_action_under_way)
    }

    /// Whether a single pass has tried all that it can.
    pub fn is_exhausted(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_))
            && self.outcome.is_some()
            && !self.commands.is_running()
    }

    pub fn found_nothing(&self) -> bool {
        matches!(&self.outcome, Some(Outcome::NowhereToLook(why) | Outcome::Failed(why)) if why.reason == Reason::ServersUnreachable)
    }

    /// The gossip addresses that the agent may join, if ACLs refuse the join. It is absent until a
    /// search has ended.
    pub fn denied_servers(&self) -> Option<Vec<Endpoint>> {
        let is_denied = self.join_error.as_ref().map(|why| why.reason == Reason::AgentDenied);
        match (self.outcome.as_ref()?, is_denied) {
            (Outcome::Joinable(_), None) => None,
            (Outcome::Joinable(found), Some(true)) => {
                // The agent would join them all, and they may be of several clusters.
                let count = if found.is_own || found.leader.is_some() { usize::MAX } else { 1 };
                Some(found.servers.iter().take(count).map(|it| it.gossip.clone()).collect())
            }
            _ => Some(Vec::new()),
        }
    }

    pub fn has_nowhere_to_look(&self) -> bool {
        matches!(self.outcome, Some(Outcome::NowhereToLook(_)))
    }

    pub fn problem(&self) -> Option<Problem> {
        match self.outcome.as_ref()? {
            Outcome::Wait => None,
            Outcome::Joinable(_) => self.join_error.clone(),
            Outcome::Held(found, hold) => Some(hold.problem(found)),
            Outcome::NowhereToLook(why) | Outcome::Failed(why)
                if self.failed_commands.is_empty() =>
            {
                Some(why.clone())
            }
            Outcome::NowhereToLook(why) | Outcome::Failed(why) => {
                let message = format!("{}; {} failed", why.message, some_of(&self.failed_commands));
                Some(Problem { message, ..why.clone() })
            }
        }
    }
}

fn has_an_answer(probes: &[Probe]) -> bool {
    !probes.iter().all(Probe::is_silent)
}

fn fleet_period(agent: &AgentMonitor) -> Duration {
    (secs(1) * agent.members() / FLEET_SEARCHES_PER_SECOND).clamp(MIN_PERIOD, MAX_PERIOD)
}
