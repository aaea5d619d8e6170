//! The scrape config, the rules and the dashboard, in a real Prometheus.

use std::process::Command;

use rejoin::model::text::url_part;
use serde_json::{Value, json};

use super::{RULES, await_check, consul_with_definition, dashboard, locked_consul, replaced};
use crate::lab::http::get;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, REPOSITORY, lab, run, shipped, until, until_some};

/// A build with Consul discovery, which Debian's `prometheus` lacks.
pub const UPSTREAM: &str = "prometheus-2.34.0";

pub struct Prometheus {
    _process: Process,
}

fn consul_targets() -> Command {
    let mut command = Command::new(format!("{REPOSITORY}/deploy/prometheus/consul-targets"));
    command.arg("rejoin-dc1.json");
    command
}

fn quick_config(name: &str) -> String {
    replaced(&shipped(&format!("deploy/prometheus/{name}")), "_interval: 30s", "_interval: 1s")
}

/// Each minute of a `for` becomes a second, which keeps their order.
fn quick_rules() -> String {
    let quicken = |line: &str| match line.strip_suffix('m') {
        Some(start) if start.trim_start().starts_with("for: ") => format!("{start}s\n"),
        _ => format!("{line}\n"),
    };
    shipped(RULES).lines().map(quicken).collect()
}

impl Prometheus {
    fn start(lab: &Lab, program: &str, config: &str) -> Self {
        lab.write("rejoin.rules.yml", quick_rules());
        let mut command = Command::new(program);
        command.args(["--config.file", &lab.write("prometheus.yml", config)]);
        command.args(["--storage.tsdb.path", &lab.path("tsdb")]);
        let process = lab.spawn("prometheus", command.arg("--web.listen-address=127.0.0.1:9090"));
        until("Prometheus to serve", || get("127.0.0.1:9090/-/ready").code == 200);
        Self { _process: process }
    }

    /// Starts it on the shipped config, with the commented lines for TLS turned on.
    pub fn with_tls(lab: &Lab, has_token: bool) -> Self {
        let mut config = replaced(&quick_config("prometheus.yml"), ":8500", ":8501");
        let starts = ["scheme:", "tls_config:", "  ca_file", "  cert_file", "  key_", "  server_"];
        for start in starts.into_iter().chain(has_token.then_some("authorization:")) {
            config = replaced(&config, &format!("# {start}"), start);
        }
        Self::start(lab, UPSTREAM, &config)
    }

    #[track_caller]
    pub fn ask(&self, path: &str, parameters: &[(&str, &str)]) -> Value {
        let pairs = parameters.iter().map(|(name, value)| format!("{name}={}", url_part(value)));
        let query = pairs.collect::<Vec<_>>().join("&");
        get(&format!("127.0.0.1:9090/api/v1/{path}?{query}")).ok().json()["data"].take()
    }

    /// Waits for the query to have a series, and returns its labels.
    #[track_caller]
    pub fn await_series(&self, query: &str) -> Value {
        until_some(query, || {
            Some(self.ask("query", &[("query", query)])["result"].get(0)?["metric"].clone())
        })
    }

    fn firing(&self, name: &str) -> Option<Value> {
        let is_it =
            |alert: &&Value| alert["labels"]["alertname"] == name && alert["state"] == "firing";
        self.ask("alerts", &[])["alerts"].as_array()?.iter().find(is_it).cloned()
    }
}

fn an_outage_fires_alerts_and_fills_the_dashboard(lab: &Lab, start: impl FnOnce() -> Prometheus) {
    let nomad = Nomad::new(lab);
    let consul = consul_with_definition(lab, "");
    let listing = || consul.call("GET", "health/service/rejoin", "").json();
    let mut server = nomad.server("127.0.0.2");
    lab.sh("ln -s /bin/true restart");
    let mut rejoin = Rejoin::nomad(lab, &format!("restart = ['{}']", lab.path("restart")));
    lab.await_drop_in(&["127.0.0.2"]);

    // With no client yet, Prometheus has to find a host whose check is critical.
    await_check(listing, "critical", "");
    let prometheus = start();
    assert_eq!(
        prometheus.await_series("rejoin_joined == 0"),
        json!({"__name__": "rejoin_joined", "job": "rejoin", "instance": "127.0.0.1:4649",
                "node": "consul-127-0-0-1", "datacenter": "dc1", "target": "nomad"})
    );
    let _client = nomad.client();
    prometheus.await_series("rejoin_joined == 1");
    until("no alert", || prometheus.ask("alerts", &[])["alerts"] == json!([]));

    lab.remove("restart");
    prometheus.await_series(r#"ALERTS{alertname="RejoinHostWarning", reason="cannot_restart"}"#);
    server.process.kill();
    let alert = until_some("the alert", || prometheus.firing("RejoinHostNotJoined"));
    assert_eq!(alert["annotations"]["summary"], "consul-127-0-0-1 is not joined to nomad");
    assert_eq!(prometheus.firing("RejoinFleetNotJoined"), None);
    await_check(listing, "critical", "nomad: not_joined ");
    dashboard::expect_data_from_every_query(&prometheus);
    until_some("the held list's alert", || prometheus.firing("RejoinListHeld"));

    rejoin.process.kill();
    until_some("the sidecar's alert", || prometheus.firing("RejoinSidecarDown"));
}

#[test]
#[ignore = "needs Prometheus; run make test-system"]
fn an_outage_is_seen_through_consul_discovery() {
    lab(&["consul", "nomad", UPSTREAM], |lab| {
        an_outage_fires_alerts_and_fills_the_dashboard(lab, || {
            Prometheus::start(lab, UPSTREAM, &quick_config("prometheus.yml"))
        });
    });
}

#[test]
#[ignore = "needs Prometheus; run make test-system"]
fn an_outage_is_seen_by_debians_prometheus() {
    lab(&["consul", "nomad", "prometheus", "curl", "jq"], |lab| {
        an_outage_fires_alerts_and_fills_the_dashboard(lab, || {
            run(&mut consul_targets()).expect_code(0);
            Prometheus::start(lab, "prometheus", &quick_config("prometheus-debian.yml"))
        });
    });
}

#[test]
#[ignore = "needs Prometheus; run make test-system"]
fn the_fleet_policy_suffices_for_discovery() {
    lab(&["consul", UPSTREAM], |lab| {
        let _rejoin = Rejoin::nomad(lab, "");
        let (consul, fleet) = locked_consul(lab);
        await_check(|| consul.call("GET", "health/service/rejoin", "").json(), "critical", "");
        lab.write("consul.token", &fleet.secret);
        let config =
            replaced(&quick_config("prometheus.yml"), "# authorization:", "authorization:");
        let prometheus = Prometheus::start(lab, UPSTREAM, &config);
        assert_eq!(prometheus.await_series("up == 1")["node"], "consul-127-0-0-1");
    });
}

#[test]
#[ignore = "needs jq; run make test-system"]
fn the_targets_script_works_under_acls_and_keeps_its_last_good_file() {
    lab(&["consul", "curl", "jq"], |lab| {
        let (consul, fleet) = locked_consul(lab);
        await_check(|| consul.call("GET", "health/service/rejoin", "").json(), "critical", "");
        let service = json!({"Service": "rejoin", "Address": "::1", "Port": 4650});
        consul.register("v6", service, "passing");
        let token = lab.write("consul.token", format!("{}\n", fleet.secret));
        run(consul_targets().arg("dc1").env("CONSUL_HTTP_TOKEN_FILE", token)).expect_code(0);
        let written = lab.read("rejoin-dc1.json");
        let host = |address, node| json!({"targets": [address], "labels": {"node": node, "datacenter": "dc1"}});
        assert_eq!(
            serde_json::from_str::<Value>(&written).unwrap(),
            json!([host("127.0.0.1:4649", "consul-127-0-0-1"), host("[::1]:4650", "v6")])
        );

        run(&mut consul_targets()).expect_code(1).says("ACLs hide them");
        drop(consul);
        run(&mut consul_targets()).expect_code(1).says("curl: ");
        assert_eq!(lab.read("rejoin-dc1.json"), written);
    });
}

#[test]
#[ignore = "needs jq; run make test-system"]
fn the_targets_script_takes_consuls_tls_variables() {
    lab(&["consul", "curl", "jq", "openssl"], |lab| {
        let consul = consul_with_definition(lab, crate::locked_consul::tls(lab));
        await_check(|| consul.call("GET", "health/service/rejoin", "").json(), "critical", "");
        let variables = [
            ("CONSUL_HTTP_SSL", "true"),
            ("CONSUL_CACERT", "ca.crt"),
            ("CONSUL_CLIENT_CERT", "client.crt"),
            ("CONSUL_CLIENT_KEY", "client.key"),
            ("CONSUL_TLS_SERVER_NAME", "server.dc1.consul"),
        ];
        let without = |left_out: &str, address: &str| {
            let others = variables.into_iter().filter(|(name, _)| *name != left_out);
            run(consul_targets().envs(others).env("CONSUL_HTTP_ADDR", address))
        };
        for (name, _) in variables {
            without(name, "127.0.0.1:8501").expect_code(1).says("curl: ");
        }
        without("", "127.0.0.1:8501").expect_code(0);
        without("CONSUL_HTTP_SSL", "https://127.0.0.1:8501/").expect_code(0);
        assert!(lab.read("rejoin-dc1.json").contains("127.0.0.1:4649"));
    });
}

#[test]
#[ignore = "needs Prometheus; run make test-system"]
fn the_tls_example_discovers_hosts_through_mutual_tls() {
    lab(&["consul", "openssl", UPSTREAM], |lab| {
        let _rejoin = Rejoin::nomad(lab, "");
        let hcl = crate::locked_consul::tls(lab);
        lab.make_cert("server", "ca", "/CN=consul", "DNS:localhost");
        lab.sh("for file in ca.crt client.crt client.key; do cp $file consul-$file; done");
        let _consul = consul_with_definition(lab, hcl);
        let prometheus = Prometheus::with_tls(lab, false);
        assert_eq!(prometheus.await_series("up == 1")["node"], "consul-127-0-0-1");
    });
}
