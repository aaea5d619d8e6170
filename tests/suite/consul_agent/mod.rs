//! `[consul_agent]` and `consul_agent_stranded`, against real Consul servers and a real client.

mod agent_config;
mod clusters;
mod proof;
mod site;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use site::{DROP_IN, MEMORY, NAME, QUICK_GOSSIP, RECOVERY_TOKEN, Site, member_addresses};

use crate::lab::consul::{Consul, MASTER_TOKEN};
use crate::lab::rejoin::{Rejoin, reasons};
use crate::lab::{holds_for, lab, until};

const OLD: [&str; 3] = ["127.0.0.2", "127.0.0.3", "127.0.0.4"];
const NEW: [&str; 3] = ["127.0.0.5", "127.0.0.6", "127.0.0.7"];
const JOINS: &str = r#"rejoin_reloads_total{result="ok""#;

fn leader(agent: &Consul) -> String {
    agent.call("GET", "status/leader", "").json().as_str().unwrap_or_default().to_owned()
}

fn is_stranded(agent: &Consul) -> bool {
    agent.call("GET", "status/leader", "").body.contains("No known Consul servers")
}

#[test]
fn a_stranded_agent_is_named_on_every_target_and_joined_by_its_own_retry_join() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        site.point_name_at(&OLD[..1]);
        let old = site.servers(&OLD[..1]);
        let agent = site.client(&format!("retry_join = [{NAME:?}]\n{QUICK_GOSSIP}"));
        lab.write("t.j2", "{{ servers | length }}");
        site.configure(
            "dead_after = '1s'\n[template.t]\nservice = 'consul'\nsource = 't.j2'\nfile = 't.out'",
        );
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "consul_agent: joined");
        site.await_drop_in(&[]);
        lab.rejoin(&["doctor"]).expect_code(0).says("the agent reaches 127.0.0.2:8300");

        lab.rejoin(&["pause", "consul_agent"]).expect_code(0);
        drop(old);
        for target in [0, 1] {
            until("each target to name the cause", || {
                let status = rejoin.get("/status").json();
                let reasons = reasons(&status["targets"][target]);
                reasons.starts_with(&["consul_agent_stranded"])
                    && !reasons.contains(&"consul_unreachable")
            });
        }
        lab.rejoin(&["doctor"]).expect_code(1).says("consul_agent_stranded");
        let _new = site.servers(&NEW[..1]);
        site.point_name_at(&NEW[..1]);
        rejoin.await_end_of("servers_unreachable");
        lab.rejoin(&["once", "--dry-run"]);
        assert!(is_stranded(&agent));

        lab.rejoin(&["resume"]).expect_code(0);
        rejoin.await_health(200, "consul_agent: joined");
        assert_eq!(leader(&agent), "127.0.0.5:8300");
        until("the old server to be forgotten", || {
            member_addresses(&agent) == ["127.0.0.1", NEW[0]]
        });
        assert_eq!(rejoin.metric(JOINS), 1.0);
    });
}

#[test]
#[ignore = "waits for two checks of the file, 12 s apart: make test-system"]
fn a_drop_in_that_is_purged_twice_warns() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let _servers = site.servers(&OLD[..1]);
        let _agent = site.client(&format!("retry_join = [{:?}]", OLD[0]));
        site.configure("");
        let rejoin = Rejoin::start(lab);
        site.await_drop_in(&[]);
        for _ in 0..2 {
            assert_eq!(rejoin.warning("file_keeps_vanishing"), None);
            lab.remove(DROP_IN);
            site.await_drop_in(&[]);
        }
        rejoin.await_health(200, "consul_agent: joined\nwarning file_keeps_vanishing: ");
    });
}

#[test]
fn mistakes_in_the_section_are_named() {
    lab(&[], |lab| {
        for (section, words) in [
            ("fallback = ['provider=aws secret_access_key=hunter2']", "Consul's own retry_join"),
            ("fallback = ['a b']", "expected HOST"),
            ("fallback = ['exec=']", "needs a program"),
            ("dead_after = '0s'", "from 1s"),
            ("file = 'join.conf'", ".hcl or .json"),
            ("datacenters = ['dc2']", "only its own datacenter"),
            ("[consul]\naddress = '192.0.2.1'", "needs the Consul agent on this host"),
        ] {
            lab.configure(&format!("[consul_agent]\n{section}"));
            let refusal = lab.rejoin(&["validate"]).expect_code(2).says(words);
            assert!(!refusal.stderr.contains("hunter2"));
        }
    });
}

#[test]
fn an_agent_that_waits_for_a_silent_server_is_not_blamed_and_a_frozen_one_is() {
    lab(&["consul", "nft"], |lab| {
        let site = Site::plain(lab);
        let _server = site.servers(&OLD[..1]);
        let agent = site.client(&format!("retry_join = [{:?}]", OLD[0]));
        agent.put("agent/service/register", &json!({"Name": "first"}));
        until("the first sync", || {
            agent.call("GET", "catalog/services", "").body.contains("first")
        });
        lab.black_hole(OLD[0]);
        let register = ["services", "register", "-name", "second"];
        let _change = lab.spawn("register", Command::new("consul").args(register));
        until("the change to block the agent", || {
            let mut stream = TcpStream::connect("127.0.0.1:8500").unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
            stream.write_all(b"GET /v1/agent/self HTTP/1.0\r\n\r\n").unwrap();
            stream.read_exact(&mut [0]).is_err()
        });
        site.configure("");
        let rejoin = Rejoin::start(lab);
        rejoin.await_problem("servers_unreachable", "no answer from its servers");
        holds_for(3, "the agent is not blamed", || !rejoin.has("agent_unreachable"));
        agent.process.signal(Signal::STOP);
        rejoin.await_problem("agent_unreachable", "no answer in time");
    });
}

#[test]
#[ignore = "starts seven agents; run make test-system"]
fn black_holed_servers_are_restored_under_acls_and_tls_before_gossip_notices() {
    lab(&["consul", "nft", "openssl"], |lab| {
        let site = Site::locked(lab);
        site.point_name_at(&OLD);
        let old = site.servers(&OLD);
        let named = format!("{NAME}:9301");
        site.configure(&format!("fallback = [{named:?}]"));
        // A change of rejoin's own check would block the agent until gossip notices.
        lab.write(
            "rejoin.toml",
            lab.read("rejoin.toml").replace("[consul]", "[consul]\nregister = false"),
        );
        let rejoin = Rejoin::start(lab);
        // The drop-in is all that this agent has.
        site.await_drop_in(&[&named]);
        let agent = site.client_with_hidden_locks();
        rejoin.await_health(200, "consul_agent: joined");
        until("the warning", || rejoin.warning("cannot_push").is_some());
        until("the cluster's mark", || lab.read(MEMORY).contains("acl:"));
        site.await_drop_in(&["127.0.0.2:9301", "127.0.0.3:9301", "127.0.0.4:9301"]);
        drop(rejoin);
        lab.write("consul-agent-token", RECOVERY_TOKEN);
        let rejoin = Rejoin::start(lab);
        rejoin.await_status(60, "the agent's ID", |target| target["node_id"].is_string());
        rejoin.await_health(200, "consul_agent: joined");
        assert_eq!(rejoin.warning("cannot_push"), None);
        site.await_drop_in(&[]);

        let snapshot = |verb: &str, ip: &str| {
            lab.sh(&format!(
                "consul snapshot {verb} -http-addr {ip}:8500 -token {MASTER_TOKEN} saved"
            ));
        };
        snapshot("save", OLD[0]);
        let _new = site.servers(&NEW);
        snapshot("restore", NEW[0]);
        site.point_name_at(&NEW);
        OLD.iter().for_each(|ip| lab.black_hole(ip));
        drop(old);
        until("a join", || rejoin.metric(JOINS) > 0.0);
        let members = agent.call_with(RECOVERY_TOKEN, "GET", "agent/members", "").json();
        let is_old_and_alive =
            |it: &&serde_json::Value| OLD.iter().any(|ip| it["Addr"] == *ip) && it["Status"] == 1;
        assert_ne!(members.as_array().unwrap().iter().filter(is_old_and_alive).count(), 0);
        rejoin.await_health(200, "consul_agent: joined");
        until("the new leader", || NEW.iter().any(|ip| leader(&agent) == format!("{ip}:9300")));
        if rejoin::system::sockets::can_close().is_ok() {
            assert!(rejoin.metric("rejoin_connections_closed_total") > 0.0);
        }
        assert!(!lab.read("rejoin.log").contains(RECOVERY_TOKEN));
    });
}

#[test]
#[ignore = "starts six agents; run make test-system"]
fn only_one_cluster_of_our_datacenter_with_a_leader_is_joined() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let agent = site.client("");
        // It passes calls for our datacenter on to a server that has a leader.
        let federated = format!(
            "datacenter = \"far\", retry_join_wan = [{:?}], retry_interval_wan = \"100ms\"",
            OLD[0]
        );
        let foreign = site.launch_servers(&["127.0.0.8"], &federated);
        let _unelected = site.launch_servers(&["127.0.0.9"], "bootstrap_expect = 3");
        let _clusters = [site.servers(&OLD[..1]), site.servers(&NEW[..1])];
        until("the federation", || {
            foreign[0].call("GET", "status/leader?dc=dc1", "").body.contains(OLD[0])
        });
        lab.write("printed", "");
        site.configure(&format!("fallback = [{NAME:?}, 'exec=cat {}']", lab.path("printed")));
        let rejoin = Rejoin::start(lab);
        for (ips, reason, words) in [
            (&["127.0.0.8"][..], "servers_unreachable", "another datacenter"),
            (&["127.0.0.9"], "no_leader", "127.0.0.9:8300"),
            (&[OLD[0], NEW[0]], "several_clusters", "127.0.0.2:8300, 127.0.0.5:8300"),
        ] {
            site.point_name_at(ips);
            rejoin.await_problem(reason, words);
            let members = agent.call("GET", "agent/members", "").json();
            assert_eq!(members.as_array().unwrap().len(), 1, "{reason}");
        }
        drop(rejoin);

        site.point_name_at(&[]);
        lab.write("printed", "warning: use 127.0.0.5\n");
        lab.remove(DROP_IN);
        lab.rejoin(&["once", "--dry-run"]).says("retry_join");
        assert!(is_stranded(&agent) && !lab.exists(DROP_IN));
        lab.rejoin(&["once"]).expect_code(0);
        assert_eq!(leader(&agent), "127.0.0.5:8300");
        assert!(lab.read(MEMORY).contains(NEW[0]));
    });
}

#[test]
#[ignore = "waits on a silent server; run make test-system"]
fn a_long_poll_to_a_silent_server_does_not_hide_that_the_agent_is_stranded() {
    lab(&["consul", "nft"], |lab| {
        let site = Site::plain(lab);
        let server = site.servers(&OLD[..1]);
        server[0].list_server("127.0.0.20", "passing");
        let agent = site.client(&format!("retry_join = [{:?}]\n{QUICK_GOSSIP}", OLD[0]));
        until("a leader", || !leader(&agent).is_empty());
        let rejoin = Rejoin::nomad(lab, "[swarm]\nsocket = 'no-docker.sock'");
        lab.await_drop_in(&["127.0.0.20"]);
        holds_for(1, "the long poll is quiet", || !rejoin.has("consul_unreachable"));
        lab.black_hole(OLD[0]);
        // The agent's own keep-alive would end the poll 40 s after it connected.
        rejoin.await_status(25, "the cause", |it| reasons(it).contains(&"consul_agent_stranded"));
        let swarm = r#"rejoin_problem{reason="consul_agent_stranded",target="swarm"} 1"#;
        until("Swarm to say so too", || rejoin.get("/metrics").body.contains(swarm));
    });
}

#[test]
#[ignore = "starts three agents; run make test-system"]
fn servers_that_rejoin_cannot_question_wait_for_adopt_and_a_refused_join_for_a_restart() {
    lab(&["consul", "openssl"], |lab| {
        let site = Site::locked(lab);
        let old = site.servers(&OLD[..1]);
        site.point_name_at(&OLD[..1]);
        let agent = site.client(&format!("retry_join = [\"{NAME}:9301\"]\n{QUICK_GOSSIP}"));
        lab.write("token", old[0].token(r#"agent_prefix "" { policy = "read" }"#).secret);
        // Over plain HTTP, rejoin has no certificate with which to question a server.
        lab.configure(&format!(
            "[consul_agent]\nfile = '{DROP_IN}'\ntoken_file = 'token'\nfallback = ['{NAME}:9301']\ndead_after = '1s'"
        ));
        let rejoin = Rejoin::start(lab);
        rejoin.await_status(60, "the agent's ID", |target| target["node_id"].is_string());
        until("the warning", || rejoin.warning("cannot_push").is_some());
        until("the memory", || lab.read(MEMORY).contains(OLD[0]));
        site.await_drop_in(&[]);

        drop(old);
        until("the agent to give up", || is_stranded(&agent));
        let _new = site.servers(&NEW[..1]);
        site.point_name_at(&NEW[..1]);
        rejoin.await_problem("unknown_cluster", "do not tell rejoin which cluster");
        lab.rejoin(&["adopt", "consul_agent"]).expect_code(0);
        rejoin.await_problem("agent_denied", "refused the token");
        site.await_drop_in(&["127.0.0.5:9301"]);
        assert!(rejoin.has("consul_agent_stranded") && is_stranded(&agent));
        lab.write("token", RECOVERY_TOKEN);
        rejoin.await_health(200, "consul_agent: joined");
        site.await_drop_in(&[]);
        until("the warning to end", || rejoin.warning("cannot_push").is_none());
    });
}
