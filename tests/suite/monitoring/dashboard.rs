//! Asks Prometheus what Grafana would ask it for the dashboard.

use std::time::SystemTime;

use serde_json::Value;

use super::CERTIFICATE_METRIC;
use super::prometheus::Prometheus;
use crate::lab::shipped;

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
