//! What rejoin must leave alone.

use serde_json::json;

use super::{AGENTS, Cluster};
use crate::lab::consul::{Consul, nomad_service};
use crate::lab::http::get;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{DROP_IN, IP_FILE, Rejoin};
use crate::lab::{holds_for, lab, until};

#[test]
fn a_healthy_client_gets_no_push_however_the_catalog_changes() {
    lab(AGENTS, |lab| {
        let Cluster { nomad, consul, rejoin, server: _server, client: _client } =
            Cluster::joined(lab, "remove_after = '0s'");
        let pushes = nomad.pushes();
        // A server of another cluster, which answers every probe.
        let _stranger = nomad
            .with("consul { auto_advertise = false }")
            .launch_server("other", "127.0.0.3", 1, &[])
            .led();
        consul.list_server("127.0.0.3", "passing");
        consul.list_server("127.0.0.4", "passing");
        // The drop-in has that server only until a probe has shown its cluster.
        let await_list = |hosts: &[&str]| {
            let wanted: Vec<_> = hosts.iter().map(|host| format!("{host}:4647")).collect();
            rejoin.await_status(90, "the list", |target| {
                target["servers"] == serde_json::json!(wanted)
            });
        };
        await_list(&["127.0.0.2", "127.0.0.3", "127.0.0.4"]);
        // The client's own server leaves the list, but goes on answering.
        consul.call("PUT", "agent/maintenance?enable=true", "").ok();
        await_list(&["127.0.0.3", "127.0.0.4"]);
        holds_for(10, "the client is left alone", || rejoin.get("/health").code == 200);
        consul.deregister("127.0.0.3");
        consul.deregister("127.0.0.4");
        rejoin.await_health(429, "nomad: degraded no_healthy_server");
        consul.call("PUT", "agent/maintenance?enable=false", "").ok();
        lab.await_drop_in(&["127.0.0.2"]);
        assert_eq!(nomad.pushes(), pushes);
    });
}

#[test]
fn hostile_addresses_reach_neither_the_files_nor_the_api() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let consul = Consul::start(lab);
        let hostile = [
            "exec=/usr/bin/touch pwned",
            "exec=pwned",
            "provider=pwned",
            "pwned\", \"x",
            "pwned 127.0.0.2",
            "pwned\n127.0.0.2",
            "pwned&address=x",
            "${pwned}",
            "\u{1b}[2Jpwned",
        ];
        for (number, address) in hostile.iter().enumerate() {
            consul.register(&format!("n{number}"), nomad_service(address), "passing");
        }
        // Started first, the client has no exec= entry, so only a push can join it.
        let _client = nomad.client();
        let rejoin = Rejoin::nomad(lab, "");
        rejoin.await_problem("no_matching_instance", "has a usable service address");
        let _server = nomad.server("127.0.0.2");
        rejoin.await_health(200, "nomad: joined");
        lab.await_drop_in(&["127.0.0.2"]);
        assert!(nomad.pushes() > 0);
        assert_eq!(rejoin.metric("rejoin_skipped_instances"), hostile.len() as f64);
        for file in [DROP_IN, IP_FILE, "state/nomad.servers.json", "client.log", "rejoin.log"] {
            assert!(!lab.read(file).contains("pwned"), "{file}");
        }
    });
}

#[test]
fn a_paused_or_observed_client_is_reported_and_not_touched() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let _consul = Consul::start(lab);
        let (_server, _client) = (nomad.server("127.0.0.2"), nomad.client());
        let untouched = || !lab.exists(DROP_IN) && nomad.pushes() == 0;

        let rejoin = Rejoin::nomad(lab, "observe_only = true");
        rejoin.await_health(503, "nomad: not_joined never_registered");
        holds_for(3, "nothing is touched", untouched);
        assert_eq!(lab.list("state"), ["lock", "nomad.history.json"]);
        drop(rejoin);

        lab.configure_nomad("");
        lab.rejoin(&["pause"]).expect_code(0);
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(503, "nomad: not_joined paused");
        holds_for(3, "nothing is touched", untouched);
        lab.rejoin(&["resume", "nomad"]).expect_code(0);
        rejoin.await_health(200, "nomad: joined");
        lab.rejoin(&["pause", "nomad"]).expect_code(0);
        rejoin.await_health(429, "nomad: degraded paused");
    });
}

#[test]
fn once_joins_a_client_and_its_dry_run_does_not() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let _consul = Consul::start(lab);
        let (server, _client) = (nomad.server("127.0.0.2"), nomad.client());
        lab.configure_nomad(
            "fallback = ['provider=aws secret_access_key=hunter2', 'exec=find --key hunter2']",
        );
        until("the server to pass", || {
            lab.rejoin(&["once", "--dry-run"]).stdout.contains("+      \"127.0.0.2:4647\",")
        });
        let dry_run = lab.rejoin(&["once", "--dry-run"]).expect_code(1).says("never_registered");
        assert!(!dry_run.stdout.contains("hunter2"));
        assert!(!lab.exists(DROP_IN) && !lab.exists("state") && nomad.pushes() == 0);

        lab.configure_nomad("");
        lab.rejoin(&["once"]).expect_code(0).says("nomad: joined");
        server.await_client();
        lab.rejoin(&["once", "--dry-run"]).expect_code(0).says("No file would change.");
    });
}

#[test]
fn the_operators_own_retry_settings_stay_in_force() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        let _rejoin = Rejoin::nomad(lab, "");
        let own = "client { server_join { retry_join = [\"127.0.0.99\"], retry_max = 3 } }";
        // Whether their file loads after ours or before it.
        for (name, sign) in
            [("nomad.d/join.hcl", "127.0.0.2"), ("nomad.d/00-join.hcl", "another file")]
        {
            lab.write(name, own);
            until("the drop-in to give way", || {
                lab.read(DROP_IN).contains(sign) && !lab.read(DROP_IN).contains("retry_interval")
            });
            let _client = nomad.client();
            let merged =
                &get("127.0.0.1:4646/v1/agent/self").json()["config"]["Client"]["ServerJoin"];
            assert_eq!(merged["RetryJoin"], json!(["127.0.0.99"]));
            assert_eq!(
                (&merged["RetryMaxAttempts"], &merged["RetryInterval"]),
                (&json!(3), &json!(30_000_000_000_u64))
            );
            lab.remove(name);
        }
    });
}

#[test]
fn nomad_loads_a_json_drop_in_with_ipv6_and_a_fallback() {
    lab(AGENTS, |lab| {
        let consul = Consul::start(lab);
        consul.register("six", nomad_service("::1"), "passing");
        lab.write("nomad.d/README", "");
        lab.configure("[nomad]\nfile = 'nomad.d/00-rejoin.json'\nfallback = '127.0.0.99'");
        lab.rejoin(&["once"]).expect_code(1);
        let _client = Nomad::new(lab).client();
        let merged = &get("127.0.0.1:4646/v1/agent/self").json()["config"]["Client"]["ServerJoin"];
        let exec = format!("exec=/bin/cat {}", lab.path(IP_FILE));
        assert_eq!(merged["RetryJoin"], json!(["[::1]:4647", exec, "127.0.0.99"]));
        assert_eq!(merged["RetryInterval"], 1_000_000_000);
    });
}
