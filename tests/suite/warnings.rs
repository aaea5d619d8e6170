//! Where warnings show, and how the commands take reasons from a later release.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply, steady};
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{DROP_IN, Rejoin};
use crate::lab::{Lab, lab, until};
use crate::nomad::{AGENTS, Cluster};

/// The name and result of each of doctor's links that has this reason.
fn links_with(report: &Value, reason: &str) -> Vec<Value> {
    let links = report["targets"][0]["links"].as_array().unwrap().iter();
    let links = links.filter(|link| link["reason"] == reason && link["hint"].is_string());
    links.map(|link| json!([link["name"], link["result"]])).collect()
}

fn fleet_warnings(lab: &Lab) -> Value {
    lab.rejoin(&["fleet", "--json"]).json()["warnings"].take()
}

#[test]
fn a_drop_in_that_is_purged_twice_warns_until_the_config_names_another_file() {
    lab(AGENTS, |lab| {
        let cluster = Cluster::joined(lab, "");
        let rejoin = &cluster.rejoin;
        let purge = || {
            lab.remove(DROP_IN);
            until("the drop-in to come back", || lab.exists(DROP_IN));
        };
        let reload = |config: &str, reloads: usize| {
            lab.configure(config);
            rejoin.process.signal(Signal::HUP);
            until("the reload", || {
                lab.read("rejoin.log").matches("reloaded the config").count() == reloads
            });
        };

        purge();
        reload(&format!("[nomad]\nfile = '{DROP_IN}'\nfallback = ['127.0.0.9']"), 1);
        until("our own write", || lab.read(DROP_IN).contains("127.0.0.9"));
        rejoin.await_health(200, "nomad: joined\n");
        assert_eq!(rejoin.warning("file_keeps_vanishing"), None);

        purge();
        let path = lab.path(DROP_IN);
        let line = format!("file_keeps_vanishing: nomad: another program keeps removing {path}");
        rejoin.await_health(200, &format!("nomad: joined\nwarning {line}\n"));
        assert_eq!(rejoin.metric(r#"rejoin_warning{reason="file_keeps_vanishing""#), 1.0);
        lab.rejoin(&["doctor"]).expect_code(0).says(&format!("declare file {{ '{path}': }}"));

        reload("[nomad]\nfile = 'nomad.d/01-rejoin.hcl'", 2);
        until("the warning to clear", || rejoin.warning("file_keeps_vanishing").is_none());
    });
}

#[test]
fn a_missing_restart_program_warns_everywhere_and_clears() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let consul = Consul::with(lab, "check_update_interval = \"0s\"");
        let _server = nomad.server("127.0.0.2");
        let rejoin = Rejoin::nomad(lab, &format!("restart = ['{}']", lab.path("restart")));
        let check = json!({"HTTP": "http://127.0.0.1:4649/health", "Interval": "1s"});
        consul.put("agent/service/register", &json!({"Name": "rejoin", "Check": check}));
        lab.await_drop_in(&["127.0.0.2"]);
        let _client = nomad.client();
        let doctor = || lab.rejoin(&["doctor", "--json"]).expect_code(0).json();
        let since =
            || humantime::parse_rfc3339(rejoin.target()["since"].as_str().unwrap()).unwrap();

        rejoin.await_health(200, "nomad: joined\nwarning cannot_restart: nomad: the restart ");
        let joined_at = since();
        assert_eq!(rejoin.get("/ready").body, "nomad: joined\n");
        assert_eq!(rejoin.target()["warnings"][0]["reason"], "cannot_restart");
        assert_eq!(rejoin.metric(r#"rejoin_warning{reason="cannot_restart",target="nomad"}"#), 1.0);
        for command in [&["status"][..], &["once", "--dry-run"]] {
            lab.rejoin(command).expect_code(0).says("  warning cannot_restart: the restart ");
        }
        assert_eq!(links_with(&doctor(), "cannot_restart"), [json!(["restart", "warning"])]);
        until("the check to pass", || lab.rejoin(&["fleet"]).stdout.contains(" 1 joined"));
        assert_eq!(fleet_warnings(lab), json!([{"reason": "cannot_restart", "count": 1}]));
        lab.rejoin(&["fleet"])
            .expect_code(0)
            .says("warning cannot_restart: 1\n  consul-127-0-0-1 (127.0.0.1) nomad: the restart ");

        lab.sh("ln -s /bin/true restart");
        until("the warning to clear", || rejoin.target()["warnings"] == json!([]));
        assert_eq!(rejoin.get("/health").body, "nomad: joined\n");
        assert!(!rejoin.get("/metrics").body.contains("rejoin_warning"));
        assert!(links_with(&doctor(), "cannot_restart").is_empty());
        until("fleet to follow", || fleet_warnings(lab) == json!([]));
        until("the log", || lab.read("rejoin.log").contains("cannot_restart has cleared"));
        assert_eq!(lab.read("rejoin.log").matches("warning cannot_restart: ").count(), 1);

        assert_eq!(since(), joined_at);
        until("the next second", || joined_at.elapsed().unwrap().as_secs() >= 1);
        lab.rejoin(&["pause"]).expect_code(0);
        rejoin.await_health(429, "nomad: degraded paused");
        assert!(since() > joined_at);
    });
}

#[test]
fn doctor_finds_warnings_with_no_daemon() {
    lab(&["consul"], |lab| {
        let _consul = Consul::start(lab);
        lab.configure_nomad("restart = ['no-such-program']");
        lab.write("nomad.d/join.hcl", "client { server_join { retry_join = [\"127.0.0.99\"] } }");
        let report = lab.rejoin(&["doctor", "--json"]).json();
        assert_eq!(links_with(&report, "cannot_restart"), [json!(["restart", "warning"])]);
        assert_eq!(links_with(&report, "drop_in_not_in_force"), [json!(["drop-in", "warning"])]);
    });
}

#[test]
fn the_commands_show_the_reasons_of_a_later_release() {
    lab(&[], |lab| {
        lab.configure_nomad("");
        let named = |reason| json!([{"reason": reason, "message": "m", "hint": "h"}]);
        let status = json!({"targets": [{
            "name": "nomad", "kind": "nomad", "state": "degraded", "servers": [],
            "problems": named("new_problem"), "warnings": named("new_warning"),
            "skipped_instances": 0, "observe_only": false,
        }]});
        let _daemon = Fake::start("127.0.0.1:4649", move |_, stream| {
            reply(stream, 200, "", status.to_string());
        });
        lab.rejoin(&["status"])
            .expect_code(0)
            .says("  new_problem: m\n")
            .says("  warning new_warning: m\n")
            .says("does not know new_problem, new_warning");
        lab.rejoin(&["wait"]).expect_code(0).says("nomad: degraded new_problem: m");
        let report = lab.rejoin(&["doctor", "--json"]).expect_code(1).json();
        assert_eq!(links_with(&report, "new_problem"), [json!(["cause", "failed"])]);
        assert_eq!(links_with(&report, "new_warning"), [json!(["outlook", "warning"])]);

        let output =
            "a: degraded new_problem: m\nb: joined\nwarning new: a: m\nwarning new: b: m\n";
        let check = json!({"ServiceID": "rejoin", "Status": "warning", "Output": output});
        let hosts = vec![json!({"Node": {"Node": "n"}, "Checks": [check]}); 7];
        let _consul = Fake::start("127.0.0.1:8500", steady(json!(hosts).to_string()));
        lab.rejoin(&["fleet"])
            .expect_code(0)
            .says("degraded new_problem: 7\n")
            .says("warning new: 7\n")
            .says("  and 2 more");
    });
}
