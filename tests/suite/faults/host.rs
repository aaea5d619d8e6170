//! Crashes, clocks and crowds.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, catalog, reply};
use crate::lab::rejoin::{BINARY, DROP_IN, IP_FILE, Rejoin};
use crate::lab::{holds_for, lab, skip, until};
use crate::nomad::{AGENTS, Cluster};

#[test]
fn two_hundred_kills_under_churn_tear_nothing_and_lose_no_push() {
    static ANSWERS: AtomicUsize = AtomicUsize::new(0);
    lab(AGENTS, |lab| {
        let Cluster { nomad, server, rejoin, consul: _consul, client: _client } =
            Cluster::joined(lab, "");
        drop((server, rejoin));
        let server = nomad.server("127.0.0.3");
        // Every answer differs, so each life of rejoin is spent writing.
        let _churn = Fake::start("127.0.0.1:8600", |_, stream| {
            let count = ANSWERS.fetch_add(1, Ordering::Relaxed) + 1;
            let servers = catalog(["127.0.0.3".to_owned(), format!("127.0.1.{}", count % 250 + 1)]);
            reply(stream, 200, &format!("X-Consul-Index: {count}\r\n"), servers);
        });
        lab.configure_nomad("remove_after = 0\n[consul]\naddress = '127.0.0.1:8600'");
        let mut rng = fastrand::Rng::with_seed(9);
        let mut versions = std::collections::HashSet::new();
        for _ in 0..200 {
            let before = ANSWERS.load(Ordering::Relaxed);
            let mut rejoin = lab.spawn("rejoin", &mut lab.command(&["run"]));
            while ANSWERS.load(Ordering::Relaxed) == before {
                assert!(rejoin.is_running());
                sleep(Duration::from_millis(1));
            }
            sleep(Duration::from_micros(rng.u64(..30_000)));
            rejoin.kill();
            assert!(!lab.drop_in_servers().is_empty() && lab.read(IP_FILE).ends_with('\n'));
            serde_json::from_str::<serde_json::Value>(&lab.read("state/nomad.servers.json"))
                .unwrap();
            let mut names = lab.list("nomad.d");
            names.retain(|name| name != ".00-rejoin.hcl.rejoin-new");
            assert_eq!(names, ["00-rejoin.hcl", "client.hcl"]);
            versions.insert(lab.read(DROP_IN));
        }
        assert!(versions.len() > 1, "no life was long enough to write");
        Rejoin::start(lab).await_health(200, "nomad: joined");
        server.await_client();
    });
}

#[test]
fn jumps_of_the_wall_clock_change_nothing() {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    if !std::path::Path::new(&library).exists() {
        return skip("it needs libfaketime");
    }
    lab(AGENTS, |lab| {
        let Cluster { nomad, consul, rejoin, server: _server, client: _client } =
            Cluster::joined(lab, "remove_after = '1h'\n[consul]\nwait = '1s'");
        consul.list_server("127.0.0.3", "passing");
        lab.await_drop_in(&["127.0.0.2", "127.0.0.3"]);
        until("the list to be saved", || {
            lab.read("state/nomad.servers.json").contains("127.0.0.3")
        });
        drop(rejoin);
        consul.deregister("127.0.0.3");
        let mut command = lab.command(&["run"]);
        command
            .env("LD_PRELOAD", &library)
            .env("FAKETIME_TIMESTAMP_FILE", lab.write("clock", "+0"));
        command
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        rejoin.await_health(200, "nomad: joined");
        let (pushes, wall_clock) = (nomad.pushes(), || rejoin.metric("rejoin_consul_last_success"));
        for jump in ["+400d", "-400d"] {
            let before = wall_clock();
            lab.write("clock", jump);
            until("rejoin to see the jump", || (wall_clock() - before).abs() > 3e7);
            holds_for(4, "nothing changes", || {
                rejoin.get("/health").code == 200 && lab.drop_in_servers().len() == 2
            });
        }
        assert_eq!(nomad.pushes(), pushes);
    });
}

#[test]
fn crowds_of_idle_and_slow_clients_starve_nothing() {
    lab(&["consul", "prlimit"], |lab| {
        let consul = Consul::start(lab);
        lab.configure_nomad("");
        let mut command = Command::new("prlimit");
        command.args(["--nofile=128", BINARY, "run", "--config", "rejoin.toml"]);
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        let mut crowd = Vec::new();
        let mut servers = Vec::new();
        for wave in
            ["", "GET /health HTTP/1.1\r\nX-Slow: ", "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"]
        {
            for _ in 0..300 {
                let mut client = TcpStream::connect("127.0.0.1:4649").unwrap();
                let _ = client.write_all(wave.as_bytes());
                crowd.push(client);
            }
            assert_eq!(rejoin.get("/live").code, 200);
            assert!(lab.list(&format!("/proc/{}/fd", rejoin.process.id())).len() < 64);
            servers.push(format!("127.0.0.{}", servers.len() + 2));
            consul.list_server(servers.last().unwrap(), "passing");
            lab.await_drop_in(&servers.iter().map(String::as_str).collect::<Vec<_>>());
        }
        assert!(!lab.read("rejoin.log").contains("Too many open files"));
    });
}
