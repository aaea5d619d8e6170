//! `rejoin doctor` on set-ups that are really broken: each must name its own cause first.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::lab::consul::{ACLS, Consul};
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{BINARY, DROP_IN, Rejoin, reasons};
use crate::lab::{Lab, lab, until};
use crate::nomad::{AGENTS, Cluster};

/// Asserts which link fails first, and that its reason leads the problems.
#[track_caller]
fn fails_at(lab: &Lab, link: &str, reason: &str) {
    let report = lab.rejoin(&["doctor", "--json"]).expect_code(1).json();
    let target = &report["targets"][0];
    let first =
        target["links"].as_array().unwrap().iter().find(|link| link["result"] == "failed").unwrap();
    assert_eq!((first["name"].as_str(), reasons(target)[0]), (Some(link), reason), "{report:#}");
    assert!(first["reason"] == reason && first["hint"].is_string());
}

/// Asserts that the first link that is not ok is this warning.
#[track_caller]
fn warns_at(lab: &Lab, link: &str, words: &str) {
    let report = lab.rejoin(&["doctor", "--json"]).json();
    let first = report["targets"][0]["links"]
        .as_array()
        .unwrap()
        .iter()
        .find(|link| link["result"] != "ok")
        .unwrap();
    assert!(first["name"] == link && first["result"] == "warning", "{report:#}");
    assert!(first["evidence"].as_str().unwrap().contains(words), "{report:#}");
}

#[test]
fn a_sound_host_passes_every_link_and_each_wrong_setting_is_named() {
    lab(AGENTS, |lab| {
        let Cluster { consul, rejoin, server: _server, client: _client, .. } =
            Cluster::joined(lab, "");
        until("the registration", || consul.call("GET", "agent/service/rejoin", "").code == 200);
        let sound = lab.rejoin(&["doctor"]).expect_code(0).says("nomad: joined").stdout;
        assert_eq!(sound.lines().filter(|line| line.starts_with("ok ")).count(), 20, "{sound}");
        drop(rejoin);
        let snapshot = || lab.sh("stat -c '%n %i %y' nomad.d nomad.d/* state state/*");
        let before = snapshot();
        warns_at(lab, "daemon", "no daemon answers");

        let mistakes = [
            ("[consul]\naddress = '127.0.0.1:8599'", "consul", "consul_unreachable"),
            ("[consul]\naddress = '127.0.0.2:4646'", "consul", "consul_bad_reply"),
            ("[consul]\ntoken_file = 'absent'", "consul token", "consul_denied"),
            ("service = 'nomda'", "service", "no_such_service"),
            ("tags = ['rcp']", "tags", "no_matching_instance"),
            ("min_servers = 3", "health", "too_few_servers"),
            ("port = 4699", "ports", "servers_unreachable"),
            ("address = '127.0.0.1:4699'", "agent", "agent_unreachable"),
        ];
        for (setting, link, reason) in mistakes {
            lab.configure_nomad(setting);
            fails_at(lab, link, reason);
        }
        assert_eq!(snapshot(), before);

        lab.configure("[nomad]\nfile = 'absent/00-rejoin.hcl'");
        fails_at(lab, "file", "write_failed");
        lab.configure_nomad("tgas = []");
        lab.rejoin(&["doctor"]).expect_code(2).says("failed   config").says("did you mean `tags`?");
        lab.configure_nomad("");
        for (fault, cure) in [
            ("--bind nomad.d/00* nomad.d/00*", DROP_IN),
            ("--bind -o ro nomad.d nomad.d", "nomad.d"),
        ] {
            lab.sh(&format!("mount {fault}"));
            fails_at(lab, "file", "write_failed");
            lab.sh(&format!("umount {cure}"));
        }
        consul.call("PUT", "agent/maintenance?enable=true", "").ok();
        fails_at(lab, "health", "no_healthy_server");
    });
}

#[test]
fn each_fault_in_the_clients_own_config_is_named() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let consul = Consul::start(lab);
        let _server = nomad.server("127.0.0.2");
        until("the server to pass", || {
            consul.call("GET", "health/service/nomad?passing&tag=rpc", "").body.contains("4647")
        });
        let client = nomad.client();
        lab.configure_nomad("");
        fails_at(lab, "heartbeat", "never_registered");
        let rejoin = Rejoin::start(lab);
        lab.await_drop_in(&["127.0.0.2"]);
        lab.rejoin(&["doctor"]).says("the client loads it at its next start");
        drop(client);

        let client = nomad.with("client { servers = [\"127.0.0.2\", \"127.0.0.98\"] }").client();
        // `doctor` also shows the daemon's warnings, which may still be about the last client.
        until("the daemon to read the new client", || {
            let target = rejoin.target();
            target["state"] == "joined" && target["warnings"][0].is_null()
        });
        warns_at(lab, "client.servers", "dead addresses: 127.0.0.98");
        lab.write("nomad.d/join.hcl", "client { server_join { retry_join = [\"127.0.0.99\"] } }");
        until("the drop-in to give way", || !lab.read(DROP_IN).contains("retry_interval"));
        warns_at(lab, "drop-in", "join.hcl overrides rejoin's drop-in");
        drop(client);

        lab.remove("nomad.d/join.hcl");
        let _client = nomad.with("region = \"west\"").client();
        fails_at(lab, "region", "wrong_region");
    });
}

#[test]
fn refused_tokens_are_named() {
    lab(AGENTS, |lab| {
        let (cluster, _) = Cluster::locked(lab, "");
        let _client = cluster.nomad.client();
        cluster.rejoin.await_health(200, "nomad: joined");
        lab.configure_nomad("");
        fails_at(lab, "agent token", "agent_denied");

        let _locked = Consul::launch(lab, "127.0.0.10", &["-dev"], ACLS).ready();
        lab.write("wrong", "wrong");
        lab.configure_nomad(
            "token_file = 'nomad.token'\n[consul]\naddress = '127.0.0.10'\ntoken_file = 'wrong'",
        );
        fails_at(lab, "consul token", "consul_denied");
    });
}

#[test]
fn doctor_keeps_its_deadline_when_everything_is_silent() {
    lab(&["consul", "nomad", "nft"], |lab| {
        let cluster = Cluster::joined(lab, "");
        cluster.client.signal(Signal::STOP);
        cluster.consul.process.signal(Signal::STOP);
        cluster.rejoin.process.signal(Signal::STOP);
        lab.black_hole("127.0.0.2");
        let started = Instant::now();
        let report = lab.rejoin(&["doctor", "--json"]).expect_code(1).json();
        // The time here is spent in time-outs, so it does not depend on the machine's speed.
        assert!(started.elapsed() < Duration::from_secs(10));
        assert_eq!(
            reasons(&report["targets"][0]),
            ["agent_unreachable", "servers_unreachable", "consul_unreachable"]
        );
    });
}

#[test]
fn colour_goes_only_to_a_willing_terminal_and_a_closed_pipe_is_no_error() {
    lab(&["script"], |lab| {
        lab.configure_nomad("");
        let doctor = format!("{BINARY} doctor --config rejoin.toml");
        let on_terminal = |variables: &str| {
            lab.sh(&format!("TERM=xterm {variables} script -qc '{doctor}' /dev/null"))
        };
        let widest = |text: &str| text.lines().map(|line| line.chars().count()).max().unwrap();
        assert!(
            widest(&on_terminal("NO_COLOR=1")) <= 100
                && widest(&lab.rejoin(&["doctor"]).stdout) > 100
        );
        assert!(on_terminal("").contains("\x1b[31mfailed"));
        for plain in [on_terminal("NO_COLOR=1"), lab.rejoin(&["doctor"]).stdout] {
            assert!(plain.contains("failed") && !plain.contains('\x1b'));
        }
        for arguments in [&["doctor"][..], &["doctor", "--json"], &["once", "--dry-run"]] {
            let (_, closed) = std::io::pipe().unwrap();
            assert_eq!(
                crate::lab::run(lab.command(arguments).stdout(closed)).expect_code(1).stderr,
                ""
            );
        }
    });
}
