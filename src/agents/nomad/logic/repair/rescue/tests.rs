use fastrand::Rng;

use super::*;
use crate::agents::nomad::logic::{
    AgentSelf, Candidate, ClientInfo, HealthCheck, ProbeResult, Rank, Refusal,
};

/// A rescue of a client whose heartbeat is overdue, and which knows only the server `old`.
struct Fixture {
    rescue: Rescue,
    client: ClientMonitor,
    table: ServerTable,
    now: Instant,
    rng: Rng,
}

fn server(name: &str) -> Endpoint {
    format!("{name}:4647").parse().unwrap()
}

impl Fixture {
    fn new() -> Self {
        let (rescue, client, table) = Default::default();
        let mut fixture =
            Self { rescue, client, table, now: Instant::now(), rng: Rng::with_seed(1) };
        let clock = &mut Clock::new(fixture.now, &mut fixture.rng);
        fixture.client.health_checked(HealthCheck::HasServers, true, clock);
        fixture.rescue.begin();
        fixture.read_client();
        fixture
    }

    fn read_client(&mut self) {
        let (heartbeat_age, heartbeat_ttl, known_servers) =
            (secs(60), secs(10), vec![server("old")]);
        let info =
            ClientInfo { heartbeat_age, heartbeat_ttl, known_servers, ..ClientInfo::default() };
        self.client
            .was_read(AgentSelf::Read(info.into()), &mut Clock::new(self.now, &mut self.rng));
    }

    fn round(&mut self, name: &str, result: ProbeResult) {
        let candidate = Candidate { address: server(name), http_port: None, rank: Rank::Passing };
        self.table.note_round(vec![(candidate, result)], true, self.now);
        let clock = &mut Clock::new(self.now, &mut self.rng);
        self.rescue.round_ended(&self.table, &Clusters::default(), clock);
    }

    /// The pushes and wakes of one turn. The client accepts each of them at once.
    fn turn(&mut self, may_act: bool) -> Vec<Action> {
        let (mut plan, clock) = (Plan::new(may_act), &mut Clock::new(self.now, &mut self.rng));
        self.rescue.plan_push(&mut self.client, &self.table, &mut plan, clock);
        self.rescue.plan_wake(&self.client, &self.table, &mut plan, clock);
        for action in plan.actions() {
            match action {
                Action::Wake => self.rescue.woke(false, secs(0), clock),
                _ => self.rescue.pushed(Ok(()), clock),
            }
        }
        plan.into_actions()
    }

    fn pushes(&mut self) -> bool {
        self.turn(true).iter().any(|action| matches!(action, Action::Push(_)))
    }
}

#[test]
fn a_server_that_answers_is_pushed_and_then_the_client_is_woken() {
    let mut fixture = Fixture::new();
    fixture.round("new", ProbeResult::PortOpen);
    assert_eq!(fixture.turn(false), []);
    assert_eq!(fixture.turn(true), [Action::Push(vec![server("new")])]);
    assert_eq!(fixture.turn(true), [Action::Wake]);
    assert_eq!(fixture.turn(true), []);
}

#[test]
fn a_silent_or_leaderless_server_is_not_pushed_and_a_known_one_gets_only_a_wake() {
    for (name, result, actions) in [
        ("new", ProbeResult::Silent(String::new()), vec![]),
        ("new", ProbeResult::Leaderless, vec![]),
        ("old", ProbeResult::PortOpen, vec![Action::Wake]),
    ] {
        let mut fixture = Fixture::new();
        fixture.round(name, result);
        assert_eq!(fixture.turn(true), actions);
    }
}

#[test]
fn a_push_needs_a_fresh_probe_and_a_fresh_read() {
    let mut fixture = Fixture::new();
    fixture.round("new", ProbeResult::PortOpen);
    fixture.now += secs(4);
    fixture.read_client();
    assert!(!fixture.pushes());
    fixture.now += secs(1);
    fixture.round("new", ProbeResult::PortOpen);
    assert!(!fixture.pushes());
    fixture.read_client();
    assert!(fixture.pushes());
}

#[test]
fn a_flapping_server_waits_for_the_backoff_and_a_new_one_does_not() {
    let mut fixture = Fixture::new();
    let pushed = ["a", "b", "a"].map(|name| {
        fixture.round(name, ProbeResult::PortOpen);
        fixture.pushes()
    });
    assert_eq!(pushed, [true, true, false]);
}

#[test]
fn a_refusal_slows_the_pushes_until_it_ends() {
    let mut fixture = Fixture::new();
    let refuses = ProbeResult::Refuses(Refusal::NoTls);
    let pushed = [refuses.clone(), refuses, ProbeResult::PortOpen].map(|result| {
        fixture.now += secs(5);
        fixture.read_client();
        fixture.round("new", result);
        fixture.pushes()
    });
    assert_eq!(pushed, [true, false, true]);
}
