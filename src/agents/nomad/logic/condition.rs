//! Where the client stands. Every other part acts on this, and none works it out for itself.

use std::time::Instant;

use super::servers::Suspicion;
use super::{AgentSelf, ClientMonitor, HealthCheck, ServerTable};
use crate::model::Problem;
use crate::model::time::Clock;

/// Any condition ends when the health check finds the client absent or unreadable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// It has not answered yet, or its last proof has expired. Ends with the next answer, or when
    /// the read stalls.
    #[default]
    Unknown,
    /// It is not running. Ends when it answers the health check.
    Absent(Problem),
    /// The agent has no client. Ends when it is restarted with one.
    OnlyServer,
    /// It is up, but refuses us or gives an answer that we cannot read. Ends with a good answer.
    Unreadable(Problem),
    /// Its heartbeat is in time, and nothing suggests that the next one will fail.
    Healthy,
    /// Its heartbeat still proves the join, but the next one is in doubt. It gets no push.
    Suspect(Doubt),
    /// It needs other servers.
    Stranded(Loss),
}

/// Each ends with a heartbeat, or when the client becomes stranded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// A heartbeat is late, and one of the servers is dead. The client may hang in a call to it.
    DeadServer,
    /// It has accepted a push, and no heartbeat has followed yet.
    UnconfirmedPush,
    LateHeartbeat,
    /// Consul doubts its servers, and none has answered our probe yet. Also ends with that answer.
    SlowServers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Its heartbeat is overdue, or it has had none. Ends with a heartbeat in time.
    NoHeartbeat,
    /// Its last heartbeat is in time, but none of its servers has answered since. Ends with an
    /// answer or a heartbeat.
    SilentServers,
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub client: &'a ClientMonitor,
    pub servers: &'a ServerTable,
    pub suspicion: &'a Suspicion,
    /// When the client last accepted a push in the rescue that is under way.
    pub pushed_at: Option<Instant>,
}

pub fn assess(facts: Facts, clock: &mut Clock) -> Condition {
    use Condition::*;
    let Facts { client, servers, suspicion, pushed_at } = facts;
    match client.health() {
        None => return Unknown,
        Some(HealthCheck::Absent(problem)) => return Absent(problem.clone()),
        Some(HealthCheck::OnlyServer) => return OnlyServer,
        Some(HealthCheck::Unreadable(problem)) => return Unreadable(problem.clone()),
        Some(HealthCheck::NoServers) => return Stranded(Loss::NoHeartbeat),
        Some(HealthCheck::HasServers) => {}
    }
    if !client.has_proof(clock) {
        return match client.failed_read() {
            Some(AgentSelf::Denied(why) | AgentSelf::Failed(why)) => Unreadable(why.clone()),
            Some(AgentSelf::Blocked(_)) => Stranded(Loss::NoHeartbeat),
            _ if client.is_overdue() || client.is_stalled(clock) => Stranded(Loss::NoHeartbeat),
            _ => Unknown,
        };
    }
    if suspicion.is_confirmed(client, servers) {
        Stranded(Loss::SilentServers)
    } else if client.is_late() && servers.dead().next().is_some() {
        Suspect(Doubt::DeadServer)
    } else if pushed_at.is_some_and(|moment| !client.has_heartbeat_after(moment)) {
        Suspect(Doubt::UnconfirmedPush)
    } else if client.is_late() {
        Suspect(Doubt::LateHeartbeat)
    } else if suspicion.is_probe_slow(clock) {
        Suspect(Doubt::SlowServers)
    } else {
        Healthy
    }
}

impl Condition {
    /// Whether its last heartbeat is in time, whichever cluster that went to.
    pub fn is_heartbeating(&self) -> bool {
        match self {
            Self::Unknown | Self::OnlyServer | Self::Absent(_) | Self::Unreadable(_) => false,
            Self::Healthy | Self::Suspect(_) => true,
            Self::Stranded(loss) => *loss != Loss::NoHeartbeat,
        }
    }

    pub fn is_stranded(&self) -> bool {
        matches!(self, Self::Stranded(_))
    }

    /// Whether a rescue should be under way, given whether one is.
    pub fn needs_rescue(&self, is_under_way: bool) -> bool {
        match self {
            Self::Stranded(_) | Self::Suspect(Doubt::DeadServer) => true,
            Self::Unknown | Self::Suspect(Doubt::UnconfirmedPush) => is_under_way,
            Self::OnlyServer
            | Self::Absent(_)
            | Self::Unreadable(_)
            | Self::Healthy
            | Self::Suspect(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::Condition::*;
    use super::*;
    use crate::agents::nomad::logic::{ClientInfo, Past};
    use crate::engine::{Plan, ServerView};
    use crate::model::time::{millis, secs};
    use crate::model::{Endpoint, Reason, Selection};

    /// A client with a TTL of 10 s, which knows the servers `a` and `b`.
    struct Fixture {
        client: ClientMonitor,
        servers: ServerTable,
        suspicion: Suspicion,
        pushed_at: Option<Instant>,
        now: Instant,
        rng: Rng,
    }

    fn known() -> Vec<Endpoint> {
        ["a:1", "b:1"].map(|server| server.parse().unwrap()).into()
    }

    impl Fixture {
        fn with_health(health: HealthCheck) -> Self {
            let (client, servers, suspicion, pushed_at) = Default::default();
            let (now, rng) = (Instant::now(), Rng::with_seed(1));
            let mut fixture = Self { client, servers, suspicion, pushed_at, now, rng };
            fixture.client.health_checked(health, true, &mut Clock::new(now, &mut fixture.rng));
            fixture
        }

        fn with_heartbeat_age(seconds: u64) -> Self {
            let mut fixture = Self::with_health(HealthCheck::HasServers);
            fixture.read_heartbeat(seconds);
            fixture
        }

        fn read_heartbeat(&mut self, age: u64) {
            let (heartbeat_age, heartbeat_ttl) = (secs(age), secs(10));
            let info = ClientInfo {
                heartbeat_age,
                heartbeat_ttl,
                known_servers: known(),
                ..ClientInfo::default()
            };
            self.read(AgentSelf::Read(info.into()));
        }

        fn read(&mut self, read: AgentSelf) {
            self.client.was_read(read, &mut Clock::new(self.now, &mut self.rng));
        }

        /// Consul lists none of its servers, so they are probed.
        fn raise_suspicion(&mut self) {
            let view = ServerView { current: Some(Selection::default()), ..ServerView::default() };
            let clock = &mut Clock::new(self.now, &mut self.rng);
            self.suspicion.plan(
                &self.client,
                &view,
                &mut self.servers,
                secs(0),
                &mut Plan::new(true),
                clock,
            );
        }

        fn after(&mut self, milliseconds: u64) -> Condition {
            self.now += millis(milliseconds);
            let clock = &mut Clock::new(self.now, &mut self.rng);
            self.client.note_lateness(clock);
            let Self { client, servers, suspicion, .. } = &*self;
            let facts = Facts { client, servers, suspicion, pushed_at: self.pushed_at };
            assess(facts, &mut Clock::new(self.now, &mut Rng::with_seed(1)))
        }
    }

    #[test]
    fn the_health_check_alone_never_proves_a_join() {
        let problem = Problem::new(Reason::AgentUnreachable, "down");
        for (health, condition) in [
            (HealthCheck::HasServers, Unknown),
            (HealthCheck::NoServers, Stranded(Loss::NoHeartbeat)),
            (HealthCheck::Absent(problem.clone()), Absent(problem.clone())),
            (HealthCheck::Unreadable(problem.clone()), Unreadable(problem)),
        ] {
            assert_eq!(Fixture::with_health(health).after(0), condition);
        }
    }

    #[test]
    fn a_heartbeat_is_in_time_then_late_then_overdue_and_its_proof_expires() {
        let at_age = |seconds| Fixture::with_heartbeat_age(seconds).after(0);
        assert_eq!(
            [10, 11, 16].map(at_age),
            [Healthy, Suspect(Doubt::LateHeartbeat), Stranded(Loss::NoHeartbeat)]
        );
        let mut fixture = Fixture::with_heartbeat_age(0);
        assert_eq!([fixture.after(14_999), fixture.after(1)], [Healthy, Unknown]);
    }

    #[test]
    fn a_refused_token_ends_the_proof_and_a_blocked_read_waits_for_it_to_expire() {
        let denial = Problem::new(Reason::AgentDenied, "no");
        let mut fixture = Fixture::with_heartbeat_age(0);
        fixture.read(AgentSelf::Denied(denial.clone()));
        assert_eq!(fixture.after(0), Unreadable(denial));
        fixture.read(AgentSelf::Blocked(Past::Unknown));
        assert_eq!(fixture.after(0), Suspect(Doubt::LateHeartbeat));
        assert_eq!(fixture.after(15_000), Stranded(Loss::NoHeartbeat));
    }

    #[test]
    fn a_dead_server_matters_only_once_a_heartbeat_is_late() {
        for (age, condition) in [(5, Healthy), (11, Suspect(Doubt::DeadServer))] {
            let mut fixture = Fixture::with_heartbeat_age(age);
            fixture.servers.note_death(&known()[0], fixture.now);
            assert_eq!(fixture.after(0), condition);
        }
    }

    #[test]
    fn silence_strands_a_client_only_if_consul_agrees_and_until_a_heartbeat_follows() {
        let mut fixture = Fixture::with_heartbeat_age(0);
        let fall_silent =
            |it: &mut Fixture| known().iter().for_each(|one| it.servers.note_silence(one, it.now));
        fall_silent(&mut fixture);
        assert_eq!(fixture.after(0), Healthy);
        fixture.raise_suspicion();
        assert_eq!(fixture.after(100), Suspect(Doubt::SlowServers));
        fall_silent(&mut fixture);
        assert_eq!(fixture.after(2000), Stranded(Loss::SilentServers));
        fixture.read_heartbeat(1);
        assert!(!fixture.after(0).is_stranded());
    }

    #[test]
    fn a_silence_that_nobody_has_checked_lately_strands_no_client() {
        let mut fixture = Fixture::with_heartbeat_age(0);
        fixture.raise_suspicion();
        let Fixture { client, servers, suspicion, now, rng, .. } = &mut fixture;
        suspicion.probed(Err(known()), client, servers, &mut Clock::new(*now, rng));
        assert!(fixture.after(5000).is_stranded());
        fixture.raise_suspicion();
        assert_eq!(fixture.after(0), Healthy);
    }

    #[test]
    fn a_push_keeps_the_rescue_going_until_a_heartbeat_follows_it() {
        let mut fixture = Fixture::with_heartbeat_age(0);
        fixture.pushed_at = Some(fixture.now);
        assert!(fixture.after(2000).needs_rescue(true));
        fixture.read_heartbeat(1);
        assert!(!fixture.after(0).needs_rescue(true));
    }
}
