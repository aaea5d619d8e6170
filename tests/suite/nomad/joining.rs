//! The main job: join a client, and bring it back.

use std::path::Path;

use super::{AGENTS, Cluster};
use crate::lab::consul::Consul;
use crate::lab::nomad::{Nomad, own_health};
use crate::lab::rejoin::{DROP_IN, IP_FILE, Rejoin, reasons};
use crate::lab::{Lab, holds_for, lab, until};

const OLD_AGENTS: &[&str] = &["consul", "nomad-1.3.14"];

fn first_join(lab: &Lab, program: &str) {
    let nomad = Nomad { program, ..Nomad::new(lab) };
    let _consul = Consul::start(lab);
    let rejoin = Rejoin::nomad(lab, "");
    lab.await_drop_in(&[]);
    let _client = nomad.client();
    rejoin.await_problem("never_registered", "no server");
    rejoin.await_health(503, "nomad: not_joined no_such_service: ");
    assert_eq!(rejoin.get("/ready").code, 503);
    assert_eq!(rejoin.metric("rejoin_joined{"), 0.0);

    let server = nomad.server("127.0.0.2");
    rejoin.await_health(200, "nomad: joined\n");
    server.run_job(lab);
    lab.await_drop_in(&["127.0.0.2"]);
    until("the IP file", || lab.read(IP_FILE) == "127.0.0.2\n");
    assert_eq!(rejoin.get("/ready").code, 200);
    assert_eq!(rejoin.metric("rejoin_joined{"), 1.0);
    assert_eq!(rejoin.metric("rejoin_time_to_join_seconds_count"), 1.0);
}

#[test]
fn a_client_that_starts_before_any_server_joins_and_runs_a_job() {
    lab(AGENTS, |lab| first_join(lab, "nomad"));
}

#[test]
fn an_old_client_that_starts_before_any_server_joins_and_runs_a_job() {
    lab(OLD_AGENTS, |lab| first_join(lab, "nomad-1.3.14"));
}

fn all_servers_move(lab: &Lab, program: &str) {
    // The grace keeps the servers from giving the task up while they elect a leader.
    let nomad = Nomad { program, ..Nomad::new(lab) }.with("server { heartbeat_grace = \"60s\" }");
    let start_servers = |ips: [&str; 3]| {
        let servers = [("a", ips[0]), ("b", ips[1]), ("c", ips[2])];
        nomad.relocate(&servers);
        servers.map(|(name, ip)| nomad.launch_server(name, ip, 3, &ips)).map(|server| server.led())
    };
    let _consul = Consul::start(lab);
    let rejoin = Rejoin::nomad(lab, "remove_after = '1s'");
    let old = start_servers(["127.0.0.2", "127.0.0.3", "127.0.0.4"]);
    let mut client = nomad.client();
    rejoin.await_health(200, "nomad: joined");
    let task = old[0].run_job(lab);

    drop(old);
    rejoin.await_problem("heartbeat_stale", "");
    let pushes = nomad.pushes();
    let new_ips = ["127.0.0.5", "127.0.0.6", "127.0.0.7"];
    let new = start_servers(new_ips);
    rejoin.await_health(200, "nomad: joined");
    new[0].await_client();
    lab.await_drop_in(&new_ips);
    assert!(nomad.pushes() > pushes);
    assert!(client.is_running() && Path::new(&format!("/proc/{task}/cwd")).exists());
    assert_eq!(lab.read("task.pid").trim(), task.to_string());
}

#[test]
fn the_client_follows_its_servers_to_new_addresses_and_keeps_its_task() {
    lab(AGENTS, |lab| all_servers_move(lab, "nomad"));
}

#[test]
fn an_old_client_follows_its_servers_to_new_addresses_and_keeps_its_task() {
    lab(OLD_AGENTS, |lab| all_servers_move(lab, "nomad-1.3.14"));
}

#[test]
fn dead_servers_turn_health_critical_while_nomad_says_ok() {
    lab(AGENTS, |lab| {
        let mut cluster = Cluster::joined(lab, "remove_after = '1s'");
        let file = lab.read(DROP_IN);
        cluster.server.process.kill();
        cluster.rejoin.await_health(503, "nomad: not_joined no_healthy_server: ");
        cluster.rejoin.await_problem("servers_unreachable", "no server answers");
        let target = cluster.rejoin.target();
        assert_eq!(
            reasons(&target),
            ["no_healthy_server", "servers_unreachable", "heartbeat_stale"]
        );
        assert!(
            target["heartbeat"]["age_seconds"].as_f64()
                > target["heartbeat"]["ttl_seconds"].as_f64()
        );
        assert_eq!(own_health().code, 200);

        let (health, log) = (cluster.rejoin.get("/health"), lab.read("rejoin.log"));
        holds_for(5, "nothing changes", || {
            cluster.rejoin.get("/health") == health
                && lab.read(DROP_IN) == file
                && lab.read("rejoin.log") == log
        });
    });
}

#[test]
fn a_host_boots_and_joins_while_consul_is_down() {
    lab(AGENTS, |lab| {
        let Cluster { nomad, consul, server, client, rejoin } = Cluster::joined(lab, "");
        until("the list to be saved", || lab.exists("state/nomad.servers.json"));
        drop((consul, client, rejoin));
        // Only the state folder can supply the list now.
        lab.remove(DROP_IN);
        let rejoin = Rejoin::start(lab);
        lab.await_drop_in(&["127.0.0.2"]);
        let _client = nomad.client();
        rejoin.await_health(429, "nomad: degraded consul_unreachable: ");
        assert_eq!(rejoin.get("/ready").code, 200);
        server.await_client();
    });
}

#[test]
fn a_client_whose_servers_are_all_gone_is_moved_before_its_heartbeat_is_due() {
    lab(AGENTS, |lab| {
        let nomad =
            Nomad { hcl: "server { min_heartbeat_ttl = \"300s\" }\n".into(), ..Nomad::new(lab) };
        let _consul = Consul::start(lab);
        let rejoin = Rejoin::nomad(lab, "splay = '0s'");
        let (server, _client) = (nomad.server("127.0.0.2"), nomad.client());
        rejoin.await_health(200, "nomad: joined");
        drop(server);
        rejoin.await_problem("servers_unreachable", "next heartbeat will fail");
        nomad.server("127.0.0.3").await_client();
        assert!(!lab.read("rejoin.log").contains("heartbeat_stale"));
    });
}

#[test]
fn a_client_under_mutual_tls_follows_its_server() {
    lab(&["consul", "nomad", "openssl"], |lab| {
        lab.make_ca("ca");
        let with_tls = |role: &str| {
            lab.make_cert(role, "ca", "/CN=nomad", &format!("DNS:{role}.global.nomad"));
            let [ca, cert, key] = ["ca.crt", &format!("{role}.crt"), &format!("{role}.key")]
                .map(|name| lab.path(name));
            Nomad::new(lab).with(&format!(
                r#"tls {{ http = true, rpc = true, verify_server_hostname = true, verify_https_client = true,
                    ca_file = "{ca}", cert_file = "{cert}", key_file = "{key}" }}"#
            ))
        };
        let (servers, clients) = (with_tls("server"), with_tls("client"));
        let _consul = Consul::start(lab);
        let server = servers.launch_server("server", "127.0.0.2", 1, &[]);
        let plain = Rejoin::nomad(lab, "agent_config = []");
        let _client = clients.client();
        plain.await_health(429, "nomad: unknown agent_unreachable: ");
        plain.await_problem("agent_unreachable", "https://");
        drop(plain);

        let mut command = lab.command(&["run"]);
        command.env("NOMAD_CACERT", "ca.crt").env("NOMAD_TLS_SERVER_NAME", "client.global.nomad");
        command.env("NOMAD_CLIENT_CERT", "client.crt").env("NOMAD_CLIENT_KEY", "client.key");
        let rejoin = Rejoin::spawn(
            lab,
            "rejoin",
            command.env("NOMAD_ADDR", "http://127.0.0.2:4646"),
            "127.0.0.1:4649",
        );
        rejoin.await_health(200, "nomad: joined");
        drop(server);
        rejoin.await_problem("heartbeat_stale", "");
        servers.relocate(&[("server", "127.0.0.3")]);
        let _server = servers.launch_server("server", "127.0.0.3", 1, &[]);
        rejoin.await_health(200, "nomad: joined");
    });
}

#[test]
fn a_cluster_that_consul_lists_only_after_the_join_is_remembered() {
    lab(AGENTS, |lab| {
        let (nomad, consul) = (Nomad::new(lab), Consul::start(lab));
        let server = nomad.with("consul { auto_advertise = false }").server("127.0.0.2");
        let _client = nomad.with("client { servers = [\"127.0.0.2\"] }").client();
        server.await_client();
        let _rejoin = Rejoin::nomad(lab, "");
        until("the first survey", || lab.read("server.log").contains("/v1/status/peers"));
        consul.list_server("127.0.0.2", "passing");
        until("the memory", || lab.read("state/nomad.cluster.json").contains("127.0.0.2"));
    });
}
