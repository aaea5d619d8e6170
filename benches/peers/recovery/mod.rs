//! How long a Nomad client takes to come back, with rejoin and with its own auto-join.
//!
//! Clients of both kinds share one cluster, so they face the same outage and the same leader.
//! Times come from the agents' logs, because asking a client can itself cause a heartbeat.

mod client;
mod log;
mod site;

use std::fs::File;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use client::{Client, Contender};
use site::{Fate, Host, Site};

use crate::Scenario;
use crate::lab::Lab;
use crate::row::Row;

pub const SCENARIOS: &[Scenario] = &[
    patient("recovery-refused-open", |lab, is_short| outage(lab, Fate::Refuses, false, is_short)),
    patient("recovery-refused-acls", |lab, is_short| outage(lab, Fate::Refuses, true, is_short)),
    patient("recovery-silent-open", |lab, is_short| outage(lab, Fate::BlackHoled, false, is_short)),
    patient("recovery-silent-acls", |lab, is_short| outage(lab, Fate::BlackHoled, true, is_short)),
    patient("recovery-at-once", replaced_at_once),
    patient("recovery-first-join", first_join),
];

const TRIALS: usize = 20;
/// How long a new leader and its first clients have the processors to themselves.
const UNDISTURBED: Duration = Duration::from_secs(3);

const fn patient(name: &'static str, run: fn(&Lab, bool) -> Vec<Row>) -> Scenario {
    Scenario { name, is_patient: true, run }
}

/// The size and the pace of a scenario.
struct Plan {
    rounds: usize,
    clients_per_contender: usize,
    outage: Duration,
    /// Before each round, so that the clients' timers drift apart.
    rest: Duration,
    takes_turns: bool,
}

impl Plan {
    fn new(rounds: usize, outage_seconds: u64, is_short: bool) -> Self {
        let (rounds, trials, outage, rest) = if is_short {
            (1, 1, outage_seconds.min(3), 0)
        } else {
            (rounds, TRIALS, outage_seconds, 10)
        };
        Self {
            rounds,
            clients_per_contender: trials.div_ceil(rounds),
            outage: Duration::from_secs(outage),
            rest: Duration::from_secs(rest),
            takes_turns: !is_short,
        }
    }

    /// Keeps the other scenarios from starting agents meanwhile. Their labs share no folder, but
    /// all of them can lock this program's file.
    fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        let program = File::open(std::env::current_exe().unwrap()).unwrap();
        if self.takes_turns {
            program.lock().unwrap();
        }
        work()
    }
}

#[derive(Default)]
struct Samples(Vec<(Contender, f64)>);

impl Samples {
    fn await_each(&mut self, clients: &[Client], proof: &str, led_at: SystemTime) {
        for client in clients {
            let took = client.await_log(proof, led_at).duration_since(led_at).unwrap();
            self.0.push((client.contender, took.as_secs_f64()));
        }
    }

    fn rows(&self, measure: &str) -> Vec<Row> {
        let row = |contender: Contender| {
            let own = self.0.iter().filter(|(whose, _)| *whose == contender);
            Row::new(measure, contender.name(), "s", own.map(|(_, seconds)| *seconds).collect())
        };
        Contender::BOTH.map(row).into()
    }
}

fn outage(lab: &Lab, fate: Fate, has_acls: bool, is_short: bool) -> Vec<Row> {
    let mut site = Site::new(lab, has_acls, is_short);
    let (samples, ..) = replace_servers(&mut site, fate, &Plan::new(2, 75, is_short));
    let how = match fate {
        Fate::Refuses => "refusing",
        Fate::BlackHoled => "black-holed",
    };
    let acls = if has_acls { ", with ACLs" } else { "" };
    samples.rows(&format!("Recovery from an outage, old server {how}{acls}"))
}

fn replaced_at_once(lab: &Lab, is_short: bool) -> Vec<Row> {
    let mut site = Site::new(lab, false, is_short);
    let (samples, host, clients) =
        replace_servers(&mut site, Fate::BlackHoled, &Plan::new(4, 0, is_short));
    let mut rows = samples.rows("Recovery when the server is replaced at once");
    // A new leader allows five minutes for a first heartbeat, so this counts only gross failures.
    for contender in Contender::BOTH {
        let own = clients.iter().filter(|client| client.contender == contender);
        let count = own.filter(|client| host.has_marked_down(&client.node_id())).count();
        let measure = "Marked down when the server is replaced at once";
        rows.push(Row::new(measure, contender.name(), "clients", vec![count as f64]));
    }
    rows
}

/// Also returns the last server and the clients, still running.
fn replace_servers<'a>(
    site: &mut Site<'a>,
    fate: Fate,
    plan: &Plan,
) -> (Samples, Host, Vec<Client<'a>>) {
    let (mut host, clients) = plan.in_turn(|| {
        let host = site.found_cluster();
        (host, site.start_clients(plan.clients_per_contender))
    });
    let mut samples = Samples::default();
    for _ in 0..plan.rounds {
        clients.iter().for_each(|client| client.await_join(host.led_at));
        site.forget_dead_hosts();
        sleep(plan.rest);
        // Without an outage, the old server must live until the new one may start.
        let mut doomed = Some(host);
        if let Some(old) = doomed.take_if(|_| !plan.outage.is_zero()) {
            site.end(old, fate);
            sleep(plan.outage);
        }
        host = plan.in_turn(|| {
            if let Some(old) = doomed {
                site.end(old, fate);
            }
            let new = site.restore_cluster();
            sleep(UNDISTURBED);
            new
        });
        samples.await_each(&clients, log::HEARTBEAT, host.led_at);
    }
    (samples, host, clients)
}

fn first_join(lab: &Lab, is_short: bool) -> Vec<Row> {
    let plan = Plan::new(4, 0, is_short);
    let mut site = Site::new(lab, false, is_short);
    let mut samples = Samples::default();
    for _ in 0..plan.rounds {
        site.forget_dead_hosts();
        let clients = plan.in_turn(|| site.start_clients(plan.clients_per_contender));
        sleep(plan.rest);
        let host = plan.in_turn(|| {
            let first = site.found_cluster();
            sleep(UNDISTURBED);
            first
        });
        // Registering is a client's first heartbeat: it starts the TTL.
        samples.await_each(&clients, log::REGISTRATION, host.led_at);
        site.end(host, Fate::Refuses);
    }
    samples.rows("First join of a client that started before any server")
}
