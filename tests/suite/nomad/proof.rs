//! The client heartbeats in most of these, and the cluster still gives it no work.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{AGENTS, Cluster};
use crate::lab::consul::Consul;
use crate::lab::fleet::{Fleet, RESTARTS, Servers};
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{BINARY, Rejoin};
use crate::lab::{Lab, REPOSITORY, holds_for, lab, until};

const SERVER: &[&str] = &["127.0.0.2"];
const REWOUND: &str = "rebuilt or restored to an older state";

fn tls(lab: &Lab, name: &str, has_https: bool) -> String {
    let [ca, cert, key] = ["ca.crt".into(), format!("{name}.crt"), format!("{name}.key")]
        .map(|it: String| lab.path(&it));
    format!(
        "tls {{ rpc = true, http = {has_https}, ca_file = {ca:?}, cert_file = {cert:?}, key_file = {key:?} }}"
    )
}

fn certify(lab: &Lab, client_days: i32) {
    lab.make_ca("ca");
    lab.make_nomad_cert("server", "ca", "server.global", -1..90);
    lab.make_nomad_cert("keys/client", "ca", "client.global", -1..client_days);
}

slowly_on_fleets!(a_cluster_that_went_back_in_time_needs_a_restart: locked);
fn a_cluster_that_went_back_in_time_needs_a_restart(fleet: &Fleet) {
    let (lab, mut servers) = (fleet.lab, fleet.servers(SERVER, ""));
    servers.grant_only(r#"agent { policy = "write" }"#);
    let mut host = fleet.joined_host();
    host.rejoin.await_status(60, "the warning", |_| {
        host.rejoin.warning("proof_denied").is_some_and(|it| it.contains("node {"))
    });
    servers.stop();
    lab.sh("cp -a servers-0 backup");
    servers.start();
    let submit = |servers: &Servers, id: &str| {
        let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
        servers.post("jobs", &json!({"Job": {"ID": id, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}}));
    };
    let status = |servers: &Servers, id: &str| {
        servers.call("GET", &format!("job/{id}/allocations"), "").json()[0]["ClientStatus"].clone()
    };
    (0..60).for_each(|it| drop(servers.post("var/v", &json!({"Items": {"n": it.to_string()}}))));
    submit(&servers, "before");
    until("the job to run", || status(&servers, "before") == "complete");
    // A new process reads the index at once.
    drop(host.rejoin);
    host.rejoin = fleet.rejoin();
    until("the servers to be asked", || host.rejoin.warning("proof_denied").is_some());

    servers.stop();
    lab.sh("rm -r servers-0; mv backup servers-0");
    servers.start();
    host.rejoin.await_problem("restart_needed", REWOUND);
    submit(&servers, "after");
    until("the job to be placed", || status(&servers, "after") == "pending");
    until("the finding to be saved", || lab.read("state/nomad.cluster.json").contains("rewind"));
    lab.rejoin(&["doctor"]).expect_code(1).says(REWOUND);
    drop(host.rejoin);
    host.rejoin = fleet.rejoin();
    host.rejoin.await_health(503, "nomad: not_joined restart_needed: ");
    host.rejoin.await_status(90, "the restart command", |_| lab.exists(RESTARTS));
    assert_eq!(status(&servers, "after"), "pending");

    host.client.kill();
    host.client = fleet.client("");
    host.await_joined();
    until("the job to run", || status(&servers, "after") == "complete");
}

slowly_on_fleets!(a_revoked_token_is_called_unknown: locked);
fn a_revoked_token_is_called_unknown(fleet: &Fleet) {
    let servers = fleet.servers(SERVER, "");
    let host = fleet.host("acl { token_ttl = \"1h\" }");
    host.await_joined();
    let own =
        fleet.call(SERVER[0], &fleet.lab.read("nomad.token"), "GET", "acl/token/self", "").json();
    servers.call("DELETE", &format!("acl/token/{}", own["AccessorID"].as_str().unwrap()), "").ok();
    host.rejoin.await_status(90, "the warning", |_| {
        host.rejoin.warning("cannot_push").is_some_and(|it| it.contains("revoked"))
    });
    assert_eq!(host.rejoin.warning("proof_denied"), None);
}

slowly_on_fleets!(an_expired_identity_is_named: plain);
fn an_expired_identity_is_named(fleet: &Fleet) {
    let mut servers = fleet.servers(SERVER, "");
    servers.post("node/pool/short", &json!({"Name": "short", "NodeIdentityTTL": "20s"}));
    let host = fleet.host(r#"client { node_pool = "short" }"#);
    host.await_joined();
    fleet.await_settled_client();
    servers.stop();
    // The servers accept an identity for a minute after its end.
    holds_for(82, "nothing renews the identity", || !host.rejoin.has("node_rejected"));
    servers.start();
    host.rejoin.await_problem("node_rejected", "identity expired while");
}

#[test]
fn with_or_without_https_a_certificate_counts_as_renewed_only_once_nomad_has_loaded_it() {
    lab(&["consul", "nomad", "openssl"], |lab| {
        lab.write("keys/.keep", "");
        certify(lab, 1);
        let (nomad, consul) = (Nomad::new(lab), Consul::start(lab));
        let _server = nomad.with(&tls(lab, "server", false)).server(SERVER[0]);
        consul.list_server(SERVER[0], "passing");
        for has_https in [true, false] {
            lab.make_nomad_cert("keys/client", "ca", "client.global", -1..1);
            let client = nomad.with(&tls(lab, "keys/client", has_https)).client();
            let rejoin = Rejoin::nomad(lab, "");
            let warning = || rejoin.warning("certificate_expiring");
            rejoin.await_health(200, "nomad: joined");
            until("the warning", || warning().is_some());
            lab.make_nomad_cert("keys/client", "ca", "client.global", -1..90);
            until("the advice", || warning().unwrap().contains("reload Nomad"));
            client.signal(Signal::HUP);
            until("the warning to end", || warning().is_none());
        }
    });
}

#[test]
fn servers_that_require_tls_and_a_firewall_that_resets_are_told_apart() {
    lab(&["consul", "nomad", "openssl", "nft"], |lab| {
        lab.write("keys/.keep", "");
        certify(lab, 90);
        let (nomad, consul) = (Nomad::new(lab), Consul::start(lab));
        let _server = nomad.with(&tls(lab, "server", false)).server(SERVER[0]);
        consul.list_server(SERVER[0], "passing");
        let _client = nomad.client();
        let rejoin = Rejoin::nomad(lab, "");
        rejoin.await_health(503, "nomad: not_joined tls_failed: the servers require TLS");

        drop(rejoin);
        lab.sh(
            "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; \
            add rule ip wall in tcp dport 4647 tcp flags & psh == psh reject with tcp reset'",
        );
        Rejoin::start(lab)
            .await_health(503, "nomad: not_joined servers_unreachable: each connection");
    });
}

#[test]
fn the_reason_why_the_host_is_out_comes_before_an_outage_of_consul() {
    lab(AGENTS, |lab| {
        let mut cluster = Cluster::joined(lab, "");
        cluster.consul.process.kill();
        cluster.rejoin.await_health(429, "nomad: degraded consul_unreachable");
        cluster.server.process.kill();
        cluster.rejoin.await_health(503, "nomad: not_joined servers_unreachable");
        assert!(cluster.rejoin.has("consul_unreachable"));
    });
}

#[test]
fn after_a_rescue_the_status_shows_the_server_that_the_client_uses() {
    lab(AGENTS, |lab| {
        let mut cluster = Cluster::joined(lab, "");
        drop(cluster.rejoin);
        cluster.rejoin = Rejoin::nomad(lab, "fallback = ['127.0.0.3']");
        cluster.rejoin.await_health(200, "nomad: joined");
        cluster.consul.process.kill();
        cluster.server.process.kill();
        let _moved = cluster.nomad.server("127.0.0.3");
        until("the new server", || cluster.rejoin.target()["servers"] == json!(["127.0.0.3:4647"]));
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_host_600_ms_from_its_servers_is_rescued() {
    lab(&["root", "consul", "nomad", "python3"], |lab| {
        let script = format!("{REPOSITORY}/tests/suite/lab/far_link.py");
        let _link = lab.spawn("link", Command::new("python3").args([&script, "0.3"]));
        until("the link", || lab.read("link.log").contains("ready"));
        let (nomad, consul) = (Nomad::new(lab), Consul::start(lab));
        let _server = nomad.with("consul { auto_advertise = false }").server("10.99.0.1");
        consul.list_server("10.99.0.2", "passing");
        // It starts before the drop-in exists, so only a push can give it a server.
        let _client = nomad.client();
        let rejoin = Rejoin::nomad(lab, "");
        rejoin.await_health(200, "nomad: joined");
        assert!(lab.read("rejoin.log").contains("stranded client servers=\"10.99.0.2:4647\""));
    });
}

#[test]
fn doctor_fails_with_the_daemon_and_names_the_file_that_its_sandbox_hides() {
    lab(&["consul", "nomad", "openssl"], |lab| {
        lab.write("keys/.keep", "");
        certify(lab, 90);
        let (nomad, consul) = (Nomad::new(lab), Consul::start(lab));
        let _server = nomad.with(&tls(lab, "server", false)).server(SERVER[0]);
        consul.list_server(SERVER[0], "passing");
        let hcl = tls(lab, "keys/client", true)
            .replace("rpc = true", "rpc = true, verify_https_client = true");
        let _client = nomad.with(&format!("{hcl}\nclient {{ servers = {SERVER:?} }}")).client();
        lab.configure_nomad("");
        until("a join", || lab.rejoin(&["doctor"]).stdout.contains("nomad: joined"));

        let mut command = Command::new("unshare");
        command.args(["-m", "sh", "-c", "mount -t tmpfs t keys && exec \"$0\" run", BINARY]);
        command.env("REJOIN_CONFIG", lab.path("rejoin.toml"));
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        rejoin.await_problem("agent_unreachable", "");
        lab.rejoin(&["doctor"]).expect_code(1).says("sandbox hides").says("keys/client.crt");
    });
}
