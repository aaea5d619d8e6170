//! The fields of `/status`, `status --json`, `doctor --json` and the JSON log, and the metrics.

use rustix::process::Signal;
use serde_json::Value;

use super::{SWARM, TEMPLATE, expect_fields, fake_consul, has_fields, item};
use crate::lab::{lab, until};
use crate::nomad::{AGENTS, Cluster};

const FAILING_PROBE: &str = "probe = ['sh', '-c', 'echo its own words; false']";
const SHARED_LINKS: &str = "consul,consul token,service,tags,health,ports,daemon";
const LINKS: [(&str, &str); 3] = [
    ("nomad", "file,agent,agent token,drop-in,client.servers,region,heartbeat"),
    ("swarm", "agent,join token,cluster,membership"),
    ("template", "values,template,check,file,reload,probe"),
];
/// Each line has a name, a type and labels. A label with values has a series for each.
const METRICS: &str = "rejoin_joined gauge target
    rejoin_state gauge target state=joined,degraded,unknown,not_joined
    rejoin_problem gauge target reason=probe_failed
    rejoin_servers gauge target
    rejoin_servers_hash gauge target
    rejoin_skipped_instances gauge target
    rejoin_heartbeat_age_seconds gauge target
    rejoin_heartbeat_ttl_seconds gauge target
    rejoin_time_to_join_seconds histogram target
    rejoin_writes_total counter target result=ok,error
    rejoin_reloads_total counter target result=ok,error
    rejoin_restarts_total counter target result=ok,error
    rejoin_consul_requests_total counter target result=ok,error,stale
    rejoin_consul_last_success_timestamp_seconds gauge target
    rejoin_config_valid gauge
    rejoin_build_info gauge version
    process_cpu_seconds_total counter
    process_resident_memory_bytes gauge
    process_virtual_memory_bytes gauge
    process_open_fds gauge
    process_max_fds gauge
    process_threads gauge
    process_start_time_seconds gauge";
const LOG_LINES: [&str; 5] = [
    "version:string listen:string config:string",
    "name:string count:integer servers:string",
    "name:string skipped:integer",
    "name:string file:string",
    "name:string state:string reason:string hint:string detail:string also:string",
];

fn expect_targets(report: &Value) {
    let [nomad, swarm, template] = LINKS.map(|(kind, _)| item(&report["targets"], "kind", kind));
    for target in [nomad, swarm, template] {
        expect_fields(target, "name:string state:string servers:list problems:list");
        expect_fields(target, "skipped_instances:integer observe_only:boolean");
    }
    expect_fields(nomad, "servers/0:string evidence:string datacenter:string");
    expect_fields(nomad, "heartbeat/age_seconds:number heartbeat/ttl_seconds:number");
    expect_fields(swarm, "evidence:null heartbeat:null datacenter:null");
    let problem = item(&template["problems"], "reason", "probe_failed");
    expect_fields(problem, "message:string hint:string detail:string");
}

fn expect_links(report: &Value) {
    let config = item(&report["links"], "name", "config");
    expect_fields(config, "result:string evidence:string reason:null detail:null hint:null");
    let links = |kind| &item(&report["targets"], "kind", kind)["links"];
    for (kind, own) in LINKS {
        for name in SHARED_LINKS.split(',').chain(own.split(',')) {
            expect_fields(item(links(kind), "name", name), "result:string evidence:string");
        }
    }
    let probe = item(links("template"), "name", "probe");
    expect_fields(probe, "reason:string detail:string hint:string");
    let result = |name| &item(links("swarm"), "name", name)["result"];
    let results = ["consul", "daemon", "agent", "membership"].map(result);
    assert_eq!(results, ["ok", "warning", "failed", "skipped"]);
}

fn expect_metrics(text: &str) {
    for metric in METRICS.lines() {
        let mut words = metric.split_whitespace();
        let (name, kind) = (words.next().unwrap(), words.next().unwrap());
        assert!(text.contains(&format!("# TYPE {name} {kind}\n")), "{metric} is not in:\n{text}");
        let start = format!("{name}{}{{", if kind == "histogram" { "_bucket" } else { "" });
        let series = text.lines().filter_map(|line| line.strip_prefix(&start));
        let pairs: Vec<_> = series.flat_map(|rest| rest.split([',', '}'])).collect();
        for label in words {
            let has = |start: String| pairs.iter().any(|pair| pair.starts_with(&start));
            let is_there = match label.split_once('=') {
                Some((key, values)) => values.split(',').all(|one| has(format!("{key}=\"{one}\""))),
                None => has(format!("{label}=")),
            };
            assert!(is_there, "{name} lacks {label} in:\n{text}");
        }
    }
}

#[test]
fn status_doctor_and_the_metrics_keep_their_shape_for_each_kind() {
    lab(AGENTS, |lab| {
        let cluster = Cluster::joined(lab, "datacenters = 'dc1'");
        let rejoin = &cluster.rejoin;
        lab.rejoin(&["doctor"]).expect_code(0);
        lab.configure_nomad(&format!("datacenters = 'dc1'\n{SWARM}{TEMPLATE}{FAILING_PROBE}"));
        // The daemon has not loaded the new targets yet, which gives `doctor` a warning to show.
        let report = lab.rejoin(&["doctor", "--json"]).expect_code(1).json();
        expect_targets(&report);
        expect_links(&report);

        rejoin.process.signal(Signal::HUP);
        until("the probe to fail", || rejoin.get("/status").body.contains("probe_failed"));
        expect_targets(&rejoin.get("/status").json());
        expect_targets(&lab.rejoin(&["status", "--json"]).expect_code(1).json());
        expect_metrics(&rejoin.get("/metrics").body);

        assert_eq!(rejoin.get("/status").json().get("config_error"), None);
        lab.configure("not TOML");
        rejoin.process.signal(Signal::HUP);
        until("config_error", || has_fields(&rejoin.get("/status").json(), "config_error:string"));
    });
}

#[test]
fn the_json_log_keeps_its_fields() {
    lab(&[], |lab| {
        let _consul = fake_consul();
        lab.configure(&format!("{TEMPLATE}{FAILING_PROBE}"));
        let arguments = ["run", "--log-format", "json", "--log-level", "debug"];
        let _rejoin = lab.spawn("rejoin", &mut lab.command(&arguments));
        until("the file", || lab.exists("out"));
        // The field `also` needs a second problem.
        lab.rejoin(&["pause"]).expect_code(0);
        let logs = |fits: &dyn Fn(&Value) -> bool| {
            let log = lab.read("rejoin.log");
            log.lines().flat_map(serde_json::from_str).any(|line| fits(&line))
        };
        for own in LOG_LINES {
            let fields = format!("timestamp:string level:string message:string {own}");
            until(&fields, || logs(&|line| has_fields(line, &fields)));
        }
        for level in ["WARN", "INFO", "DEBUG"] {
            until(level, || logs(&|line| line["level"] == level));
        }
    });
}
