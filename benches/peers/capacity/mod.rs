//! How many probes and pushes a second three servers take, right after an election.

mod dialer;
mod node;
mod rpc;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use dialer::Dialer;
use node::{Node, probe};
use rpc::Session;

use crate::lab::fleet::{Fleet, Security, Servers};
use crate::lab::{Lab, until, until_some};
use crate::row::Row;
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

fn capacity(lab: &Lab, security: Security, is_short: bool) -> Vec<Row> {
    let (node_count, span) =
        if is_short { (10, Duration::from_millis(200)) } else { (1000, Duration::from_secs(5)) };
    let fleet = Fleet::start(lab, security);
    // The nodes heartbeat only under load, and must not be marked down in between.
    let hcl = "server { heartbeat_grace = \"1h\" }";
    let mut servers = fleet.servers(&["127.0.0.2", "127.0.0.3", "127.0.0.4"], hcl);
    let (dialer, ips) = (Dialer::new(lab, security.tls), servers.ips.clone());
    let register = |number| Node::register(&mut Session::open(dialer.rpc(&ips[0])?)?, number);
    until_some("the leader to take a node", || register(node_count).ok());
    let nodes: Vec<Node> = (0..node_count).map(|number| register(number).unwrap()).collect();

    let probe_one = |number: usize| probe(&dialer, &ips[number % ips.len()]);
    let push = |number: usize| nodes[number % nodes.len()].push_and_wake(&dialer, &ips);
    let rescue = |number| (0..ips.len()).try_for_each(probe_one).and_then(|()| push(number));
    let cases: [(&str, Work); 3] =
        [("Whole rescue", &rescue), ("Probe of one server", &probe_one), ("Push and wake", &push)];
    let tls = if security.tls { ", mutual TLS" } else { "" };
    let mut rows = Vec::new();
    // A whole rescue has the other two in it.
    for (name, work) in cases.into_iter().take(if is_short { 1 } else { 3 }) {
        servers.restart();
        until("every server to know the leader", || {
            let leader = |ip: &String| fleet.call(ip, "", "GET", "status/leader", "");
            ips.iter().all(|ip| leader(ip).body.contains(":4647"))
        });
        rows.extend(measure(&format!("{name}{tls}"), &servers, span, work));
    }
    rows
}

fn measure(case: &str, servers: &Servers, span: Duration, work: Work) -> Vec<Row> {
    let leader = servers.call("GET", "status/leader", "").ok().json();
    let leader = servers.ips.iter().position(|ip| leader == format!("{ip}:4647")).unwrap();
    let cpu_times = || servers.processes.iter().map(cpu_time).collect::<Vec<_>>();
    let (before, start) = (cpu_times(), Instant::now());
    let latencies = load(span, work);
    let (count, elapsed) = (latencies.len() as f64, start.elapsed().as_secs_f64());
    let each = |(after, before): (Duration, Duration)| 1e3 * (after - before).as_secs_f64() / count;
    let cpu: Vec<f64> = cpu_times().into_iter().zip(before).map(each).collect();
    let row = |what: &str, whose, unit, samples| {
        Row::new(&format!("{case}: {what}"), whose, unit, samples)
    };
    vec![
        row("rate", "three servers", "per s", vec![count / elapsed]),
        row(&format!("latency, {HOSTS_AT_ONCE} at once"), "three servers", "ms", latencies),
        row("CPU time", "three servers", "ms", vec![cpu.iter().sum()]),
        row("CPU time", "the leader", "ms", vec![cpu[leader]]),
    ]
}

/// Returns how many milliseconds each run took. None may fail.
fn load(span: Duration, work: Work) -> Vec<f64> {
    let (end, next) = (Instant::now() + span, AtomicUsize::new(0));
    let host = || {
        let mut latencies = Vec::new();
        while Instant::now() < end {
            let start = Instant::now();
            work(next.fetch_add(1, Ordering::Relaxed)).unwrap();
            latencies.push(1e3 * start.elapsed().as_secs_f64());
        }
        latencies
    };
    thread::scope(|scope| {
        let hosts: Vec<_> = (0..HOSTS_AT_ONCE).map(|_| scope.spawn(host)).collect();
        hosts.into_iter().flat_map(|host| host.join().unwrap()).collect()
    })
}
