//! `rejoin fleet` finds the hosts that do not report, with real agents.

use serde_json::{Value, json};

use crate::lab::consul::Consul;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, lab, run, until, until_some};
use crate::nomad::{AGENTS, Cluster};

/// The names and messages of the missing hosts.
fn missing(lab: &Lab) -> String {
    let fleet = serde_json::from_str::<Value>(&lab.rejoin(&["fleet", "--json"]).stdout);
    let hosts = fleet.ok().and_then(|it| it["hosts"].as_array().cloned()).unwrap_or_default();
    let missing = hosts.iter().filter(|host| host["reason"] == "host_missing");
    missing.map(|it| format!("{}: {};", it["node"], it["message"]).replace('"', "")).collect()
}

#[test]
fn a_member_without_rejoin_or_one_that_left_is_missing_until_it_is_retired() {
    lab(&["consul"], |lab| {
        let server = Consul::launch(lab, "127.0.0.9", &["-dev"], "").ready();
        let client = |ip| Consul::launch(lab, ip, &["-data-dir", ip, "-retry-join=127.0.0.9"], "");
        let (_own, other) = (client("127.0.0.1"), client("127.0.0.2"));
        lab.configure("[consul_agent]\nfile = 'c.hcl'");
        let _rejoin = Rejoin::start(lab);
        let shows = |words: &str| until(words, || missing(lab) == words);
        shows("consul-127-0-0-2: this Consul member has no rejoin;");
        other.call("PUT", "agent/leave", "").ok();
        shows("consul-127-0-0-2: this Consul member has left or failed;");
        lab.rejoin(&["fleet"]).expect_code(1).says("unknown host_missing: 1");
        server.call("PUT", "agent/force-leave/consul-127-0-0-2?prune", "").ok();
        until("fleet to pass", || lab.rejoin(&["fleet"]).code == Some(0));
    });
}

#[test]
fn a_nomad_node_that_is_down_is_missing_and_a_drained_one_is_planned_work() {
    lab(AGENTS, |lab| {
        let mut cluster = Cluster::joined(lab, "");
        let server = &cluster.server;
        let node = |name: &str| {
            let nodes = server.call("GET", "nodes", "").json();
            let node = nodes
                .as_array()?
                .iter()
                .find(|it| it["Name"] == name && it["Status"] != "initializing")?;
            Some(node["ID"].as_str()?.to_owned())
        };
        let drain = |id: &str| {
            let body = json!({"DrainSpec": {"Deadline": -1}, "Meta": {"message": "new disk"}});
            server.call("POST", &format!("node/{id}/drain"), &body.to_string()).ok();
        };
        let nomad = Nomad::new(lab).with(r#"client { servers = ["127.0.0.2"] }"#);
        let other = nomad.launch_client("other", "127.0.0.7", "other.d");
        let id = until_some("the second node", || node("other"));
        drop(other);
        drain(&node("client").unwrap());
        until("the node to be missed", || missing(lab) == "other: this Nomad node is down;");

        let blind = run(lab.command(&["fleet"]).env("NOMAD_ADDR", "http://127.0.0.1:1"));
        blind.says("cannot look for missing Nomad nodes: Nomad at http://127.0.0.1:1");
        drain(&id);
        until("the drain to be seen", || cluster.rejoin.metric("rejoin_maintenance") == 1.);
        cluster.client.kill();
        until("the drain to be saved", || {
            lab.read("state/nomad.cluster.json").contains("new disk")
        });
        cluster.rejoin.process.kill();
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(503, "nomad: not_joined ");
        assert_eq!(rejoin.metric("rejoin_maintenance"), 1.);
        until("the stopped client to be excused", || {
            let fleet = run(lab.command(&["fleet"]).env("NOMAD_ADDR", "http://127.0.0.2:4646"));
            fleet.code == Some(0) && fleet.stdout.contains("not_joined, drained: new disk")
        });
    });
}

#[test]
fn a_catalog_without_a_leader_is_called_frozen() {
    lab(&["consul"], |lab| {
        let hcl = r#"server = true, bootstrap_expect = 2, retry_join = ["127.0.0.1"], retry_interval = "1s""#;
        let [_first, second] =
            ["127.0.0.1", "127.0.0.2"].map(|ip| Consul::launch(lab, ip, &["-data-dir", ip], hcl));
        lab.configure("[template.t]\nfile = 'out'\ncontents = 'x'");
        let _rejoin = Rejoin::start(lab);
        until("fleet to pass", || lab.rejoin(&["fleet"]).code == Some(0));
        drop(second);
        until("the catalog to freeze", || lab.rejoin(&["fleet"]).stdout.contains("is frozen"));
        let fleet = lab.rejoin(&["fleet", "--json"]).expect_code(1).json();
        assert!(fleet["frozen"].as_str().unwrap().contains("no leader"), "{fleet}");
    });
}
