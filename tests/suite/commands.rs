//! The command line, the routes, the logs and the signals.

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::consul::Consul;
use crate::lab::http::request;
use crate::lab::rejoin::{BINARY, DROP_IN, Rejoin};
use crate::lab::{holds_for, lab, until};

#[test]
fn a_bad_config_is_exit_2_with_its_place_and_a_suggestion() {
    lab(&[], |lab| {
        lab.configure_nomad("servce = 'nomad'");
        for command in ["validate", "run", "once", "pause"] {
            lab.rejoin(&[command])
                .expect_code(2)
                .says("rejoin.toml:4: nomad.servce: unknown key; did you mean `service`?");
        }
        lab.rejoin(&["validate", "--config", "absent.toml"])
            .expect_code(2)
            .says("absent.toml: cannot read it");
        lab.rejoin(&["validate", "--config", "/dev/zero"])
            .expect_code(2)
            .says("over the limit of 1024 KiB");
        lab.configure_nomad("address = '192.0.2.1:4646'");
        lab.rejoin(&["run"]).expect_code(2).says("192.0.2.1 is not on any interface of this host");
        lab.sh("ip address add 192.0.2.1/32 dev lo");
        lab.rejoin(&["validate"]).expect_code(0);
        lab.rejoin(&["pause", "nomda"]).expect_code(2).says("the config has nomad");
    });
}

#[test]
fn with_no_file_at_the_default_path_nomad_runs_on_its_defaults() {
    lab(&[], |lab| {
        let shown = lab.sh(&format!(
            "[ ! -d /etc/rejoin ] || mount -t tmpfs none /etc/rejoin; {BINARY} validate"
        ));
        assert!(shown.contains("writes /etc/nomad.d/00-rejoin.hcl"), "{shown}");
    });
}

#[test]
fn a_config_as_windows_saves_it_means_the_same() {
    lab(&[], |lab| {
        let text = "\u{feff}[consul]\r\naddress = \" HTTPS://consul.example:8501/ \"\r\n[nomad]\r\nsplay = \"5 sec\"\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            lab.write("rejoin.toml", bytes);
            lab.rejoin(&["validate"]).expect_code(0).says("consul: https://consul.example:8501\n");
        }
    });
}

#[test]
fn every_command_has_help_with_examples() {
    lab(&[], |lab| {
        let overview = lab.rejoin(&["--help"]).expect_code(0).says("Examples:").stdout;
        let listed = overview
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        let commands: Vec<&str> = listed.filter(|name| *name != "help").collect();
        assert!(commands.contains(&"resume"));
        for command in commands {
            lab.rejoin(&[command, "--help"])
                .expect_code(0)
                .says(&format!("Examples:\n  rejoin {command}"));
        }
    });
}

#[test]
fn status_and_the_routes_agree() {
    lab(&["consul"], |lab| {
        lab.configure_nomad("");
        lab.rejoin(&["status"]).expect_code(1).says("no daemon answers on 127.0.0.1:4649");
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        let rejoin = Rejoin::start(lab);
        lab.await_drop_in(&["127.0.0.2"]);
        rejoin.await_health(
            503,
            "nomad: not_joined agent_unreachable: Nomad at http://127.0.0.1:4646: ",
        );
        assert_eq!(rejoin.get("/health/nomad"), rejoin.get("/health"));
        assert_eq!(
            lab.rejoin(&["status", "--json"]).expect_code(1).json(),
            rejoin.get("/status").json()
        );
        lab.rejoin(&["status"])
            .expect_code(1)
            .says("next: Check that the agent is running")
            .says("servers: 127.0.0.2:4647");
        assert_eq!(
            rejoin.metric(r#"rejoin_problem{reason="agent_unreachable",target="nomad"}"#),
            1.0
        );
        assert_eq!(rejoin.metric(r#"rejoin_state{state="not_joined",target="nomad"}"#), 1.0);
        // The first four bytes of the SHA-256 of "127.0.0.2:4647\n".
        let digest = lab.sh("echo 127.0.0.2:4647 | sha256sum");
        assert_eq!(
            rejoin.metric("rejoin_servers_hash"),
            f64::from(u32::from_str_radix(&digest[..8], 16).unwrap())
        );
        assert_eq!([rejoin.get("/health/other").code, rejoin.get("/").code], [404, 404]);
        assert_eq!(request("POST", "127.0.0.1:4649/health", None, "").code, 405);
    });
}

#[test]
fn a_second_daemon_on_the_same_state_folder_is_refused() {
    lab(&[], |lab| {
        let _first = Rejoin::nomad(lab, "");
        for command in ["run", "once"] {
            lab.rejoin(&[command, "--listen", "127.0.0.1:4650"])
                .expect_code(1)
                .says("another rejoin is already using");
        }
        lab.rejoin(&["run", "--state-dir", "other"])
            .expect_code(1)
            .says("cannot listen on 127.0.0.1:4649");
    });
}

#[test]
fn sighup_reloads_a_valid_config_only_and_sigterm_leaves_the_files() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        let mut rejoin = Rejoin::nomad(lab, "");
        lab.configure_nomad("prot = 1");
        rejoin.process.signal(Signal::HUP);
        until("the refusal", || rejoin.metric("rejoin_config_valid") == 0.0);
        lab.rejoin(&["status"])
            .says("The last config reload was refused")
            .says("did you mean `port`?");
        consul.list_server("127.0.0.3", "passing");
        lab.await_drop_in(&["127.0.0.2", "127.0.0.3"]);

        lab.configure_nomad("port = 1\nremove_after = 0");
        rejoin.process.signal(Signal::HUP);
        until("the new port", || lab.drop_in_servers() == ["127.0.0.2:1", "127.0.0.3:1"]);
        assert_eq!(rejoin.metric("rejoin_config_valid"), 1.0);
        rejoin.process.signal(Signal::TERM);
        assert_eq!(rejoin.process.exit_code(), Some(0));
        assert_eq!(lab.drop_in_servers().len(), 2);
    });
}

#[test]
fn a_reload_does_not_take_a_vanished_file_for_the_default_config() {
    lab(&[], |lab| {
        lab.sh(
            "mount -t tmpfs none /etc; mkdir /etc/rejoin; echo [swarm] > /etc/rejoin/rejoin.toml",
        );
        let mut command = lab.command(&["run", "--state-dir", "state"]);
        let rejoin =
            Rejoin::spawn(lab, "rejoin", command.env_remove("REJOIN_CONFIG"), "127.0.0.1:4649");
        lab.sh("rm /etc/rejoin/rejoin.toml");
        rejoin.process.signal(Signal::HUP);
        until("the refusal", || rejoin.get("/status").body.contains("the file no longer exists"));
        assert_eq!(rejoin.target()["name"], "swarm");
    });
}

#[test]
fn the_file_is_restored_and_the_json_log_is_silent_in_between() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        lab.write(DROP_IN, "# the operator's own file\n");
        lab.configure_nomad("[consul]\nwait = '1s'");
        let rejoin = Rejoin::spawn(
            lab,
            "rejoin",
            &mut lab.command(&["run", "--log-format=json"]),
            "127.0.0.1:4649",
        );
        until("the first write", || lab.read(DROP_IN).contains("127.0.0.2"));
        assert_eq!(lab.sh("cat state/nomad.*.original"), "# the operator's own file\n");
        let good = lab.read(DROP_IN);
        for damage in ["echo 'client {' >", "sed -i s/127.0.0.2/127.0.0.9/", "truncate -s 0", "rm"]
        {
            lab.sh(&format!("{damage} {DROP_IN}"));
            until("the file to be restored", || lab.read(DROP_IN) == good);
        }
        until("the last write's line", || {
            lab.read("rejoin.log").matches("wrote the file").count() >= 5
        });

        let inode = || lab.sh(&format!("stat -c %i.%Y {DROP_IN}"));
        let (log, before) = (lab.read("rejoin.log"), inode());
        let requests = rejoin.metric("rejoin_consul_requests_total");
        holds_for(5, "nothing is logged or written", || {
            lab.read("rejoin.log") == log && inode() == before
        });
        assert!(rejoin.metric("rejoin_consul_requests_total") > requests);
        let lines: Vec<Value> =
            log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            lines
                .iter()
                .any(|line| line["reason"] == "agent_unreachable" && line["hint"].is_string())
        );
    });
}
