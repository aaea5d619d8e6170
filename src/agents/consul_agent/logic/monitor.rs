//! Follows whether the agent reaches a leader, and what it says about itself.

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use super::memory::{RetryJoin, Setup};
use super::{Action, GOSSIP_PORT};
use crate::engine::{Job, Plan};
use crate::model::certificate::HostCertificate;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason};

/// Each check costs a server one trivial call, so a large fleet's hosts check less often.
const FLEET_CHECKS_PER_SECOND: u32 = 500;
const MIN_PERIOD: Duration = secs(4);
const MAX_PERIOD: Duration = secs(20);
/// A check that takes this long has probably gone to a server that is silent.
const SLOW_CHECK: Duration = millis(500);
/// How long the last leader stands as proof after the next check was due.
const GRACE: Duration = secs(5);
/// How long it stands while Consul answers each check with a rate limit.
const THROUGH_RATE_LIMIT: Duration = secs(60);
const SELF_PERIOD: Duration = secs(300);
const SELF_RETRY: Backoff = Backoff { first: secs(1), max: secs(30) };
/// For an agent that does not say how large its gossip pool is.
const ASSUMED_MEMBERS: u32 = 2500;

/// How a request for the leader ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contact {
    Leader(Endpoint),
    /// A server answered, and knows no leader.
    Leaderless,
    /// The agent knows no server.
    Stranded(Problem),
    /// The call failed or hung. Gossip takes 10 to 60 s to give up on a dead server.
    Unanswered(Problem),
    AgentDown(Problem),
}

/// From `/v1/agent/self`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentInfo {
    pub node_id: Option<String>,
    pub node_name: String,
    /// The IP address that it gossips.
    pub address: String,
    pub datacenter: String,
    pub is_server: bool,
    /// In its gossip pool, with itself and those that have failed.
    pub members: u32,
    /// Of those, how many have failed, and how many have left in good order.
    pub failed: u32,
    pub left: u32,
    pub gossip_port: Option<NonZeroU16>,
    /// It is absent unless its `retry_join` names a port.
    pub servers_gossip_port: Option<NonZeroU16>,
    pub rpc_port: Option<NonZeroU16>,
    pub retry_join: RetryJoin,
    pub has_retry_max: bool,
    pub has_acls: bool,
    /// The agent may refuse our token for a join, once it has lost its servers.
    pub needs_recovery_token: bool,
    pub uses_auto_encrypt: bool,
    /// It is absent unless its config names a certificate file.
    pub certificate: Option<HostCertificate>,
}

impl AgentInfo {
    pub fn own_port(&self) -> NonZeroU16 {
        self.gossip_port.unwrap_or(GOSSIP_PORT)
    }

    /// With `auto_encrypt`, the API stays down until a server has signed the agent's certificate.
    pub fn needs_drop_in(&self) -> bool {
        self.needs_recovery_token || self.uses_auto_encrypt
    }

    /// Whether no other member is alive, and more have failed than the cluster had servers.
    pub fn is_isolated(&self, servers: usize) -> bool {
        let alive = self.members.saturating_sub(self.failed).saturating_sub(self.left);
        alive <= 1 && self.failed as usize > servers
    }
}

#[derive(Debug, Default)]
pub struct AgentMonitor {
    check: Job,
    contact: Option<Contact>,
    /// When the check that gave `contact` began.
    asked_at: Option<Instant>,
    proven_until: Option<Instant>,
    /// When the unbroken row of checks that found a leader began.
    led_since: Option<Instant>,
    /// How long the last check that found a leader took.
    round_trip: Duration,
    rate_limit: Option<Problem>,
    read: Job,
    /// Kept through later failures, since an agent with no servers may refuse our token.
    info: Option<AgentInfo>,
    read_error: Option<Problem>,
    configured: RetryJoin,
    /// When the last read that has ended began.
    read_at: Option<Instant>,
}

impl AgentMonitor {
    pub fn plan(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        plan.start_if_due(&mut self.check, clock, || Action::CheckLeader);
        if self.has_outdated_error() && !self.read.is_running() {
            self.read.run_now(clock);
        }
        plan.start_if_due(&mut self.read, clock, || Action::ReadSelf);
    }

    /// Says whether the agent may be a new process, or has lost or changed its leader.
    pub fn checked(&mut self, contact: Contact, reconnected: bool, clock: &mut Clock) -> bool {
        let is_interrupted =
            self.contact.as_ref().is_some_and(|old| reconnected || *old != contact);
        // The words of a failure vary from one call to the next.
        let is_same_kind = |old| std::mem::discriminant(old) == std::mem::discriminant(&contact);
        let is_news = |old| reconnected || !is_same_kind(old) || matches!(old, Contact::Leader(_));
        if is_interrupted && self.contact.as_ref().is_some_and(is_news) {
            self.read.run_now(clock);
        }
        let spread = self.spread();
        let period = match contact {
            Contact::Leader(_) => self.period(),
            Contact::Leaderless | Contact::Unanswered(_) => spread.clamp(millis(500), MAX_PERIOD),
            // These calls reach no server.
            Contact::Stranded(_) | Contact::AgentDown(_) => secs(1),
        };
        // A late reply may describe the moment at which we asked.
        let asked_at = self.check.started_at().unwrap_or(clock.now);
        match contact {
            Contact::Leader(_) => {
                self.proven_until = Some(asked_at + period + GRACE);
                self.round_trip = clock.now - asked_at;
            }
            // One lost call is common, as when a single server stops.
            Contact::Unanswered(_) => {}
            _ => self.proven_until = None,
        }
        let is_led = matches!(contact, Contact::Leader(_));
        self.led_since = is_led.then(|| self.led_since.unwrap_or(clock.now));
        self.check.finish(clock.on_beat(period), clock);
        (self.contact, self.asked_at, self.rate_limit) = (Some(contact), Some(asked_at), None);
        is_interrupted
    }

    /// A rate limit is no news, so the last answer stands for longer.
    pub fn check_refused(&mut self, problem: Problem, clock: &mut Clock) {
        if let Some(asked_at) = self.asked_at.filter(|_| self.reaches_leader()) {
            let next_answer_by = clock.now + self.period() + GRACE;
            self.proven_until = Some(next_answer_by.min(asked_at + THROUGH_RATE_LIMIT));
        }
        self.check.retry(Backoff { first: millis(500), max: MIN_PERIOD }, self.spread(), clock);
        self.rate_limit = Some(problem);
    }

    pub fn rate_limit(&self) -> Option<&Problem> {
        self.rate_limit.as_ref()
    }

    /// How long the fleet's hosts must spread a call over, to keep the servers' load the same.
    pub fn spread(&self) -> Duration {
        (secs(1) * self.members() / FLEET_CHECKS_PER_SECOND).min(MAX_PERIOD)
    }

    /// How often a joined agent is checked.
    pub fn period(&self) -> Duration {
        self.spread().max(MIN_PERIOD)
    }

    pub fn reaches_leader(&self) -> bool {
        matches!(self.contact, Some(Contact::Leader(_)))
    }

    pub fn self_read(
        &mut self,
        outcome: Result<AgentInfo, Problem>,
        configured: RetryJoin,
        clock: &mut Clock,
    ) {
        (self.configured, self.read_at) = (configured, self.read.started_at());
        match outcome {
            Ok(info) => {
                // The next check was timed for a pool of an assumed size.
                if self.info.is_none() && !self.check.is_running() && self.proven_until.is_none() {
                    self.check.run_now(clock);
                }
                // A reload of the agent shows in nothing else.
                let awaits_reload =
                    info.certificate.as_ref().is_some_and(|it| it.warning("Consul").is_some());
                self.read.finish(
                    clock.about(if awaits_reload { MAX_PERIOD } else { SELF_PERIOD }),
                    clock,
                );
                (self.info, self.read_error) = (Some(info), None);
            }
            Err(problem) => {
                self.read_error = Some(problem);
                self.read.retry(SELF_RETRY, Duration::ZERO, clock);
            }
        }
    }

    pub fn check_now(&mut self, clock: &mut Clock) {
        self.check.run_now(clock);
    }

    pub fn read_now(&mut self, clock: &mut Clock) {
        self.read.run_now(clock);
    }

    /// For an agent that has never said, the files stand in.
    pub fn retry_join(&self) -> &RetryJoin {
        self.info.as_ref().map_or(&self.configured, |info| &info.retry_join)
    }

    pub fn setup(&self) -> Setup {
        let info = self.info.as_ref().filter(|_| self.read_error.is_none());
        Setup {
            loaded: info.map(|info| info.retry_join.clone()),
            configured: self.configured.clone(),
            needs_drop_in: info.is_none_or(AgentInfo::needs_drop_in),
        }
    }

    pub fn contact(&self) -> Option<&Contact> {
        self.contact.as_ref()
    }

    pub fn info(&self) -> Option<&AgentInfo> {
        self.info.as_ref()
    }

    pub fn read_error(&self) -> Option<&Problem> {
        self.read_error.as_ref()
    }

    /// An agent without servers refuses a token that it would take now.
    pub fn has_outdated_error(&self) -> bool {
        self.read_error.is_some() && self.read_at < self.led_since
    }

    /// Whether both calls have ended once.
    pub fn has_answers(&self) -> bool {
        self.contact.is_some() && (self.info.is_some() || self.read_error.is_some())
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_running()
    }

    pub fn members(&self) -> u32 {
        self.info.as_ref().map_or(ASSUMED_MEMBERS, |info| info.members)
    }

    pub fn is_server(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.is_server)
    }

    pub fn is_proven(&self, clock: &mut Clock) -> bool {
        self.proven_until.is_some_and(|end| !clock.reached(end))
    }

    pub fn knows_a_server(&self) -> bool {
        matches!(
            self.contact,
            Some(Contact::Leader(_) | Contact::Leaderless | Contact::Unanswered(_))
        )
    }

    pub fn was_checked_since(&self, moment: Instant) -> bool {
        self.asked_at.is_some_and(|at| at >= moment)
    }

    /// A read that is under way may be of a new process, so the one before it does not count.
    pub fn was_read_since(&self, moment: Instant) -> bool {
        self.read_at.is_some_and(|at| at >= moment) && !self.read.is_running()
    }

    pub fn knows_no_server(&self) -> bool {
        matches!(self.contact, Some(Contact::Stranded(_)))
    }

    /// The agent cannot be read: it is down or frozen, or a call to a silent server blocks it.
    pub fn outage(&self) -> Option<&Problem> {
        let is_unread = |why: &&Problem| {
            matches!(why.reason, Reason::AgentUnreachable | Reason::ServersUnreachable)
        };
        match self.contact.as_ref()? {
            Contact::AgentDown(problem) => Some(problem),
            _ => self.read_error.as_ref().filter(is_unread),
        }
    }

    /// Whether the agent is a running client that no server answers.
    pub fn is_cut_off(&self, clock: &mut Clock) -> bool {
        let is_unanswered = match self.contact {
            Some(Contact::Stranded(_) | Contact::Unanswered(_)) => true,
            Some(Contact::Leader(_)) => {
                self.check.has_run_for(SLOW_CHECK.max(2 * self.round_trip), clock)
            }
            Some(Contact::Leaderless | Contact::AgentDown(_)) | None => false,
        };
        is_unanswered && self.has_answers() && !self.is_server() && self.outage().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_from_before_the_agent_had_a_leader_is_outdated() {
        let (mut agent, start, mut rng) =
            (AgentMonitor::default(), Instant::now(), fastrand::Rng::new());
        let refused = || Err(Problem::new(Reason::AgentDenied, "refused"));
        let leader = Contact::Leader("10.0.0.1:8300".parse().unwrap());

        agent.read.start(&Clock::new(start, &mut rng));
        // The read is still under way when the agent finds its servers.
        let clock = &mut Clock::new(start + secs(1), &mut rng);
        agent.checked(leader, false, clock);
        agent.self_read(refused(), RetryJoin::default(), clock);
        assert!(agent.has_outdated_error());

        agent.read.start(clock);
        agent.self_read(refused(), RetryJoin::default(), clock);
        assert!(!agent.has_outdated_error());
    }
}
