//! The shipped service definition, Prometheus files, dashboard and their docs.

mod check;
mod dashboard;
mod docs;
pub mod prometheus;
mod rules;

use std::time::SystemTime;

use rejoin::model::{CertificateExpiry, RepairKind, Status, TargetStatus};
use rejoin::telemetry::metrics;
use serde_json::Value;

use crate::lab::consul::{ACLS, Consul, Token};
use crate::lab::{Lab, shipped, until_some};
use crate::nomad::Cluster;

const RULES: &str = "deploy/prometheus/rejoin.rules.yml";
const CERTIFICATE_METRIC: &str = "rejoin_certificate_expiry_timestamp_seconds";

/// Replaces text that must be there, so that a test notices when a shipped file moves on.
#[track_caller]
fn replaced(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old:?} is not in:\n{text}");
    text.replace(old, new)
}

fn service_definition() -> String {
    replaced(&shipped("deploy/consul/rejoin.hcl"), r#"interval = "10s""#, r#"interval = "1s""#)
}

fn consul_with_definition(lab: &Lab, hcl: &str) -> Consul {
    let file = lab.write("consul.d/rejoin.hcl", service_definition());
    Consul::launch(lab, "127.0.0.1", &["-dev", "-config-file", &file], hcl).ready()
}

/// A Consul with ACLs that has the service, and a token that may list it. Each step has only its
/// shipped policy.
fn locked_consul(lab: &Lab) -> (Consul, Token) {
    let consul = consul_with_definition(lab, ACLS);
    let [register, fleet] = ["host", "fleet"]
        .map(|name| consul.token(&shipped(&format!("deploy/policies/consul-{name}.hcl"))));
    assert_eq!(consul.call("GET", "health/service/rejoin", "").ok().body.trim(), "[]");
    let token = format!("token = {:?}", register.secret);
    let definition = replaced(&service_definition(), r#"# token = "SECRET""#, &token);
    lab.write("consul.d/rejoin.hcl", definition);
    consul.call("PUT", "agent/reload", "").ok();
    (consul, fleet)
}

/// Waits until the check has this status and these words, in what `listing` gets from Consul.
#[track_caller]
fn await_check(listing: impl Fn() -> Value, status: &str, words: &str) {
    until_some(&format!("the check to be {status} with {words:?}"), || {
        let checks = listing()[0]["Checks"].as_array()?.clone();
        let check = checks.into_iter().find(|check| check["ServiceName"] == "rejoin")?;
        (check["Status"] == status && check["Output"].as_str()?.contains(words)).then_some(())
    });
}

/// The lines of the metrics that need a certificate, an incident or a withheld repair.
fn rare_metrics(served: &str) -> String {
    let mut target = TargetStatus::starting("nomad", "nomad", false);
    target
        .certificates
        .push(CertificateExpiry { certificate: "client", not_after: SystemTime::now() });
    let counters = metrics::Metrics::new("nomad").unwrap();
    counters.incident("no_leader");
    counters.withheld(RepairKind::Push);
    let status = Status { targets: vec![target], config_error: None };
    let rare = [CERTIFICATE_METRIC, "rejoin_incidents_total", "rejoin_actions_withheld_total"];
    let is_wanted = |line: &&str| rare.iter().any(|it| line.contains(it) && !served.contains(it));
    metrics::render(&status, &[counters]).unwrap().split_inclusive('\n').filter(is_wanted).collect()
}

/// `/metrics` with a heartbeat, a problem, a warning and a certificate, whose series are otherwise absent.
fn every_metric(lab: &Lab) -> String {
    let cluster = Cluster::joined(lab, "restart = ['no-such-program']");
    lab.rejoin(&["pause", "--for", "1h"]).expect_code(0);
    cluster.rejoin.await_health(429, "nomad: degraded paused");
    let served = cluster.rejoin.get("/metrics").ok().body;
    served.clone() + &rare_metrics(&served)
}
