//! Each mistake has its own reason, and none empties the list.

use rustix::process::Signal;

use super::{AGENTS, Cluster};
use crate::lab::consul::Consul;
use crate::lab::lab;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{DROP_IN, Rejoin};

#[test]
fn a_mistyped_service_a_mistyped_tag_and_failing_servers_keep_the_list() {
    lab(AGENTS, |lab| {
        let Cluster { consul, rejoin, server: _server, client: _client, .. } =
            Cluster::joined(lab, "");
        let file = lab.read(DROP_IN);
        let after = |config: &str, line: &str| {
            lab.configure_nomad(&format!("remove_after = '0s'\n{config}"));
            rejoin.process.signal(Signal::HUP);
            rejoin.await_health(429, &format!("nomad: degraded {line}"));
            assert_eq!(lab.read(DROP_IN), file);
        };
        after(
            "service = 'nomda'",
            r#"no_such_service: "nomda" is not registered, or ACLs hide it; did you mean "nomad"?"#,
        );
        after(
            "tags = ['rcp']",
            r#"no_matching_instance: 3 registered as "nomad", but none has the tag "rcp""#,
        );
        assert!(rejoin.target()["problems"][0]["hint"].as_str().unwrap().contains("\"rpc\""));
        after("min_servers = 2", "too_few_servers: ");
        consul.call("PUT", "agent/check/register", r#"{"Name": "disk", "TTL": "1h"}"#).ok();
        after("", r#"no_healthy_server: no instance of "nomad" is healthy: 1 with failing checks"#);
        assert_eq!(
            rejoin.metric("rejoin_writes_total{result=\"ok\""),
            lab.read("rejoin.log").matches("wrote the file").count() as f64
        );
    });
}

#[test]
fn a_client_in_the_wrong_region_is_told_so_and_gets_no_push() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let _consul = Consul::start(lab);
        let rejoin = Rejoin::nomad(lab, "");
        let _client = nomad.with("region = \"west\"").client();
        let _server = nomad.server("127.0.0.2");
        rejoin.await_health(503, "nomad: not_joined wrong_region: ");
        rejoin
            .await_problem("wrong_region", r#"region "west", but the servers know only "global""#);
        lab.await_drop_in(&["127.0.0.2"]);
        assert_eq!(nomad.pushes(), 0);
    });
}

#[test]
fn a_frozen_client_and_a_stopped_client_are_not_joined_and_a_server_is() {
    lab(AGENTS, |lab| {
        let mut cluster = Cluster::joined(lab, "");
        cluster.client.signal(Signal::STOP);
        cluster.rejoin.await_health(503, "nomad: not_joined agent_unreachable: ");
        assert_eq!(cluster.rejoin.get("/live").code, 200);
        cluster.client.signal(Signal::CONT);
        cluster.rejoin.await_health(200, "nomad: joined");
        cluster.client.kill();
        cluster.rejoin.await_problem("agent_unreachable", "refused");

        lab.configure_nomad("address = '127.0.0.2:4646'");
        cluster.rejoin.process.signal(Signal::HUP);
        cluster.rejoin.await_health(200, "nomad: joined");
    });
}
