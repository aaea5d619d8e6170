//! Each warning appears and clears, while the host stays joined.

use rustix::process::Signal;
use serde_json::json;

use crate::lab::fleet::{Fleet, Host};
use crate::lab::until;

const SERVER: &[&str] = &["127.0.0.2"];
/// rejoin asks the servers about a healthy client only rarely.
const SECONDS_TO_NOTICE: u64 = 90;

#[track_caller]
fn expect_warning(host: &Host, reason: &str, words: &str) {
    let rejoin = &host.rejoin;
    rejoin.await_status(SECONDS_TO_NOTICE, &format!("{reason} with {words:?}"), |_| {
        rejoin.warning(reason).is_some_and(|message| message.contains(words))
    });
    rejoin.await_health(200, "nomad: joined\n");
    assert_eq!(rejoin.metric(&format!("rejoin_warning{{reason=\"{reason}\"")), 1.0);
}

#[track_caller]
fn expect_no_warning(host: &Host) {
    host.rejoin.await_status(SECONDS_TO_NOTICE, "joined with no warning", |target| {
        target["state"] == "joined" && target["warnings"] == json!([])
    });
}

on_fleets!(a_token_that_cannot_push: locked);
fn a_token_that_cannot_push(fleet: &Fleet) {
    let servers = fleet.servers(SERVER, "");
    servers.grant_only(r#"agent { policy = "read" }"#);
    let host = fleet.joined_host();
    assert_eq!(host.rejoin.target()["node_id"], fleet.node_id());
    expect_warning(&host, "cannot_push", "write");
    servers.grant("");
    expect_no_warning(&host);

    servers.grant_through_role();
    expect_warning(&host, "cannot_push", "role");
    servers.grant("");
    expect_no_warning(&host);
}

slowly_on_fleets!(our_certificate_expires_soon: mutual_tls, locked);
fn our_certificate_expires_soon(fleet: &Fleet) {
    let _servers = fleet.servers(SERVER, "");
    fleet.lab.make_nomad_cert("client", "ca", "client.global", -1..13);
    let host = fleet.joined_host();
    expect_warning(&host, "certificate_expiring", "this host's certificate");

    fleet.lab.make_nomad_cert("client", "ca", "client.global", -1..15);
    host.client.signal(Signal::HUP);
    expect_no_warning(&host);
}

slowly_on_fleets!(the_servers_certificate_expires_soon: mutual_tls, locked);
fn the_servers_certificate_expires_soon(fleet: &Fleet) {
    let mut servers = fleet.servers(SERVER, "");
    fleet.lab.make_nomad_cert("servers", "ca", "server.global", -1..13);
    servers.restart();
    let host = fleet.joined_host();
    expect_warning(&host, "certificate_expiring", "server");

    fleet.certify("servers", "server.global");
    servers.restart();
    expect_no_warning(&host);
}

slowly_on_fleets!(a_node_that_is_ineligible_or_draining: plain, locked);
fn a_node_that_is_ineligible_or_draining(fleet: &Fleet) {
    let servers = fleet.servers(SERVER, "");
    let host = fleet.joined_host();
    assert_eq!(host.rejoin.target()["node_id"], fleet.node_id());
    let node = format!("node/{}", fleet.node_id());

    // A drain lasts only while the node has work, and it waits for a batch job to end.
    let config = json!({"command": "/bin/sleep", "args": ["600"]});
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": config});
    let group = json!({"Name": "g", "Tasks": [task]});
    servers.post("jobs", &json!({"Job": {"ID": "j", "Type": "batch", "TaskGroups": [group]}}));
    until("the job to run", || {
        servers.call("GET", "job/j/allocations", "").json()[0]["ClientStatus"] == "running"
    });

    servers.post(&format!("{node}/eligibility"), &json!({"Eligibility": "ineligible"}));
    expect_warning(&host, "not_schedulable", "ineligible");
    let an_hour_in_nanoseconds = 3_600_000_000_000_u64;
    let drain = json!({"DrainSpec": {"Deadline": an_hour_in_nanoseconds}});
    servers.post(&format!("{node}/drain"), &drain);
    expect_warning(&host, "not_schedulable", "drain");
    servers.post(&format!("{node}/drain"), &json!({"MarkEligible": true}));
    expect_no_warning(&host);
}
