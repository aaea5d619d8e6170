//! Memory and processor time beside a healthy Nomad client.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::figure::{Figure, Table};
use crate::lab::consul::{Consul, nomad_service};
use crate::lab::fleet::{Fleet, Security};
use crate::lab::http::get;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, until};
use crate::watchers::{Watcher, cpu_time, megabytes};
use crate::{Pace, Scenario};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "footprint", pace: Pace::Alone, run: plain },
    Scenario { name: "footprint-tls", pace: Pace::Alone, run: with_tls },
];

/// The lab's servers hand out shorter TTLs than Nomad's default, and rejoin reads each heartbeat.
const DEFAULT_TTL: &str = r#"server { min_heartbeat_ttl = "10s" }"#;

const CONSUL_TLS: &str = r#"ports { https = 8501 }, verify_incoming_https = true,
    ca_file = "ca.crt", cert_file = "client.crt", key_file = "client.key""#;

/// Nomad's TLS settings come from its own config. Consul has no ACLs, and ignores its token.
const FULL_CONFIG: &str = "token_file = 'nomad.token'
[consul]
address = 'https://127.0.0.3:8501'
tls_server_name = 'localhost'
ca_file = 'ca.crt'
cert_file = 'client.crt'
key_file = 'client.key'
token_file = 'consul.token'
[consul_agent]
file = 'consul.d/00-rejoin.hcl'";

/// Each process's share of a core in percent, in three spans after start-up has settled.
fn idle_cpu(processes: &[&Process], is_short: bool) -> Vec<Vec<f64>> {
    // A full span holds at least one run of every check but the hourly probes and the rare reads
    // of the Consul agent's settings.
    let (settle, span) = if is_short { (0, 2) } else { (30, 60) };
    let span = Duration::from_secs(span);
    sleep(Duration::from_secs(settle));
    let mut shares = vec![Vec::new(); processes.len()];
    for _ in 0..3 {
        let before: Vec<_> = processes.iter().map(|process| cpu_time(process)).collect();
        sleep(span);
        for ((process, before), shares) in processes.iter().zip(before).zip(&mut shares) {
            shares.push(100.0 * (cpu_time(process) - before).div_duration_f64(span));
        }
    }
    shares
}

/// Both targets, with mutual TLS to both agents, and Nomad's ACLs.
fn with_tls(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let fleet = Fleet::start(lab, Security::locked());
    let _servers = fleet.servers(&["127.0.0.2"], DEFAULT_TTL);
    // The fleet's own agents speak only plain HTTP.
    let flags = ["-data-dir", "consul-tls", "-retry-join", "127.0.0.2"];
    let _agent = Consul::launch(lab, "127.0.0.3", &flags, CONSUL_TLS).ready();
    lab.write("consul.token", "any-token");
    lab.write("consul.d/.keep", "");
    fleet.configure_client("client", "127.0.0.1", "");
    let rejoin = Rejoin::nomad(lab, FULL_CONFIG);
    lab.await_drop_in(&["127.0.0.2"]);
    let _client = fleet.client("");
    let is_joined = || {
        let status = rejoin.get("/status").ok().json();
        let has_joined = |target: &Value| target["state"] == "joined";
        status["targets"].as_array().unwrap().iter().all(has_joined)
    };
    until("both targets to join", is_joined);

    let row = Table::Footprint.row("rejoin with `[consul_agent]` and TLS");
    let rss = |column| row.median(column, " MB", &[megabytes(&rejoin.process, "VmRSS")]);
    let cpu = idle_cpu(&[&rejoin.process], is_short).remove(0);
    let mut figures = vec![row.median("Idle CPU", "%", &cpu), rss("Idle RSS")];
    assert!(is_joined());
    for _ in 0..100 {
        rejoin.get("/metrics").ok();
    }
    figures.push(rss("RSS after work"));
    figures
}

fn plain(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let changes = if is_short { 20 } else { 10_000 };
    let consul = Consul::start(lab);
    let nomad = Nomad { hcl: String::new(), ..Nomad::new(lab) };
    let _server = nomad.server("127.0.0.2");
    let running: Vec<_> =
        Watcher::available().into_iter().map(|watcher| (watcher, watcher.start(lab))).collect();
    let _client = nomad.client();
    until("the client to join", || get("127.0.0.1:4649/health").code == 200);
    let each =
        |column: &str, unit: &str, weigh: &dyn Fn(usize, &Process) -> Vec<f64>| -> Vec<Figure> {
            let figure = |(place, (watcher, process)): (usize, &(Watcher, Process))| {
                Table::Footprint.row(watcher.name()).median(column, unit, &weigh(place, process))
            };
            running.iter().enumerate().map(figure).collect()
        };
    let rss = |column: &str| each(column, " MB", &|_, process| vec![megabytes(process, "VmRSS")]);

    let processes: Vec<_> = running.iter().map(|(_, process)| process).collect();
    let shares = idle_cpu(&processes, is_short);
    let mut figures = each("Idle CPU", "%", &|place, _| shares[place].clone());
    figures.extend(rss("Idle RSS"));

    // Two rounds, so that growth can be told from what the first scrape pages in.
    for round in 1..=2 {
        for change in 0..changes {
            consul.register(
                "moving",
                nomad_service(&format!("127.3.{round}.{}", change % 250 + 1)),
                "passing",
            );
            get("127.0.0.1:4649/metrics").ok();
        }
        figures.extend(rss("RSS after work"));
    }
    figures
}
