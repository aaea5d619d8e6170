//! `rejoin wait` and `rejoin fleet`.

use serde_json::{Value, json};

use crate::lab::consul::Consul;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{lab, until};
use crate::nomad::AGENTS;

#[test]
fn wait_narrates_a_boot_and_times_out_with_the_reason() {
    lab(AGENTS, |lab| {
        lab.configure_nomad("");
        let mut wait = lab.spawn("wait", &mut lab.command(&["wait"]));
        let shows = |words: &str| until(words, || lab.read("wait.log").contains(words));
        shows("waiting: no daemon answers");
        let _rejoin = Rejoin::start(lab);
        shows("waiting: nomad: not_joined consul_unreachable");
        let _consul = Consul::start(lab);
        shows("waiting: nomad: not_joined no_such_service");
        lab.rejoin(&["wait", "--timeout", "2s"])
            .expect_code(1)
            .says("not ready after 2s: nomad: not_joined no_such_service");
        let nomad = Nomad::new(lab);
        let _agents = (nomad.server("127.0.0.2"), nomad.client());
        assert_eq!(wait.exit_code(), Some(0));
        let log = lab.read("wait.log");
        let lines: Vec<&str> = log.lines().collect();
        assert!(lines.windows(2).all(|pair| pair[0] != pair[1]), "{log}");
        assert!(!lines.last().unwrap().starts_with("waiting"));
    });
}

#[test]
fn fleet_reads_a_real_check_and_sees_its_sidecar_die() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, "check_update_interval = \"0s\"");
        let rejoin = Rejoin::nomad(lab, "[consul]\nregister = false");
        lab.rejoin(&["fleet"]).expect_code(1).says("\"rejoin\" is not registered");
        let check = json!({"HTTP": "http://127.0.0.1:4649/health", "Interval": "1s"});
        consul.put("agent/service/register", &json!({"Name": "rejoin", "Check": check}));
        let shows = |words: &str| until(words, || lab.rejoin(&["fleet"]).stdout.contains(words));
        shows(
            "not_joined no_such_service: 1\n  consul-127-0-0-1 (127.0.0.1) nomad: \"nomad\" is not registered",
        );
        drop(rejoin);
        shows("unknown sidecar_down: 1\n  consul-127-0-0-1");
    });
}

/// The operations that register one host, as its Consul agent would have.
fn host(number: usize) -> [Value; 3] {
    let node = format!("host-{number:05}");
    let (status, body) = match number % 1000 {
        1 => ("critical", "swarm: joined\nnomad: not_joined heartbeat_stale: overdue \u{1b}[2J\n"),
        2..=4 => ("warning", "nomad: degraded consul_stale: old\n"),
        _ => ("passing", "nomad: joined\n"),
    };
    let output = format!("HTTP GET http://127.0.0.1:4649/health: 000 Status Output: {body}");
    let check = json!({"Node": node, "CheckID": "c", "Name": "c", "ServiceID": "rejoin", "Status": status, "Output": output});
    [
        json!({"Node": {"Verb": "set", "Node": {"Node": node, "Address": "127.9.9.9"}}}),
        json!({"Service": {"Verb": "set", "Node": node, "Service": {"ID": "rejoin", "Service": "rejoin"}}}),
        json!({"Check": {"Verb": "set", "Check": check}}),
    ]
}

#[test]
fn fleet_groups_ten_thousand_hosts() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        for batch in 0..500 {
            consul.put("txn", &(batch * 20..batch * 20 + 20).flat_map(host).collect());
        }
        let serf = json!({"Node": "host-00000", "CheckID": "serfHealth", "Name": "s", "Status": "critical"});
        lab.configure("");
        // The leader soon removes a node that has this check and is not a member.
        let mut report = Value::Null;
        until("a dead host to show", || {
            host(0).iter().for_each(|operation| drop(consul.put("txn", &json!([operation]))));
            consul.put("txn", &json!([{"Check": {"Verb": "set", "Check": serf}}]));
            report = lab.rejoin(&["fleet", "--json"]).expect_code(1).json();
            report["total"] == 10_000
        });
        assert_eq!(
            report["states"],
            json!({"joined": 9959, "degraded": 30, "unknown": 1, "not_joined": 10})
        );
        let reasons: Vec<_> =
            report["groups"].as_array().unwrap().iter().map(|group| &group["reason"]).collect();
        assert_eq!(reasons, ["heartbeat_stale", "host_down", "consul_stale"]);
        let text = lab
            .rejoin(&["fleet"])
            .says("not_joined heartbeat_stale: 10\n")
            .says("  host-09001 (127.9.9.9) nomad: overdue");
        assert!(!text.stdout.contains('\x1b'));
    });
}
