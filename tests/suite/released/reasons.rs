//! The reasons, and the JSON of `fleet`, which has three of its own.

use serde_json::{Value, json};

use super::{expect_fields, item};
use crate::lab::fake::{Fake, reply, steady};
use crate::lab::lab;

const REASONS: &str = "consul_unreachable consul_denied consul_stale consul_bad_reply
    no_such_service no_matching_instance no_healthy_server too_few_servers value_missing
    render_failed check_failed write_failed agent_unreachable agent_denied
    not_a_manager joined_as_manager wrong_region restart_needed servers_unreachable reload_failed
    probe_failed paused token_missing token_malformed token_rejected wrong_cluster node_down
    node_removed swarm_locked never_registered heartbeat_stale";

#[test]
fn status_knows_every_reason_that_a_released_daemon_gives() {
    lab(&[], |lab| {
        lab.configure("");
        let problem = |reason| json!({"reason": reason, "message": "m", "hint": "h"});
        let problems: Value = REASONS.split_whitespace().map(problem).collect();
        let status = json!({"targets": [{
            "name": "nomad", "kind": "nomad", "state": "degraded", "servers": ["127.0.0.2:4647"],
            "problems": problems, "evidence": "e", "heartbeat": null, "datacenter": null,
            "skipped_instances": 0, "observe_only": false,
        }]});
        let _daemon = Fake::start("127.0.0.1:4649", move |_, stream| {
            reply(stream, 200, "", status.to_string());
        });
        let output = lab.rejoin(&["status"]).expect_code(0);
        // `status` prints any reason, and says here which ones it does not know.
        assert_eq!(output.stderr, "");
        let shown = output.stdout;
        let words: Vec<_> = shown.split(|c: char| c != '_' && !c.is_alphabetic()).collect();
        for reason in REASONS.split_whitespace() {
            assert!(words.contains(&reason), "{reason} is not in:\n{shown}");
        }
    });
}

fn host(node: &str, check: &str, status: &str, output: &str) -> Value {
    let service = if check == "serfHealth" { "" } else { "rejoin" };
    let check = json!({"CheckID": check, "ServiceID": service, "Status": status, "Output": output});
    json!({"Node": {"Node": node, "Address": "127.0.0.2"}, "Checks": [check]})
}

#[test]
fn fleet_keeps_its_fields_and_its_own_reasons() {
    lab(&[], |lab| {
        lab.configure("");
        let answer = |line| format!("HTTP GET http://127.0.0.1:4649/health: 000 X Output: {line}");
        let hosts = [
            host("sound", "c", "passing", &answer("t: joined")),
            host("paused", "c", "warning", &answer("t: degraded paused: m")),
            host("sidecar_down", "c", "critical", "connection refused"),
            host("host_down", "serfHealth", "critical", "gone"),
            host("no_report", "c", "critical", ""),
        ];
        let consul = Fake::start("127.0.0.1:8500", steady(json!(hosts[..2]).to_string()));
        lab.rejoin(&["fleet", "--service", "other", "--datacenter", "far"]).expect_code(0);
        consul.play(steady(json!(hosts).to_string()));
        let report = lab.rejoin(&["fleet", "--json"]).expect_code(1).json();
        let asked = |part| consul.requests().iter().any(|one| one.path().contains(part));
        assert_eq!(["/service/other", "dc=far", "/service/rejoin"].map(asked), [true; 3]);

        expect_fields(&report, "total:integer states/joined:integer states/degraded:integer");
        expect_fields(&report, "states/unknown:integer states/not_joined:integer");
        let (groups, hosts) = (&report["groups"], &report["hosts"]);
        expect_fields(item(groups, "reason", "paused"), "state:string count:integer");
        expect_fields(item(hosts, "reason", "paused"), "address:string target:string");
        expect_fields(item(hosts, "node", "sound"), "reason:null message:string");
        for reason in ["sidecar_down", "host_down", "no_report"] {
            let host = item(hosts, "node", reason);
            assert_eq!([&host["state"], &host["reason"]], ["unknown", reason]);
            expect_fields(host, "target:null message:string");
        }
    });
}
