//! What we know of the client, and when to ask it again.
//!
//! The health check is cheap and needs no token, but proves nothing. `/v1/agent/self` has the
//! heartbeat. With ACLs, reading it can cost the servers a call, so on a healthy client it is read
//! only when a heartbeat may be due.

use std::time::{Duration, Instant};

use super::{Acls, AgentSelf, ClientInfo, HealthCheck};
use crate::agents::nomad::logic::{Action, ClientProfile};
use crate::engine::{Job, Plan};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Heartbeat, Problem, Reason};

/// How late a heartbeat may be before the servers mark the node down, by Nomad's default.
const GRACE: Duration = secs(10);
/// How late a heartbeat may be and still prove a join. It is half of the grace.
const SLACK: Duration = secs(GRACE.as_secs() / 2);
/// A read that takes this long is waiting for a server to check our token.
const STALLED_AFTER: Duration = secs(2);
/// A read that takes this long may be waiting too, so the servers are worth a check.
const SLOW_AFTER: Duration = millis(200);
/// The shortest TTL that Nomad hands out by default.
const MIN_TTL: Duration = secs(10);
/// A push must rest on a read at most this old.
const FRESH_FOR: Duration = millis(250);
/// How long a stopped client may go unnoticed.
const NOTICE_WITHIN: Duration = secs(4);
const HEALTH_WHILE_OUT: Duration = millis(500);
const WHILE_STRANDED: Backoff = Backoff { first: millis(20), max: secs(1) };
/// Each refused token is a call to the servers.
const WHILE_DENIED: Backoff = Backoff { first: millis(500), max: secs(15) };

/// What one read of `/v1/agent/self` showed.
#[derive(Debug)]
struct Snapshot {
    at: Instant,
    info: ClientInfo,
    /// Until when it proves a join. `None` if the heartbeat was overdue, or there had been none.
    proves_until: Option<Instant>,
    /// The client may have restarted since.
    may_have_restarted: bool,
}

#[derive(Debug, Default)]
pub struct ClientMonitor {
    health: Option<HealthCheck>,
    health_job: Job,
    snapshot: Option<Snapshot>,
    /// The latest read, if it failed.
    failed_read: Option<AgentSelf>,
    read_at: Option<Instant>,
    read_job: Job,
    late_since: Option<Instant>,
    acls: Acls,
    /// No read is sent for now, as it could hang.
    is_read_withheld: bool,
    /// The last TTL and the profile outlive a restart of the client.
    pub last_ttl: Duration,
    profile: ClientProfile,
}

impl ClientMonitor {
    /// `profile` is what Nomad's config says, until the client has been read.
    pub fn new(acls: Acls, profile: ClientProfile) -> Self {
        Self { acls, profile, ..Self::default() }
    }

    pub fn plan(&mut self, could_push: bool, plan: &mut Plan<Action>, clock: &mut Clock) {
        plan.start_if_due(&mut self.health_job, clock, || Action::CheckHealth);
        self.is_read_withheld = self.has_no_servers()
            && match self.acls {
                Acls::Off => false,
                Acls::On => true,
                Acls::Unknown => !could_push,
            };
        let may_read = (self.has_servers() || self.has_no_servers()) && !self.is_read_withheld;
        if may_read && plan.start_if_due(&mut self.read_job, clock, || Action::ReadSelf) {
            clock.wake_at(clock.now + SLOW_AFTER);
        }
    }

    pub fn health_checked(&mut self, health: HealthCheck, reconnected: bool, clock: &mut Clock) {
        let changed = self.health.as_ref() != Some(&health);
        if changed || reconnected {
            self.read_job.run_now(clock);
        }
        let has_restarted = health == HealthCheck::NoServers && self.heartbeat().is_some();
        if has_restarted || matches!(health, HealthCheck::Absent(_) | HealthCheck::OnlyServer) {
            (self.snapshot, self.failed_read) = (None, None);
        } else if reconnected && let Some(snapshot) = &mut self.snapshot {
            snapshot.may_have_restarted = true;
            snapshot.proves_until =
                snapshot.proves_until.map(|end| end.min(clock.now + STALLED_AFTER));
        }
        if changed && matches!(self.failed_read, Some(AgentSelf::Blocked(_))) {
            self.failed_read = None;
        }
        // The client answers again, and the read that would replace this failure may never end.
        if self.is_stalled(clock) {
            self.failed_read.take_if(|read| {
                matches!(read, AgentSelf::Failed(why) if why.reason == Reason::AgentUnreachable)
            });
        }
        let period = if matches!(health, HealthCheck::HasServers | HealthCheck::OnlyServer) {
            NOTICE_WITHIN
        } else {
            HEALTH_WHILE_OUT
        };
        self.health_job.finish(clock.on_beat(period), clock);
        self.health = Some(health);
    }

    pub fn was_read(&mut self, read: AgentSelf, clock: &mut Clock) {
        self.read_at = Some(clock.now);
        let AgentSelf::Read(info) = read else {
            let backoff =
                if matches!(read, AgentSelf::Denied(_)) { WHILE_DENIED } else { WHILE_STRANDED };
            self.read_job.retry(backoff, Duration::ZERO, clock);
            self.failed_read = Some(read);
            return;
        };
        self.profile = ClientProfile {
            region: Some(info.region.clone()),
            uses_rpc_tls: info.uses_rpc_tls,
            verifies_server_name: Some(info.verifies_server_name),
            is_server: info.is_server,
            ..ClientProfile::default()
        };
        let (age, ttl) = (info.heartbeat_age, info.heartbeat_ttl);
        let time_left = (ttl + SLACK).checked_sub(age).filter(|_| !ttl.is_zero());
        if time_left.is_some() {
            // Any call that the client forwards causes a heartbeat that we do not see. Its TTL is
            // drawn anew, and can be half of this one.
            let until_due = ttl.saturating_sub(age).min((ttl / 2).max(MIN_TTL));
            self.read_job.finish(until_due + clock.about(millis(500)), clock);
        } else {
            self.read_job.retry(WHILE_STRANDED, Duration::ZERO, clock);
        }
        if self.has_no_servers() && !info.known_servers.is_empty() {
            self.health = Some(HealthCheck::HasServers);
        }
        if !ttl.is_zero() {
            self.last_ttl = ttl;
        }
        // The proof lasts at least until the next read, which alone can say that it is overdue.
        let proves_until = time_left.map(|left| clock.now + left.max(secs(1)));
        self.snapshot =
            Some(Snapshot { at: clock.now, info: *info, proves_until, may_have_restarted: false });
        self.failed_read = None;
    }

    pub fn read_again(&mut self, clock: &mut Clock) {
        self.read_job.run_now(clock);
    }

    pub fn health(&self) -> Option<&HealthCheck> {
        self.health.as_ref()
    }

    /// How the latest read failed, if it did.
    pub fn failed_read(&self) -> Option<&AgentSelf> {
        self.failed_read.as_ref()
    }

    /// Whether the client has shown a heartbeat that is still in time.
    pub fn has_proof(&self, clock: &mut Clock) -> bool {
        let proves_until = self.snapshot.as_ref().and_then(|last| last.proves_until);
        self.has_servers()
            && !matches!(self.failed_read, Some(AgentSelf::Denied(_)))
            && proves_until.is_some_and(|end| !clock.reached(end))
    }

    /// Whether the last read showed an overdue heartbeat, or none at all.
    pub fn is_overdue(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|last| last.proves_until.is_none())
    }

    /// The client, if it heartbeats on time. Only then is its list of servers its cluster's word.
    pub fn on_time(&self, clock: &mut Clock) -> Option<&ClientInfo> {
        let is_on_time = |info: &&ClientInfo| info.heartbeat_age <= info.heartbeat_ttl + secs(1);
        self.info().filter(is_on_time).filter(|_| self.has_proof(clock))
    }

    /// Whether a heartbeat is late, or may be. It allows no slack.
    pub fn is_late(&self) -> bool {
        self.late_since.is_some()
    }

    /// Says whether the client has just become late.
    pub fn note_lateness(&mut self, clock: &mut Clock) -> bool {
        let is_late = self.heartbeat().is_some_and(|heartbeat| {
            heartbeat.age_when_seen > heartbeat.ttl
                || matches!(self.failed_read, Some(AgentSelf::Blocked(_)))
                || self.read_job.has_run_for(SLOW_AFTER, clock)
        });
        let was_late = self.is_late();
        self.late_since = is_late.then(|| self.late_since.unwrap_or(clock.now));
        is_late && !was_late
    }

    /// The servers are about to mark the node down.
    pub fn is_in_grace(&self, now: Instant) -> bool {
        self.late_since.is_some_and(|since| now < since + GRACE)
    }

    pub fn is_stalled(&self, clock: &mut Clock) -> bool {
        self.read_job.has_run_for(STALLED_AFTER, clock)
    }

    /// When the read that is under way began.
    pub fn reading_since(&self) -> Option<Instant> {
        self.read_job.started_at()
    }

    /// Whether what we know is as new as it can be.
    pub fn is_fresh(&self, clock: &mut Clock) -> bool {
        self.read_at.is_some_and(|at| clock.now <= at + FRESH_FOR) || self.is_stalled(clock)
    }

    /// Has the client read, unless that is under way.
    pub fn refresh(&mut self, clock: &mut Clock) {
        if !self.read_job.is_running() {
            self.read_job.run_now(clock);
        }
    }

    /// This very process has accepted our token, so a push cannot be left hanging inside it.
    pub fn accepts_calls(&self) -> bool {
        self.failed_read.is_none()
            && self.snapshot.as_ref().is_some_and(|snapshot| !snapshot.may_have_restarted)
    }

    /// ACLs keep our calls from getting through.
    pub fn is_blocked(&self, clock: &mut Clock) -> bool {
        let would_hang = self.is_stalled(clock) || (self.acls == Acls::On && self.has_no_servers());
        matches!(self.failed_read, Some(AgentSelf::Blocked(_) | AgentSelf::Denied(_)))
            || (!self.accepts_calls() && would_hang)
    }

    /// Whether a first read is still to come.
    pub fn awaits_read(&self, clock: &mut Clock) -> bool {
        self.info().is_none()
            && self.read_problem().is_none()
            && !self.is_read_withheld
            && !self.is_blocked(clock)
    }

    /// Why the latest read failed, if the operator can mend that.
    pub fn read_problem(&self) -> Option<&Problem> {
        match &self.failed_read {
            Some(AgentSelf::Denied(problem) | AgentSelf::Failed(problem)) => Some(problem),
            _ => None,
        }
    }

    pub fn has_servers(&self) -> bool {
        self.health == Some(HealthCheck::HasServers)
    }

    pub fn has_no_servers(&self) -> bool {
        self.health == Some(HealthCheck::NoServers)
    }

    pub fn info(&self) -> Option<&ClientInfo> {
        self.snapshot.as_ref().map(|snapshot| &snapshot.info)
    }

    pub fn profile(&self) -> ClientProfile {
        ClientProfile { is_server: self.is_server(), ..self.profile.clone() }
    }

    pub fn uses_rpc_tls(&self) -> bool {
        self.profile.uses_rpc_tls == Some(true)
    }

    pub fn is_server(&self) -> bool {
        self.profile.is_server || self.health == Some(HealthCheck::OnlyServer)
    }

    pub fn known_servers(&self) -> &[Endpoint] {
        self.info().map_or(&[], |info| &info.known_servers)
    }

    pub fn has_heartbeat_after(&self, moment: Instant) -> bool {
        self.heartbeat().is_some_and(|heartbeat| heartbeat.came_after(moment))
    }

    pub fn heartbeat(&self) -> Option<Heartbeat> {
        let Snapshot { at, info, .. } = self.snapshot.as_ref()?;
        let (age_when_seen, ttl) = (info.heartbeat_age, info.heartbeat_ttl);
        (!ttl.is_zero()).then_some(Heartbeat { seen_at: *at, age_when_seen, ttl })
    }
}
