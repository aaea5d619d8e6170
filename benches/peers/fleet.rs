//! A thousand real daemons on one real Consul.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::figure::{Figure, Table};
use crate::lab::consul::{Consul, nomad_service};
use crate::lab::http::get;
use crate::lab::{Lab, until};
use crate::report::with_commas;
use crate::watchers::{ask, cpu_time, durable_consul, index_of, populate, reply_to};
use crate::{Pace, Scenario};

pub const SCENARIOS: &[Scenario] = &[Scenario { name: "fleet", pace: Pace::Alone, run: fleet }];

/// It outlasts the splay of the probes that a change causes, so each change is an isolated one.
const REST: Duration = Duration::from_secs(4);

/// Gives a fourth server a new address, and returns that.
fn move_a_server(consul: &Consul, number: usize) -> String {
    let ip = format!("127.2.0.{number}");
    consul.register("moving", nomad_service(&ip), "passing");
    ip
}

/// From a change to the last reply, for blocking queries whose replies nobody parses or writes.
fn floor(consul: &Consul, size: usize, number: usize) -> f64 {
    let index = index_of(&reply_to(ask(""))).to_owned();
    let waiting: Vec<_> = (0..size).map(|_| ask(&format!("&index={index}"))).collect();
    sleep(Duration::from_secs(1));
    let (start, ip) = (Instant::now(), move_a_server(consul, number));
    waiting.into_iter().for_each(|query| assert!(reply_to(query).contains(&ip)));
    start.elapsed().as_secs_f64()
}

/// Without live servers, each daemon would be busy finding out whether they are dead.
fn answer_on_every_rpc_port() {
    let servers = TcpListener::bind("0.0.0.0:4647").unwrap();
    thread::spawn(move || servers.incoming().for_each(drop));
}

/// Answers as a healthy Nomad client would, for every host.
fn stand_in(stream: &TcpStream) {
    let servers = "127.1.0.1:4647,127.1.0.2:4647,127.1.0.3:4647";
    let stats = json!({"heartbeat_ttl": "30s", "last_heartbeat": "1ms", "known_servers": servers});
    let (health, config) = (json!({"ok": true, "message": "ok"}), json!({"Region": "global"}));
    let body = json!({"client": health, "config": config, "stats": {"client": stats}}).to_string();
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let ends_of_requests =
        BufReader::new(stream).lines().map_while(Result::ok).filter(String::is_empty);
    let _ = { ends_of_requests }.try_for_each(|_| { stream }.write_all(reply.as_bytes()));
}

/// When Consul answered each request since `start`, in seconds, from the daemons' own log.
fn answers_since(lab: &Lab, start: SystemTime) -> Vec<f64> {
    let log = lab.read("fleet.log");
    let answered = log
        .lines()
        .filter(|line| line.contains("asked Consul") && !line.contains("outcome=Failed"));
    let times =
        answered.map(|line| humantime::parse_rfc3339(line.split(' ').next().unwrap()).unwrap());
    let mut seconds: Vec<f64> =
        times.filter_map(|at| Some(at.duration_since(start).ok()?.as_secs_f64())).collect();
    seconds.sort_by(f64::total_cmp);
    seconds
}

fn fleet(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let (size, changes, idle, outage) = if is_short { (10, 1, 1, 1) } else { (1_000, 5, 56, 30) };
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let agents = TcpListener::bind("127.0.0.1:4646").unwrap();
    thread::spawn(move || {
        agents
            .incoming()
            .flatten()
            .for_each(|stream| drop(thread::spawn(move || stand_in(&stream))))
    });
    answer_on_every_rpc_port();
    let mut consul = durable_consul(lab);
    populate(&consul, 0..3);
    let bare: Vec<_> = (1..=changes).map(|number| floor(&consul, size, 200 + number)).collect();

    // In memory, because a thousand hosts do not share one disk. They share one agent, which can have
    // only one service `rejoin`.
    let folder = |host: usize| format!("/run/host{host}");
    let start_host = |host: usize| {
        fs::create_dir(folder(host)).unwrap();
        let config = format!("{}/rejoin.toml", folder(host));
        fs::write(
            &config,
            format!(
                "listen = '127.0.0.1:{}'\nstate_dir = 'state'\nconsul.register = false\n[nomad]\nfile = 'join.hcl'\nremove_after = 0",
                10_000 + host
            ),
        )
        .unwrap();
        lab.spawn("fleet", &mut lab.command(&["run", "--log-level=debug", "--config", &config]))
    };
    let _hosts: Vec<_> = (0..size).map(start_host).collect();
    let await_all_joined = || {
        (0..size).for_each(|host| {
            until("a host to join", || {
                get(&format!("127.0.0.1:{}/health", 10_000 + host)).code == 200
            })
        })
    };
    await_all_joined();

    // From the change to the last host's new file.
    let converge = |consul: &Consul, number: usize| {
        sleep(if is_short { Duration::ZERO } else { REST });
        let (start, ip) = (SystemTime::now(), move_a_server(consul, number));
        let written = (0..size).map(|host| {
            let file = format!("{}/join.hcl", folder(host));
            until("a host's new file", || fs::read_to_string(&file).unwrap().contains(&ip));
            fs::metadata(file).unwrap().modified().unwrap()
        });
        written.max().unwrap().duration_since(start).unwrap_or_default().as_secs_f64()
    };
    let convergence: Vec<_> = (1..=changes).map(|number| converge(&consul, number)).collect();

    sleep(Duration::from_secs(2));
    let (start, before, window) =
        (SystemTime::now(), cpu_time(&consul.process), Duration::from_secs(idle));
    sleep(window);
    let consul_cpu = 100.0 * (cpu_time(&consul.process) - before).div_duration_f64(window);
    let idle_rate = answers_since(lab, start).len() as f64 / window.as_secs_f64();

    consul.process.kill();
    sleep(Duration::from_secs(outage));
    let start = SystemTime::now();
    let consul = durable_consul(lab);
    // Asking every host would itself be a load, so wait out the longest backoff twice.
    sleep(Duration::from_secs(outage.min(16)));
    await_all_joined();
    let answers = answers_since(lab, start);
    let in_a_second_from =
        |(place, at): (usize, &f64)| answers.partition_point(|other| *other < at + 1.0) - place;
    let peak = answers.iter().enumerate().map(in_a_second_from).max().unwrap();
    converge(&consul, 99);

    let column = format!("{} real daemons", with_commas(size));
    let figure =
        |what, unit, samples: &[f64]| Table::Fleet.row(what).median(&column, unit, samples);
    vec![
        figure("A change reaches the last file", " s", &convergence),
        figure("It reaches as many bare queries", " s", &bare),
        figure("Idle requests a second", "", &[idle_rate]),
        figure("Consul's idle CPU", "%", &[consul_cpu]),
        figure("Peak requests a second when Consul returns", "", &[peak as f64]),
    ]
}
