//! What promtool says of the metrics, the config and the rules.

use std::process::Command;

use serde_json::json;

use super::{RULES, every_metric};
use crate::lab::{Output, REPOSITORY, lab, run};

fn promtool(arguments: &[&str]) -> Output {
    let folder = format!("{REPOSITORY}/deploy/prometheus");
    run(Command::new("promtool").args(arguments).current_dir(folder)).expect_code(0)
}

#[test]
#[ignore = "needs promtool; run make test-system"]
fn promtool_passes_the_live_metrics() {
    lab(&["consul", "nomad", "promtool"], |lab| {
        lab.write("metrics", every_metric(lab));
        assert_eq!(lab.sh("promtool check metrics <metrics 2>&1"), "");
    });
}

#[test]
#[ignore = "needs promtool; run make test-system"]
fn promtool_passes_the_config_the_rules_and_their_unit_tests() {
    lab(&["promtool"], |_| {
        promtool(&["check", "config", "--lint-fatal", "prometheus-debian.yml"])
            .says("1 rule files");
        promtool(&["check", "rules", "--lint-fatal", "rejoin.rules.yml"]).says("SUCCESS");
        promtool(&["test", "rules", "rejoin.rules.test.yml"]).says("SUCCESS");
    });
}

/// These fleets have too many series to write out in the shipped unit tests.
#[test]
#[ignore = "needs promtool; run make test-system"]
fn a_quarter_of_a_fleet_or_fifty_hosts_are_one_alert() {
    let case = |hosts: usize, out: usize, alert: &str, count: usize| {
        let series = (0..hosts).flat_map(|host| {
            let labels = format!(r#"datacenter="dc1", target="nomad", node="{host}""#);
            let state = format!(r#"rejoin_state{{{labels}, state="not_joined"}}"#);
            [(state, host < out), (format!("rejoin_joined{{{labels}}}"), host >= out)].map(
                |(series, is)| json!({"series": series, "values": format!("{}x6", u8::from(is))}),
            )
        });
        json!({"interval": "1m", "input_series": series.collect::<Vec<_>>(), "promql_expr_test": [{
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": "6m",
            "exp_samples": [{"labels": format!("{{alertname={alert:?}}}"), "value": count}],
        }]})
    };
    lab(&["promtool"], |lab| {
        let cases = [
            case(40, 9, "RejoinHostNotJoined", 9),
            case(40, 10, "RejoinFleetNotJoined", 1),
            case(1000, 49, "RejoinHostNotJoined", 49),
            case(1000, 50, "RejoinFleetNotJoined", 1),
            case(1000, 1000, "RejoinFleetNotJoined", 1),
        ];
        let tests = json!({"rule_files": [format!("{REPOSITORY}/{RULES}")], "tests": cases});
        promtool(&["test", "rules", &lab.write("large.yml", tests.to_string())]).says("SUCCESS");
    });
}
