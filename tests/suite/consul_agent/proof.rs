//! The agent reaches a leader in most of these, and the servers do not count it. Each cause is named
//! in the first line of `/health`.

use rustix::process::Signal;
use serde_json::json;

use super::site::{MEMORY, NAME, QUICK_GOSSIP, RECOVERY_TOKEN, Site};
use super::{NEW, OLD};
use crate::lab::consul::{ACLS, Consul, MASTER_TOKEN, node_name};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, shipped, until};

const JOIN: &str = r#"retry_join = ["127.0.0.2"]"#;
const WEB: &str = r#"services { name = "web", port = 80 }"#;
const KEY: &str = r#"encrypt = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s=""#;
const OTHER_KEY: &str = r#"encrypt = "aUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s=""#;
const ID: &str = r#"node_id = "11111111-2222-3333-4444-555555555555""#;

fn server(site: &Site, hcl: &str) -> Consul {
    site.launch_servers(&OLD[..1], hcl).remove(0).ready()
}

fn start(site: &Site, lab: &Lab, config: &str) -> Rejoin {
    site.configure(config);
    Rejoin::start(lab)
}

#[track_caller]
fn expect_line(rejoin: &Rejoin, start: &str, words: &str) {
    rejoin.await_status(90, &format!("{start} with {words:?}"), |_| {
        let health = rejoin.get("/health").body;
        let line = health.lines().next().unwrap_or_default();
        line.starts_with(&format!("consul_agent: {start}: ")) && line.contains(words)
    });
}

#[test]
fn a_gossip_key_or_datacenter_that_differs_and_a_dead_end_in_retry_join_are_named() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let _server = server(&site, KEY);
        let rejoin = start(&site, lab, "");
        let out = "not_joined consul_agent_stranded";
        for (hcl, cause, words) in [
            (JOIN.to_owned(), "not_joined gossip_failed", "has no gossip key"),
            (format!("{JOIN}\n{OTHER_KEY}"), "not_joined gossip_failed", "is not the one"),
            (
                format!("{JOIN}\n{KEY}\ndatacenter = \"far\""),
                "not_joined gossip_failed",
                "another datacenter",
            ),
            (format!("retry_join = [{NAME:?}]"), out, "does not resolve"),
            (r#"retry_join = ["127.0.0.2:9"]"#.to_owned(), out, "no answer on the gossip port"),
        ] {
            lab.sh("rm -rf client-data");
            let agent = site.client(&hcl);
            expect_line(&rejoin, cause, words);
            lab.rejoin(&["doctor"]).expect_code(1).says(words);
            drop(agent);
            rejoin.await_problem("agent_unreachable", "");
        }
    });
}

#[test]
fn a_name_or_an_id_that_another_agent_has_is_named() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let server = server(&site, "");
        let rejoin = start(&site, lab, "");
        let name = node_name("127.0.0.1");
        let flags = ["-data-dir", "first", "-node", &name];
        let _first = Consul::launch(lab, "127.0.0.3", &flags, JOIN);
        let _second =
            Consul::launch(lab, "127.0.0.4", &["-data-dir", "second"], &format!("{JOIN}\n{ID}"));
        until("both to be listed", || {
            server.call("GET", "catalog/nodes", "").json()[2].is_object()
        });

        let agent = site.client(JOIN);
        expect_line(&rejoin, "not_joined duplicate_node", "taken by another agent, at 127.0.0.3");
        lab.rejoin(&["doctor"]).expect_code(1).says("duplicate_node");
        drop(agent);
        lab.sh("rm -r client-data");
        let _agent = site.client(&format!("{JOIN}\n{ID}"));
        expect_line(&rejoin, "not_joined duplicate_node", "node ID");
    });
}

#[test]
fn a_node_that_gossip_cannot_reach_is_not_joined_between_its_failures() {
    lab(&["consul", "nft"], |lab| {
        let site = Site::plain(lab);
        let server = server(&site, QUICK_GOSSIP);
        let agent = site.client(JOIN);
        let rejoin = start(&site, lab, "");
        rejoin.await_health(200, "consul_agent: joined");
        let is_alive = || {
            let checks = format!("health/node/{}", node_name("127.0.0.1"));
            server.call("GET", &checks, "").json()[0]["Status"] == "passing"
        };

        let block = "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; \
            add rule ip wall in ip daddr 127.0.0.1 th dport 8301 drop'";
        lab.sh(block);
        expect_line(&rejoin, "not_joined node_failed", "gossip port 8301");
        lab.sh("nft delete table ip wall");
        agent.call("PUT", "agent/join/127.0.0.2", "").ok();
        until("the node to be alive", is_alive);
        holds_for(3, "it is not trusted yet", || rejoin.get("/health").code == 503);
        until("rejoin to see that", || {
            rejoin.get("/health").body.contains("less than a minute ago")
        });
        lab.sh(block);
        expect_line(&rejoin, "not_joined gossip_failed", "gossip port 8301");
    });
}

#[test]
fn an_agent_token_that_cannot_sync_is_named_and_a_hidden_node_only_warns() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let dc = r#"primary_datacenter = "dc1""#;
        let server = server(&site, &format!("{ACLS}\n{dc}"));
        until("ACLs", || server.call("GET", "acl/policies", "").code == 200);
        let grant = |rules: &str| lab.write("consul-token", server.token(rules).secret);
        grant(&shipped("deploy/policies/consul-host.hcl"));
        lab.write("consul-agent-token", RECOVERY_TOKEN);
        let unknown = "bbbbbbbb-1111-2222-3333-444444444444";
        let tokens = format!(
            "agent_master = {RECOVERY_TOKEN:?}, agent = {unknown:?}, default = {unknown:?}"
        );
        let acls =
            format!(r#"acl {{ enabled = true, default_policy = "deny", tokens {{ {tokens} }} }}"#);
        let agent = site.client(&format!("{JOIN}\n{WEB}\n{dc}\n{acls}"));
        let rejoin = start(&site, lab, "");
        expect_line(&rejoin, "not_joined sync_failed", "services: web; the servers do not know");
        drop(rejoin);
        lab.rejoin(&["doctor"]).expect_code(1).says("sync_failed");
        let rejoin = Rejoin::start(lab);

        for kind in ["agent", "default"] {
            let body = json!({"Token": MASTER_TOKEN}).to_string();
            agent.call_with(RECOVERY_TOKEN, "PUT", &format!("agent/token/{kind}"), &body).ok();
        }
        rejoin.await_status(90, "joined", |target| target["state"] == "joined");
        assert_eq!(rejoin.warning("proof_denied"), None);

        drop(rejoin);
        let only_servers = format!("node {:?} {{ policy = \"read\" }}", node_name(OLD[0]));
        grant(&format!("service \"consul\" {{ policy = \"read\" }}\n{only_servers}"));
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "consul_agent: joined\nwarning proof_denied: ");
        assert!(rejoin.warning("proof_denied").unwrap().contains("node_prefix"));
    });
}

#[test]
fn checks_that_change_on_other_nodes_cost_this_host_nothing() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let server = server(&site, "");
        let _agent = site.client(JOIN);
        site.configure("");
        let rejoin = Rejoin::spawn(
            lab,
            "rejoin",
            &mut lab.command(&["run", "--log-level=trace"]),
            "127.0.0.1:4649",
        );
        rejoin.await_health(200, "consul_agent: joined");
        let requests =
            || lab.read("rejoin.log").matches("this node in the catalog: started").count();
        until("the first sync", || lab.read("rejoin.log").contains("was_synced: true"));
        let (before, mut statuses) = (requests(), ["passing", "critical"].into_iter().cycle());
        holds_for(15, "the node is seldom asked for", || {
            server.list_server("127.0.0.9", statuses.next().unwrap());
            requests() <= before + 3
        });
    });
}

#[test]
fn a_rate_limit_is_no_news() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let _server = server(&site, "");
        let agent = site.client(&format!("{JOIN}\nlimits {{ rpc_rate = 2, rpc_max_burst = 40 }}"));
        let rejoin = start(&site, lab, "");
        rejoin.await_health(200, "consul_agent: joined");
        let spend = || (0..5).any(|_| agent.call("GET", "status/leader", "").code == 429);
        until("the limit to be reached", spend);
        holds_for(12, "the agent is joined", || {
            spend();
            rejoin.get("/health").code == 200
        });
    });
}

#[test]
fn the_servers_gossip_port_comes_from_retry_join_and_is_named_when_it_is_blocked() {
    lab(&["consul", "nft"], |lab| {
        let site = Site::plain(lab);
        let old = server(&site, "");
        let _agent = site.client(&format!(
            "ports {{ serf_lan = 9301 }}, retry_join = [\"127.0.0.2:8301\"]\n{QUICK_GOSSIP}"
        ));
        let rejoin = start(&site, lab, "fallback = ['127.0.0.5']\ndead_after = '1s'");
        until("the memory", || lab.read(MEMORY).contains(OLD[0]));

        lab.sh(
            "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; \
            add rule ip wall in ip daddr 127.0.0.5 tcp dport 8301 reject with tcp reset'",
        );
        drop(old);
        let _new = site.launch_servers(&NEW[..1], "retry_join = []");
        expect_line(&rejoin, "not_joined gossip_failed", "gossip port 8301");
        lab.sh("nft delete table ip wall");
        rejoin.await_health(200, "consul_agent: joined");
    });
}

#[test]
fn a_certificate_counts_as_renewed_only_once_the_agent_has_loaded_it() {
    lab(&["consul", "openssl"], |lab| {
        let site = Site::plain(lab);
        let _server = server(&site, "");
        lab.make_ca("ca");
        lab.make_nomad_cert("own", "ca", "client.global", -1..1);
        lab.make_nomad_cert("ours", "ca", "client.global", -1..90);
        let [ca, cert, key] = ["ca.crt", "own.crt", "own.key"].map(|name| lab.path(name));
        let tls = format!("ca_file = {ca:?}, cert_file = {cert:?}, key_file = {key:?}");
        let agent = site.client(&format!("{JOIN}\n{tls}, ports {{ https = 8501 }}"));
        let ours = "[consul]\naddress = 'https://127.0.0.1:8501'\nca_file = 'ca.crt'\ncert_file = 'ours.crt'\nkey_file = 'ours.key'\nwait = '2s'";
        let rejoin = start(&site, lab, ours);
        let await_warning = |words: &str| {
            until(words, || {
                rejoin.warning("certificate_expiring").is_some_and(|it| it.contains(words))
            });
        };
        await_warning("this host's certificate");
        lab.make_nomad_cert("own", "ca", "client.global", -1..90);
        await_warning("reload Consul");
        agent.process.signal(Signal::HUP);
        until("the warning to end", || rejoin.warning("certificate_expiring").is_none());

        lab.make_nomad_cert("ours", "ca", "client.global", -1..1);
        await_warning("that rejoin uses for Consul");
        let metric = r#"rejoin_certificate_expiry_timestamp_seconds{certificate="consul""#;
        assert!(rejoin.metric(metric) < rejoin.metric(&metric.replace("consul", "client")));
    });
}

#[test]
#[ignore = "slow: make test-system"]
fn auto_encrypt_after_a_rebuild_needs_a_restart() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        lab.sh("consul tls ca create && consul tls cert create -server");
        let tls = r#"ca_file = "consul-agent-ca.pem", verify_outgoing = true, verify_server_hostname = true"#;
        let of_server = format!(
            r#"{tls}, verify_incoming_rpc = true, auto_encrypt {{ allow_tls = true }}, connect {{ enabled = true }}
            cert_file = "dc1-server-consul-0.pem", key_file = "dc1-server-consul-0-key.pem""#
        );
        let old = server(&site, &of_server);
        let of_client = format!("{JOIN}\n{tls}, auto_encrypt {{ tls = true }}\n{QUICK_GOSSIP}");
        let agent = site.client(&of_client);
        let rejoin = start(&site, lab, "fallback = ['127.0.0.5']");
        rejoin.await_health(200, "consul_agent: joined");

        drop(old);
        let _new = site.launch_servers(&NEW[..1], &of_server);
        // The agent keeps its certificate to itself, so rejoin cannot question the servers.
        rejoin.await_problem("unknown_cluster", "127.0.0.5");
        lab.rejoin(&["adopt", "consul_agent"]).expect_code(0);
        expect_line(&rejoin, "not_joined tls_failed", "TLS");
        rejoin.await_problem("restart_needed", "auto_encrypt");
        site.await_drop_in(&["127.0.0.5:8301"]);
        drop(agent);
        let _agent = site.client(&of_client);
        rejoin.await_health(200, "consul_agent: joined");
        site.await_drop_in(&[]);
    });
}
