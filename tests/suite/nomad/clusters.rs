//! A client stays with its own cluster, and is restarted only where that brings it back.

use serde_json::Value;

use crate::lab::fleet::{Fleet, Host, RESTARTS, Servers};
use crate::lab::rejoin::{DROP_IN, IP_FILE, reasons};
use crate::lab::{holds_for, until};

const ONE: &[&str] = &["127.0.0.3"];
const THREE: &[&str] = &["127.0.0.3", "127.0.0.4", "127.0.0.5"];
/// It sorts before the true servers, so that no order of addresses hides a mistake.
const STRANGER: &str = "127.0.0.2";

/// Whether rejoin has written the other cluster's server, or the client has called it.
fn is_stranger_offered(fleet: &Fleet) -> bool {
    let files = [DROP_IN, IP_FILE, "client.log"];
    files.iter().any(|name| fleet.lab.read(name).contains(STRANGER))
}

#[track_caller]
fn expect_return(fleet: &Fleet, host: &Host, servers: &Servers) {
    host.rejoin.await_status(90, "a heartbeat", |target| {
        target["state"] == "joined" || target["state"] == "degraded"
    });
    servers.await_client();
    fleet.lab.await_drop_in(&servers.ips.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(!fleet.lab.exists(RESTARTS));
}

fn outage_beside_another_cluster(fleet: &Fleet, ips: &[&str], region: &str) {
    let mut servers = fleet.servers(ips, "");
    let mut host = fleet.joined_host();
    let _other = fleet.cluster("other", region, &[STRANGER], "");
    let is_kept = || !is_stranger_offered(fleet) && fleet.lab.drop_in_servers().len() == ips.len();
    // A new server is written at once, and taken out when it can say which cluster it is of.
    host.rejoin.await_status(45, "the other cluster to be left out", |_| {
        fleet.lab.read("state/nomad.cluster.json").contains(STRANGER)
    });
    // On a slow disk, the first of those writes may still be to come. A restored file is newer.
    fleet.lab.remove(IP_FILE);
    until("the files to be written again", || fleet.lab.exists(IP_FILE) && is_kept());
    holds_for(5, "only our servers are offered", is_kept);

    servers.stop();
    holds_for(25, "only our servers are offered in the outage", is_kept);
    host.rejoin.process.kill();
    host.rejoin = fleet.rejoin();
    holds_for(20, "only our servers are offered after rejoin's restart", is_kept);

    servers.start();
    expect_return(fleet, &host, &servers);
    assert!(is_kept());
}

slowly_on_fleets!(a_stray_server_is_not_offered_in_an_outage: plain, locked);
fn a_stray_server_is_not_offered_in_an_outage(fleet: &Fleet) {
    outage_beside_another_cluster(fleet, THREE, "global");
}

slowly_on_fleets!(a_second_region_is_not_offered_in_an_outage: plain, locked);
fn a_second_region_is_not_offered_in_an_outage(fleet: &Fleet) {
    outage_beside_another_cluster(fleet, ONE, "west");
}

slowly_on_fleets!(an_adopted_cluster_keeps_its_client_when_the_old_one_returns: plain);
fn an_adopted_cluster_keeps_its_client_when_the_old_one_returns(fleet: &Fleet) {
    let mut old = fleet.servers(ONE, "");
    let mut host = fleet.joined_host();
    let adopt = || fleet.lab.rejoin(&["adopt", "nomad"]);
    adopt().expect_code(1).says("no other cluster to adopt");
    fleet.lab.rejoin(&["adopt", "nomade"]).expect_code(2).says("the daemon has nomad");

    let new = fleet.cluster("new", "global", &[STRANGER], "");
    let mut stray = fleet.cluster("stray", "global", &["127.0.0.9"], "");
    until("both to be left out", || {
        let record = fleet.lab.read("state/nomad.cluster.json");
        record.contains(STRANGER) && record.contains("127.0.0.9")
    });
    old.stop();
    host.rejoin.await_problem("unknown_cluster", "2 clusters");
    adopt().expect_code(1).says("found several clusters");
    stray.stop();
    host.rejoin.await_problem("unknown_cluster", "ran at the same time");
    adopt().expect_code(0).says(&format!("adopted the cluster of {STRANGER}:4647"));
    fleet.lab.await_drop_in(&[STRANGER]);
    assert!(!fleet.lab.exists("state/nomad.adopt.json"));
    // The new cluster does not know the running client's identity.
    host.client.kill();
    host.client = fleet.client("");
    expect_return(fleet, &host, &new);

    old.start();
    until("the old cluster to be left out", || {
        fleet.lab.read("state/nomad.cluster.json").contains("127.0.0.3:4647\":\"other_cluster")
    });
    fleet.lab.await_drop_in(&[STRANGER]);
    holds_for(3, "the client stays", || host.rejoin.target()["state"] == "joined");
}

slowly_on_fleets!(a_new_host_that_sees_two_clusters_joins_the_larger: plain, locked);
fn a_new_host_that_sees_two_clusters_joins_the_larger(fleet: &Fleet) {
    let servers = fleet.servers(THREE, "");
    let other = fleet.cluster("other", "global", &[STRANGER], "");
    let host = fleet.host("");
    expect_return(fleet, &host, &servers);
    assert_eq!(other.node(), Value::Null);
}

// With ACLs, the stray server would not know rejoin's token.
slowly_on_fleets!(a_client_of_its_own_stray_server_is_in_the_wrong_cluster: plain, mutual_tls);
fn a_client_of_its_own_stray_server_is_in_the_wrong_cluster(fleet: &Fleet) {
    let _servers = fleet.servers(THREE, "");
    fleet.certify("client", "server.global");
    // Nomad's packaged config has this block.
    let _client = fleet.client("server { enabled = true, bootstrap_expect = 1 }");
    until("the client to register", || {
        fleet.lab.read("client.log").contains("node registration complete")
    });
    until("the stray server to be listed", || {
        let listed = fleet.consul.call("GET", "health/service/nomad?tag=rpc&passing", "").json();
        listed.as_array().is_some_and(|instances| instances.len() == 4)
    });
    let rejoin = fleet.rejoin();
    rejoin.await_status(45, "wrong_cluster", |target| {
        reasons(target).first() == Some(&"wrong_cluster") && target["state"] == "not_joined"
    });
    fleet.lab.await_drop_in(THREE);
    assert!(!fleet.lab.exists(RESTARTS));
}

/// Waits for rejoin's `restart` command, and then does what a real one would.
#[track_caller]
fn restart_when_asked(fleet: &Fleet, host: &mut Host) {
    host.rejoin.await_status(240, "the restart command", |_| fleet.lab.exists(RESTARTS));
    host.client.kill();
    host.client = fleet.client("");
}

slowly_on_fleets!(a_restart_cures_a_client_of_wiped_servers: plain, locked);
fn a_restart_cures_a_client_of_wiped_servers(fleet: &Fleet) {
    let mut servers = fleet.servers(ONE, "");
    let mut host = fleet.joined_host();
    fleet.await_settled_client();
    servers.wipe();
    restart_when_asked(fleet, &mut host);
    host.await_joined();
    servers.await_client();
    assert_eq!(fleet.lab.read(RESTARTS).lines().count(), 1);
}

slowly_on_fleets!(an_introduction_token_of_wiped_servers_is_named: plain, locked);
fn an_introduction_token_of_wiped_servers_is_named(fleet: &Fleet) {
    let mut servers = fleet.servers(ONE, "");
    servers.introduce_client();
    let mut host = fleet.joined_host();
    fleet.await_settled_client();
    servers.wipe();
    host.rejoin.await_status(180, "a hint about intro_token.jwt", |target| {
        target["problems"][0]["hint"].as_str().is_some_and(|hint| hint.contains("intro_token.jwt"))
    });
    assert!(!fleet.lab.exists(RESTARTS));

    // The hint is right: without the file, a restart cures the client.
    fleet.lab.remove("client/client/intro_token.jwt");
    host.client.kill();
    host.client = fleet.client("");
    host.await_joined();
    servers.await_client();
}

slowly_on_fleets!(a_roles_token_that_fails_in_an_outage_leads_to_a_restart: locked);
fn a_roles_token_that_fails_in_an_outage_leads_to_a_restart(fleet: &Fleet) {
    let mut servers = fleet.servers(ONE, "");
    servers.grant_through_role();
    let mut host = fleet.joined_host();
    servers.stop();
    host.rejoin.await_status(45, "not_joined", |target| target["state"] == "not_joined");
    holds_for(10, "the state is not_joined", || host.rejoin.target()["state"] == "not_joined");

    servers.move_to("127.0.0.4");
    host.rejoin.await_status(180, "restart_needed", |target| {
        assert_eq!(target["state"], "not_joined", "{target}");
        reasons(target).contains(&"restart_needed")
    });
    restart_when_asked(fleet, &mut host);
    host.await_joined();
    servers.await_client();
}
