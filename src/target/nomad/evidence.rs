//! What we know of the client, and when to ask it again.
//!
//! A *pulse* is the health endpoint: cheap, with no token, and no proof. A *look* is
//! `/v1/agent/self`, which has the heartbeat. With ACLs a look can cost the servers a call, so a
//! healthy client gets one only when its next heartbeat is due.

use std::time::{Duration, Instant};

use super::Action;
use crate::problem::Problem;
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::Endpoint;
use crate::target::Heartbeat;

/// How late a heartbeat may be. The servers allow 10 s.
const SLACK: Duration = secs(5);
/// A look that takes this long is waiting for a server to check our token.
const STALL: Duration = secs(2);
/// A push must rest on a look at most this old.
const RECENT: Duration = millis(250);
const PULSE_PERIOD: Duration = secs(2);
const WHILE_OUT: Backoff = Backoff { first: millis(20), longest: secs(1) };
/// Each refused token is a call to the servers.
const WHILE_DENIED: Backoff = Backoff { first: millis(500), longest: secs(15) };

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pulse {
    /// Not running, or not a client.
    Absent(Problem),
    /// Something answers, but not in a way that we can read.
    Obscured(Problem),
    /// It has had no server since it started.
    NoServers,
    HasServers,
}

#[derive(Clone, Debug)]
pub enum Look {
    Seen(ClientInfo),
    /// The client could not reach a server to check our token.
    Blocked,
    Denied(Problem),
    Failed(Problem),
}

#[derive(Clone, Debug, Default)]
pub struct ClientInfo {
    /// Counts from the client's start until its first heartbeat.
    pub heartbeat_age: Duration,
    /// Zero until it has registered.
    pub heartbeat_ttl: Duration,
    pub known_servers: Vec<Endpoint>,
    pub region: String,
    pub join: JoinConfig,
}

/// The join settings that the client loaded when it started.
#[derive(Clone, Debug, Default)]
pub struct JoinConfig {
    pub files: Vec<String>,
    pub has_exec_entry: bool,
    /// `client.servers`
    pub servers: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing<'a> {
    Pending,
    Joined,
    /// Up, and not heartbeating.
    Stranded,
    Absent(&'a Problem),
    Hidden(&'a Problem),
}

#[derive(Debug)]
struct Sighting {
    at: Instant,
    info: ClientInfo,
    /// Until when it proves a join.
    proves_until: Option<Instant>,
    /// The client may have restarted since.
    in_doubt: bool,
}

#[derive(Debug, Default)]
pub struct Evidence {
    pulse: Option<Pulse>,
    pulse_job: Job,
    sighting: Option<Sighting>,
    /// The latest look, if it saw nothing.
    miss: Option<Look>,
    looked_at: Option<Instant>,
    look_job: Job,
    /// Do not look at a client that has no servers, as the call could hang.
    avoid_hanging: bool,
    /// Outlives a restart of the client.
    pub last_ttl: Duration,
}

impl Evidence {
    pub fn new(avoid_hanging: bool) -> Self {
        Self { avoid_hanging, ..Self::default() }
    }

    pub fn plan(&mut self, actions: &mut Vec<Action>, clock: &mut Clock) {
        if self.pulse_job.start(clock) {
            actions.push(Action::Pulse);
        }
        let worth_a_look = self.has_servers() || (self.has_no_servers() && !self.avoid_hanging);
        if worth_a_look && self.look_job.start(clock) {
            actions.push(Action::Look);
        }
    }

    pub fn pulsed(&mut self, pulse: Pulse, reconnected: bool, clock: &mut Clock) {
        let changed = self.pulse.as_ref() != Some(&pulse);
        if changed || reconnected {
            self.look_job.hurry(clock);
        }
        let has_restarted = pulse == Pulse::NoServers && self.heartbeat().is_some();
        if has_restarted || matches!(pulse, Pulse::Absent(_)) {
            (self.sighting, self.miss) = (None, None);
        } else if reconnected && let Some(sighting) = &mut self.sighting {
            sighting.in_doubt = true;
            sighting.proves_until = sighting.proves_until.map(|end| end.min(clock.now + STALL));
        }
        if changed && matches!(self.miss, Some(Look::Blocked)) {
            self.miss = None;
        }
        let period = if pulse == Pulse::HasServers { PULSE_PERIOD } else { PULSE_PERIOD / 4 };
        self.pulse_job.finish(clock.about(period), clock);
        self.pulse = Some(pulse);
    }

    pub fn looked(&mut self, look: Look, clock: &mut Clock) {
        self.looked_at = Some(clock.now);
        let Look::Seen(info) = look else {
            let backoff = if matches!(look, Look::Denied(_)) { WHILE_DENIED } else { WHILE_OUT };
            self.look_job.retry(backoff, Duration::ZERO, clock);
            self.miss = Some(look);
            return;
        };
        let (age, ttl) = (info.heartbeat_age, info.heartbeat_ttl);
        let time_left = (ttl + SLACK).checked_sub(age).filter(|_| !ttl.is_zero());
        if time_left.is_some() {
            self.look_job.finish(ttl.saturating_sub(age) + clock.about(millis(500)), clock);
        } else {
            self.look_job.retry(WHILE_OUT, Duration::ZERO, clock);
        }
        if self.has_no_servers() && !info.known_servers.is_empty() {
            self.pulse = Some(Pulse::HasServers);
        }
        if !ttl.is_zero() {
            self.last_ttl = ttl;
        }
        // The proof lasts at least until the next look, which alone can say that it is overdue.
        let proves_until = time_left.map(|left| clock.now + left.max(secs(1)));
        self.sighting = Some(Sighting { at: clock.now, info, proves_until, in_doubt: false });
        self.miss = None;
    }

    pub fn look_again(&mut self, clock: &mut Clock) {
        self.look_job.hurry(clock);
    }

    pub fn standing(&self, clock: &mut Clock) -> Standing<'_> {
        match &self.pulse {
            None => return Standing::Pending,
            Some(Pulse::Absent(problem)) => return Standing::Absent(problem),
            Some(Pulse::Obscured(problem)) => return Standing::Hidden(problem),
            Some(Pulse::NoServers) => return Standing::Stranded,
            Some(Pulse::HasServers) => {}
        }
        let proves_until = self.sighting.as_ref().map(|sighting| sighting.proves_until);
        match &self.miss {
            Some(Look::Denied(problem)) => Standing::Hidden(problem),
            _ if proves_until.flatten().is_some_and(|end| !clock.reached(end)) => Standing::Joined,
            Some(Look::Failed(problem)) => Standing::Hidden(problem),
            Some(Look::Blocked) => Standing::Stranded,
            _ if proves_until == Some(None) || self.is_stalled(clock) => Standing::Stranded,
            _ => Standing::Pending,
        }
    }

    pub fn is_stalled(&self, clock: &mut Clock) -> bool {
        self.look_job.has_run_for(STALL, clock)
    }

    /// Whether what we know is as new as it can be. If not, has the client asked.
    pub fn demand_fresh(&mut self, clock: &mut Clock) -> bool {
        let is_fresh =
            self.looked_at.is_some_and(|at| clock.now <= at + RECENT) || self.is_stalled(clock);
        if !is_fresh && !self.look_job.is_running() {
            self.look_job.hurry(clock);
        }
        is_fresh
    }

    /// This very process has accepted our token, so a push cannot be left hanging inside it.
    pub fn accepts_calls(&self) -> bool {
        self.miss.is_none() && self.sighting.as_ref().is_some_and(|sighting| !sighting.in_doubt)
    }

    /// ACLs keep our calls from getting through.
    pub fn is_blocked(&self, clock: &mut Clock) -> bool {
        let waits_in_vain = self.is_stalled(clock) || (self.avoid_hanging && self.has_no_servers());
        matches!(self.miss, Some(Look::Blocked | Look::Denied(_)))
            || (!self.accepts_calls() && waits_in_vain)
    }

    /// Why the latest look saw nothing, if the operator can mend that.
    pub fn obstacle(&self) -> Option<&Problem> {
        match &self.miss {
            Some(Look::Denied(problem) | Look::Failed(problem)) => Some(problem),
            _ => None,
        }
    }

    pub fn has_servers(&self) -> bool {
        self.pulse == Some(Pulse::HasServers)
    }

    pub fn has_no_servers(&self) -> bool {
        self.pulse == Some(Pulse::NoServers)
    }

    pub fn info(&self) -> Option<&ClientInfo> {
        self.sighting.as_ref().map(|sighting| &sighting.info)
    }

    pub fn known_servers(&self) -> &[Endpoint] {
        self.info().map_or(&[], |info| &info.known_servers)
    }

    pub fn heartbeat(&self) -> Option<Heartbeat> {
        let Sighting { at, info, .. } = self.sighting.as_ref()?;
        let (age_when_seen, ttl) = (info.heartbeat_age, info.heartbeat_ttl);
        (!ttl.is_zero()).then_some(Heartbeat { seen_at: *at, age_when_seen, ttl })
    }
}
