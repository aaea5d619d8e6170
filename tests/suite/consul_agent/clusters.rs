//! Two clusters with one datacenter name and no gossip key, which any wrong join would merge.

use super::site::{DROP_IN, MEMORY, NAME, QUICK_GOSSIP, Site, member_addresses};
use super::{JOINS, NEW, OLD, leader};
use crate::lab::consul::Consul;
use crate::lab::rejoin::Rejoin;
use crate::lab::{holds_for, lab, until};

const AGENT: &str = "127.0.0.1";
const LEFT: u8 = 3;

#[test]
fn the_own_cluster_is_joined_at_once_wherever_it_is_and_another_only_on_adopt() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let launch_own = |ip| {
            let flags = ["-server", "-bootstrap", "-node", "consul-own", "-data-dir", "own"];
            Consul::launch(lab, ip, &flags, "")
        };
        let own = launch_own(OLD[0]);
        let other = site.launch_servers(&NEW[..1], "connect { enabled = true }").remove(0).ready();
        let agent = site.client(QUICK_GOSSIP);
        site.point_name_at(&OLD[..1]);
        site.configure(&format!("fallback = [{NAME:?}]"));
        let rejoin = Rejoin::start(lab);
        until("the server's ID", || lab.read(MEMORY).contains("server:"));
        let flags = ["-data-dir", "peer", "-retry-join", AGENT];
        let peer = Consul::launch(lab, OLD[2], &flags, QUICK_GOSSIP).ready();

        drop(own);
        site.point_name_at(&NEW[..1]);
        rejoin.await_problem("unknown_cluster", "have been gone for 5m");
        drop(peer);
        rejoin.await_problem("unknown_cluster", "the fault may be in this host's network");
        // The server has moved with its data, and neither it nor the wiped agent knows the other.
        drop((agent, rejoin));
        lab.sh("rm -r own/serf client-data");
        let own = launch_own(OLD[1]);
        let agent = site.client(QUICK_GOSSIP);
        site.point_name_at(&[OLD[1], NEW[0]]);
        let rejoin = Rejoin::start(lab);
        until("the new address", || lab.read(MEMORY).contains(OLD[1]));
        assert_eq!(member_addresses(&other), [NEW[0]]);

        // The agent meets a server that rejoin never sees.
        drop(rejoin);
        let flags = ["-server", "-data-dir", "unseen", "-retry-join", AGENT];
        let unseen = Consul::launch(lab, OLD[2], &flags, "");
        until("the further server", || member_addresses(&agent).contains(&OLD[2].to_owned()));
        drop((own, unseen));
        let rejoin = Rejoin::start(lab);
        rejoin.await_problem("unknown_cluster", "127.0.0.5:8300");
        lab.rejoin(&["adopt", "consul_agent"]).expect_code(0).says(NEW[0]);
        until("the old servers to be forgotten", || member_addresses(&agent) == [AGENT, NEW[0]]);
        until("the new cluster's CA", || lab.read(MEMORY).contains("ca:"));
    });
}

#[test]
fn an_agent_that_is_pointed_elsewhere_is_not_brought_back() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let old = site.servers(&OLD[..1]);
        // An earlier release kept the servers here.
        lab.write(DROP_IN, format!("retry_join = [{:?}]", OLD[0]));
        let agent = site.client(QUICK_GOSSIP);
        site.configure(&format!("fallback = [{:?}]\ndead_after = '1s'", OLD[0]));
        let rejoin = Rejoin::start(lab);
        site.await_drop_in(&[]);
        until("the cluster to be remembered", || lab.read(MEMORY).contains(OLD[0]));

        // Otherwise the old server would gossip with whatever has the agent's address next.
        agent.call("PUT", "agent/leave", "");
        until("the agent to have left", || {
            let members = old[0].call("GET", "agent/members", "").json();
            members.as_array().unwrap().iter().any(|it| it["Addr"] == AGENT && it["Status"] == LEFT)
        });
        drop(agent);
        lab.sh("rm -r client-data");
        let agent = site.client(&format!("retry_join = [{:?}]", NEW[0]));
        rejoin.await_problem("unknown_cluster", "retry_join has changed");
        assert_eq!(rejoin.metric(JOINS), 0.0);
        drop(rejoin);
        let rejoin = Rejoin::start(lab);
        rejoin.await_problem("unknown_cluster", "retry_join has changed");
        let new = site.launch_servers(&NEW[..1], "");
        holds_for(2, "the agent stays out of its old cluster", || {
            !member_addresses(&agent).contains(&OLD[0].to_owned())
        });
        until("the new cluster", || leader(&agent) == "127.0.0.5:8300");
        assert_eq!(member_addresses(&new[0]), [AGENT, NEW[0]]);
    });
}

#[test]
fn an_agent_that_was_never_seen_gets_fallback_unless_it_has_a_retry_join() {
    lab(&[], |lab| {
        let site = Site::plain(lab);
        site.configure("fallback = ['127.0.0.5', '::1']");
        lab.rejoin(&["once"]).says("agent_unreachable");
        site.await_drop_in(&["127.0.0.5", "[::1]:8301"]);
        lab.write("consul.d/own.json", r#"{"retry_join": ["127.0.0.2"]}"#);
        lab.rejoin(&["once"]);
        site.await_drop_in(&[]);
    });
}
