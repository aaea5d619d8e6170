//! How many rescues a second three servers take, right after an election.

mod dialer;
mod node;
mod rpc;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use dialer::Dialer;
use node::{Node, is_ready, probe};
use rpc::Session;

use crate::figure::{Figure, Table};
use crate::lab::fleet::{Fleet, Security, Servers};
use crate::lab::{Lab, until, until_some};
use crate::watchers::cpu_time;
use crate::{Pace, Scenario};

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "capacity-plain",
        pace: Pace::Alone,
        run: |lab, is_short| capacity(lab, Security::plain(), is_short),
    },
    Scenario {
        name: "capacity-tls",
        pace: Pace::Alone,
        run: |lab, is_short| capacity(lab, Security::mutual_tls(), is_short),
    },
];

/// Enough to keep the servers busy, and well within their limit of 100 connections for an address.
const HOSTS_AT_ONCE: usize = 32;

/// It gets a number that no other run has.
type Work<'a> = &'a (dyn Fn(usize) -> io::Result<()> + Sync);

fn capacity(lab: &Lab, security: Security, is_short: bool) -> Vec<Figure> {
    let (node_count, rounds, span) = if is_short {
        (10, 1, Duration::from_millis(200))
    } else {
        (1000, 5, Duration::from_secs(5))
    };
    let fleet = Fleet::start(lab, security);
    // The nodes heartbeat only under load, and must not be marked down in between.
    let hcl = "server { heartbeat_grace = \"1h\" }";
    let mut servers = fleet.servers(&["127.0.0.2", "127.0.0.3", "127.0.0.4"], hcl);
    let (dialer, ips) = (Dialer::new(lab, security.tls), servers.ips.clone());
    let register = |number| Node::register(&mut Session::open(dialer.rpc(&ips[0])?)?, number);
    until_some("the leader to take a node", || register(node_count).ok());
    let nodes: Vec<Node> = (0..node_count).map(|number| register(number).unwrap()).collect();

    let rescue = |number: usize| {
        // A host of a large fleet picks one server at random.
        let ip = &ips[fastrand::usize(..ips.len())];
        probe(&dialer, ip)?;
        nodes[number % nodes.len()].push_and_wake(&dialer, ip)
    };
    let round = |_| {
        servers.restart();
        until("every server to have the leader and its keys", || {
            ips.iter().all(|ip| is_ready(&dialer, ip).unwrap_or(false))
        });
        measure(&servers, span, &rescue)
    };
    let (served, for_a_core): (Vec<_>, Vec<_>) = (0..rounds).map(round).unzip();
    let row = Table::Leader.row(if security.tls { "Mutual TLS" } else { "Plain" });
    vec![
        row.median("Rescues a second", "", &served),
        row.median("Rescues per second of leader CPU", "", &for_a_core),
    ]
}

/// How many runs were served for each second, and for each second of the leader's processor time.
fn measure(servers: &Servers, span: Duration, work: Work) -> (f64, f64) {
    let leader = servers.call("GET", "status/leader", "").ok().json();
    let place = servers.ips.iter().position(|ip| leader == format!("{ip}:4647")).unwrap();
    let leader = &servers.processes[place];
    let (before, start) = (cpu_time(leader), Instant::now());
    let count = load(span, work) as f64;
    (count / start.elapsed().as_secs_f64(), count / (cpu_time(leader) - before).as_secs_f64())
}

/// Returns how many runs there were. None may fail.
fn load(span: Duration, work: Work) -> usize {
    let (end, next) = (Instant::now() + span, AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..HOSTS_AT_ONCE {
            scope.spawn(|| {
                while Instant::now() < end {
                    work(next.fetch_add(1, Ordering::Relaxed)).unwrap();
                }
            });
        }
    });
    next.into_inner()
}
