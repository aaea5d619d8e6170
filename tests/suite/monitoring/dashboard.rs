//! Checks the dashboard against Grafana's types, and asks Prometheus what Grafana would ask it.

use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;

use super::prometheus::Prometheus;
use super::{CERTIFICATE_METRIC, replaced};
use crate::lab::{REPOSITORY, lab, run, shipped};

const PYTHON_WITH_SDK: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../tools/grafana/bin/python");

/// Each variable, with its `$`, and its value.
type Variables = Vec<(String, String)>;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn filled(query: &Value, variables: &Variables) -> String {
    let query = query.as_str().unwrap().to_owned();
    variables.iter().fold(query, |query, (name, value)| query.replace(name, value))
}

/// Gives each variable the first value that its query finds.
fn choose_variables(dashboard: &Value, prometheus: &Prometheus) -> Variables {
    let mut chosen = vec![("$__rate_interval".to_owned(), "1m".to_owned())];
    for variable in items(&dashboard["templating"]["list"]).filter(|one| one["type"] == "query") {
        let query = filled(&variable["query"], &chosen);
        let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let values = prometheus.ask(&format!("label/{label}/values"), &[("match[]", selector)]);
        let value = values[0].as_str().unwrap_or_else(|| panic!("no value from {query}"));
        chosen.push((format!("${}", variable["name"].as_str().unwrap()), value.to_owned()));
    }
    chosen
}

/// Prometheus must have seen a host join, and that host must be out now, with a warning.
pub fn expect_data_from_every_query(prometheus: &Prometheus) {
    let dashboard: Value = serde_json::from_str(&shipped("dashboards/rejoin.json")).unwrap();
    let variables = choose_variables(&dashboard, prometheus);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (start, end) = ((now - 120).to_string(), now.to_string());
    let mut asked = 0;
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        let query = filled(&target["expr"], &variables);
        let answer = if target["instant"] == true {
            prometheus.ask("query", &[("query", &query)])
        } else {
            let range = [("query", &*query), ("start", &start), ("end", &end), ("step", "1")];
            prometheus.ask("query_range", &range)
        };
        let mut samples = items(&answer["result"])
            .flat_map(|series| items(&series["values"]).chain(series.get("value")));
        // This cluster has no TLS, so Prometheus need only accept a query about certificates.
        let needs_tls = query.contains(CERTIFICATE_METRIC);
        assert!(needs_tls || samples.any(|sample| sample[1] != "NaN"), "no data from {query}");
        asked += 1;
    }
    assert_eq!(asked, dashboard.to_string().matches(r#""expr":"#).count(), "a query was missed");
}

#[test]
#[ignore = "needs Grafana's SDK: make test-system"]
fn the_dashboard_fits_grafanas_types_and_a_broken_one_does_not() {
    lab(&[PYTHON_WITH_SDK], |lab| {
        let check = |dashboard: &str| {
            let checker = format!("{REPOSITORY}/tests/suite/monitoring/check_dashboard.py");
            run(Command::new(PYTHON_WITH_SDK)
                .arg(checker)
                .arg(lab.write("checked.json", dashboard)))
        };
        let dashboard = shipped("dashboards/rejoin.json");
        check(&dashboard).expect_code(0);
        for (good, bad, complaint) in [
            (r#""type": "stat""#, r#""type": "stats""#, "type: unknown panel type"),
            (r#""legendFormat""#, r#""legendFromat""#, "legendFromat: unknown key"),
            (r#""w": 24"#, r#""w": "24""#, "gridPos.w: '24' is not of type int"),
            (r#""graphMode": "none""#, r#""graphMode": "off""#, "graphMode: 'off' is not one of"),
            (r#""stepAfter""#, r#""step""#, "custom.lineInterpolation: 'step' is not one of"),
            (r#""refresh": 2"#, r#""refresh": 9"#, "list[1].refresh: 9 is not one of"),
            (r#""refId": "A","#, "", "ref_id is missing"),
        ] {
            check(&replaced(&dashboard, good, bad)).expect_code(1).says(complaint);
        }
    });
}
