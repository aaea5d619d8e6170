//! Each fault that keeps a client out is named in the first line of `/health`, and gets no restart.

use std::net::TcpStream;

use serde_json::Value;

use crate::lab::fleet::{Fleet, HOST, Host, RESTARTS, VALID};
use crate::lab::http::request;
use crate::lab::rejoin::{DROP_IN, Rejoin, reasons};
use crate::lab::{holds_for, until};

const SERVER: &[&str] = &["127.0.0.2"];
const SECONDS_TO_NAME_A_CAUSE: u64 = 45;

/// The first line of `/health` must come to have this cause and these words, and keep them.
/// `cause` is a reason, after the state if only one state is right.
#[track_caller]
fn expect_cause(fleet: &Fleet, rejoin: &Rejoin, cause: &str, words: &[&str]) {
    let is_named = |target: &Value| {
        assert!(!reasons(target).contains(&"restart_needed"), "a restart cannot help: {target}");
        let health = rejoin.get("/health").body;
        let line = health.lines().next().unwrap_or_default();
        line.contains(&format!(" {cause}: ")) && words.iter().all(|w| line.contains(w))
    };
    rejoin.await_status(SECONDS_TO_NAME_A_CAUSE, &format!("{cause} with {words:?}"), is_named);
    holds_for(3, &format!("the cause is {cause} with {words:?}"), || is_named(&rejoin.target()));
    assert!(!fleet.lab.exists(RESTARTS));
}

/// Boots the host on the certificates that are in place.
#[track_caller]
fn expect_tls_failure(fleet: &Fleet, state: &str, words: &[&str]) -> Host {
    let host = fleet.host("");
    expect_cause(fleet, &host.rejoin, &format!("{state} tls_failed"), words);
    host
}

/// Gives the client a certificate that its own agent trusts, and the servers do not.
fn certify_by_another_ca(fleet: &Fleet) {
    let lab = fleet.lab;
    lab.make_ca("other");
    lab.make_nomad_cert("client", "other", "client.global", VALID);
    lab.write("client-ca.crt", lab.read("ca.crt") + &lab.read("other.crt"));
}

on_fleets!(another_ca: #[ignore = "starts a whole fleet: make test-system"] mutual_tls, locked);
fn another_ca(fleet: &Fleet) {
    let _servers = fleet.servers(SERVER, "");
    certify_by_another_ca(fleet);
    expect_tls_failure(fleet, "not_joined", &["the servers refuse this host's certificate"]);

    fleet.lab.write("client-ca.crt", fleet.lab.read("other.crt"));
    expect_tls_failure(
        fleet,
        "not_joined",
        &["the servers' certificate is from a CA that this host does not trust"],
    );
}

slowly_on_fleets!(a_bad_certificate_of_ours: mutual_tls, locked);
fn a_bad_certificate_of_ours(fleet: &Fleet) {
    let lab = fleet.lab;
    let _servers = fleet.servers(SERVER, "");
    lab.make_nomad_cert("client", "ca", "client.west", VALID);
    expect_tls_failure(fleet, "not_joined", &["is for", "client.west.nomad"]);

    // With these three, rejoin's own call to the client fails as well.
    lab.make_ca("other");
    lab.make_nomad_cert("client", "other", "client.global", VALID);
    expect_tls_failure(fleet, "unknown", &["the servers refuse this host's certificate"]);
    lab.make_nomad_cert("client", "ca", "client.global", 7..90);
    expect_tls_failure(fleet, "unknown", &["is not valid until", &day(fleet, 7)]);
    lab.make_nomad_cert("client", "ca", "client.global", -90..-7);
    let mut host = expect_tls_failure(fleet, "unknown", &["expired on", &day(fleet, -7)]);

    fleet.certify("client", "client.global");
    host.client.kill();
    host.client = fleet.client("");
    host.await_joined();
}

slowly_on_fleets!(a_bad_certificate_of_the_servers: mutual_tls, locked);
fn a_bad_certificate_of_the_servers(fleet: &Fleet) {
    let mut servers = fleet.servers(SERVER, "");
    let host = fleet.joined_host();
    let cases = [
        ("server.global", -90..-7, ["expired on", &day(fleet, -7)]),
        ("server.global", 7..90, ["is not valid until", &day(fleet, 7)]),
        ("server.west", VALID, ["is for", "server.west.nomad"]),
    ];
    for (role, days, words) in cases {
        fleet.lab.make_nomad_cert("servers", "ca", role, days);
        servers.restart();
        expect_cause(fleet, &host.rejoin, "not_joined tls_failed", &words);
    }
    fleet.certify("servers", "server.global");
    servers.restart();
    host.await_joined();
}

/// The date, this many days from today.
fn day(fleet: &Fleet, offset: i32) -> String {
    fleet.lab.sh(&format!("date -u -d '{offset} days' +%F")).trim().to_owned()
}

slowly_on_fleets!(a_bad_certificate_costs_the_servers_few_more_handshakes: locked);
fn a_bad_certificate_costs_the_servers_few_more_handshakes(fleet: &Fleet) {
    let lab = fleet.lab;
    let _servers = fleet.servers(SERVER, "");
    certify_by_another_ca(fleet);
    let failures = || lab.read("servers-0.log").matches("failed TLS handshake").count();
    let count_failures = || {
        let before = failures();
        holds_for(35, "no restart runs", || !lab.exists(RESTARTS));
        failures() - before
    };

    let client = fleet.client(r#"client { server_join { retry_join = ["127.0.0.2"] } }"#);
    let alone = count_failures();
    drop(client);

    let _host = expect_tls_failure(fleet, "not_joined", &[]);
    let with_rejoin = count_failures();
    assert!(alone > 0 && with_rejoin <= alone + 5, "{with_rejoin} with rejoin, and {alone} alone");
}

slowly_on_fleets!(a_wrong_region: plain, locked);
fn a_wrong_region(fleet: &Fleet) {
    let _servers = fleet.servers(SERVER, "");
    let host = fleet.host(r#"region = "west""#);
    expect_cause(fleet, &host.rejoin, "not_joined wrong_region", &["west", "global"]);
}

slowly_on_fleets!(no_leader: plain, locked);
fn no_leader(fleet: &Fleet) {
    let mut servers = fleet.servers(&["127.0.0.2", "127.0.0.3", "127.0.0.4"], "");
    let host = fleet.joined_host();
    servers.processes.truncate(1);
    expect_cause(fleet, &host.rejoin, "not_joined no_leader", &[]);
    servers.start();
    host.await_joined();
}

slowly_on_fleets!(a_wrong_node_secret: plain, locked);
fn a_wrong_node_secret(fleet: &Fleet) {
    let _servers = fleet.servers(SERVER, "");
    let mut host = fleet.joined_host();
    host.client.kill();
    fleet.lab.write("client/client/secret-id", "11111111-2222-3333-4444-555555555555");
    host.client = fleet.client("");
    expect_cause(fleet, &host.rejoin, "not_joined node_rejected", &["secret"]);
}

on_fleets!(
    strict_introduction_with_no_token:
    #[ignore = "starts a whole fleet: make test-system"] plain, locked
);
fn strict_introduction_with_no_token(fleet: &Fleet) {
    let strict = r#"server { client_introduction { enforcement = "strict" } }"#;
    let servers = fleet.servers(SERVER, strict);
    let mut host = fleet.host("");
    expect_cause(fleet, &host.rejoin, "not_joined node_rejected", &["introduction"]);

    host.client.kill();
    servers.introduce_client();
    host.client = fleet.client("");
    host.await_joined();
}

slowly_on_fleets!(the_connection_limit: plain, locked);
fn the_connection_limit(fleet: &Fleet) {
    let limits = r#"limits { rpc_max_conns_per_client = 26, rpc_handshake_timeout = "0" }"#;
    let _servers = fleet.servers(SERVER, limits);
    // These stand for the other clients behind one NAT address.
    let others: Vec<_> = (0..30).map(|_| TcpStream::connect("127.0.0.2:4647").unwrap()).collect();
    let host = fleet.host("");
    expect_cause(fleet, &host.rejoin, "not_joined node_rejected", &["connection limit"]);
    drop(others);
    host.await_joined();
}

slowly_on_fleets!(a_server_that_advertises_this_hosts_address: plain, locked);
fn a_server_that_advertises_this_hosts_address(fleet: &Fleet) {
    // Every host with Docker has this address, and a server may pick it as its own.
    fleet.lab.sh("ip address add 172.17.0.1/32 dev lo");
    let _servers = fleet.servers(SERVER, r#"advertise { rpc = "172.17.0.1" }"#);
    let words = ["this host's own", "172.17.0.1"];
    expect_cause(fleet, &fleet.host("").rejoin, "not_joined servers_unreachable", &words);

    // Listed at its true address, the server is reached, and its reply replaces the client's list.
    request("PUT", "127.0.0.2:8500/v1/agent/maintenance?enable=true", None, "").ok();
    fleet.consul.list_server("127.0.0.2", "passing");
    fleet.lab.sh(&format!("rm -r state {DROP_IN}"));
    let host = fleet.host("");
    until("the client to register", || {
        fleet.lab.read("client.log").contains("registration complete")
    });
    // Each push wins one heartbeat, so the state may be degraded.
    expect_cause(fleet, &host.rejoin, "servers_unreachable", &words);
}

slowly_on_fleets!(a_cloned_data_folder: plain, locked);
fn a_cloned_data_folder(fleet: &Fleet) {
    let servers = fleet.servers(SERVER, "");
    let host = fleet.joined_host();
    // The servers show the host that registered last, so only the other one can tell.
    fleet.await_settled_client();
    fleet.lab.sh("cp -a client clone");
    let join = r#"client { server_join { retry_join = ["127.0.0.2"] } }"#;
    let _clone = fleet.launch_client("clone", "127.0.0.5", join);
    until("the clone to register", || servers.node()["Name"] == "clone");
    expect_cause(fleet, &host.rejoin, "degraded duplicate_node", &["127.0.0.5"]);
}

/// The first problem must come to quote Nomad.
#[track_caller]
fn expect_quote(rejoin: &Rejoin, words: &str) {
    rejoin.await_status(SECONDS_TO_NAME_A_CAUSE, words, |target| {
        assert!(!reasons(target).contains(&"restart_needed"), "a restart cannot help: {target}");
        rejoin.get("/health").body.lines().next().is_some_and(|line| line.contains(words))
    });
}

slowly_on_fleets!(an_unknown_error_is_shown_in_nomads_words: plain, locked);
fn an_unknown_error_is_shown_in_nomads_words(fleet: &Fleet) {
    let _servers = fleet.servers(SERVER, "");
    fleet.lab.write("client/client/client-id", "not-a-uuid");
    let host = fleet.host("");
    expect_quote(&host.rejoin, "UUID must be 36 characters");
}

on_fleets!(
    the_last_error_of_a_client_that_exits_is_shown:
    plain, #[ignore = "starts a whole fleet: make test-system"] locked
);
fn the_last_error_of_a_client_that_exits_is_shown(fleet: &Fleet) {
    let _servers = fleet.servers(SERVER, "");
    let mistake = r#"client { host_volume "data" { path = "/absent" } }"#;
    assert_eq!(fleet.launch_client("client", HOST, mistake).exit_code(), Some(1));
    let rejoin = fleet.rejoin();
    expect_quote(&rejoin, "failed to validate volume data");
    rejoin.await_health(503, "nomad: not_joined agent_unreachable: ");
}
