//! `rejoin history`, and what an observing rejoin says that it would have done.

use serde_json::Value;

use crate::lab::consul::Consul;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, REPOSITORY, lab, until, until_some};
use crate::nomad::{AGENTS, Cluster};

fn incidents(lab: &Lab, flags: &[&str]) -> Vec<Value> {
    let listing = lab.rejoin(&[&["history", "--json"], flags].concat()).expect_code(0).json();
    listing["incidents"].as_array().unwrap().clone()
}

#[test]
fn an_outage_keeps_its_causes_and_its_repair_across_a_restart_of_rejoin() {
    lab(AGENTS, |lab| {
        let Cluster { consul, rejoin, server, client: _client, .. } = Cluster::joined(lab, "");
        drop(server);
        rejoin.await_health(503, "nomad: not_joined ");
        let open = until_some("an open incident", || {
            incidents(lab, &[]).pop().filter(|it| it["ended"].is_null())
        });
        drop(rejoin);

        let rejoin = Rejoin::start(lab);
        let _server = Nomad::new(lab).server("127.0.0.3");
        consul.list_server("127.0.0.3", "passing");
        let incident = until_some("its end", || {
            incidents(lab, &["nomad"]).pop().filter(|it| it["ended"].is_string())
        });
        assert_eq!(
            (&incident["began"], &incident["reasons"][0]),
            (&open["began"], &open["reasons"][0])
        );
        let push = incident["actions"].as_array().unwrap().last().unwrap();
        assert_eq!([&push["action"], &push["subject"]], ["push", "127.0.0.3:4647"]);
        assert_eq!(
            (&push["withheld"], rejoin.metric("rejoin_incidents_total")),
            (&false.into(), 1.)
        );
        assert!(lab.read("rejoin.log").contains("nomad: incident over: not joined for "));
        drop(rejoin);
        lab.rejoin(&["history"]).says("rejoin pushed the servers 127.0.0.3:4647");
    });
}

#[test]
fn an_observer_records_the_push_that_it_withholds_once_and_warns_of_nothing() {
    lab(AGENTS, |lab| {
        let (consul, nomad) = (Consul::start(lab), Nomad::new(lab));
        let server = nomad.server("127.0.0.2");
        let _client = nomad.with(r#"client { servers = ["127.0.0.2"] }"#).client();
        let rejoin = Rejoin::nomad(lab, "observe_only = true\nclose_dead_connections = false");
        rejoin.await_health(200, "nomad: joined");
        assert_eq!(rejoin.target()["warnings"], serde_json::json!([]));

        drop(server);
        let _server = nomad.server("127.0.0.3");
        consul.list_server("127.0.0.3", "passing");
        let words = "would have pushed the servers 127.0.0.3:4647";
        until("the history to say so", || lab.rejoin(&["history"]).stdout.contains(words));
        rejoin.await_problem("heartbeat_stale", "");
        assert_eq!(lab.read("rejoin.log").matches(words).count(), 1);
        assert_eq!(rejoin.metric(r#"rejoin_actions_withheld_total{action="push""#), 1.);
        assert_eq!(nomad.pushes(), 0);
    });
}

#[test]
fn a_history_and_a_pause_in_format_1_open_whole() {
    lab(&[], |lab| {
        lab.sh(&format!("cp -r {REPOSITORY}/tests/fixtures/state-v1-history state"));
        lab.configure_nomad("");
        let mut stored: Value =
            serde_json::from_str(&lab.read("state/nomad.history.json")).unwrap();
        stored["incidents"][0]["target"] = "nomad".into();
        assert_eq!(Value::from(incidents(lab, &[])), stored["incidents"]);
        assert!(incidents(lab, &["--since", "1h"]).is_empty());
        assert_eq!(
            lab.rejoin(&["history"]).stdout,
            "2020-03-04T05:06:07Z nomad: not joined for 1m 3s, because of no_leader
      +0.0s  no_leader: no leader at 10.0.0.1:4647
     +62.5s  rejoin pushed the servers 10.0.0.2:4647\n"
        );
        let rejoin = Rejoin::start(lab);
        rejoin.await_problem("paused", "");
        lab.rejoin(&["status"]).says("planned work: paused until 2999-01-01T00:00:00Z: new kernel");

        lab.write("state/nomad.history.json", r#"{"version": 2}"#);
        lab.rejoin(&["history"]).expect_code(1).says("it is from a newer rejoin");
    });
}

#[test]
fn a_reload_that_fails_is_told_as_failed() {
    lab(&[], |lab| {
        lab.configure("[template.t]\nfile = 'out'\ncontents = 'x'\nreload = ['false']");
        let _rejoin = Rejoin::start(lab);
        until("the history", || {
            lab.rejoin(&["history"]).stdout.contains("rejoin failed to reload")
        });
        for span in ["18446744073709551615s1000ms", "30M"] {
            lab.rejoin(&["history", "--since", span]).expect_code(2);
        }
        assert_eq!(incidents(lab, &["--since", "30d"]).len(), 1);
    });
}
