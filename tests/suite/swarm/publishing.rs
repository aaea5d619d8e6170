//! Several managers publish one swarm.

use serde_json::Value;

use super::{
    PLAIN_PUBLISH, Swarm, await_first_reason, await_managers_word, passing, published_token, record,
};
use crate::lab::docker::{HUB, NEEDS};
use crate::lab::{holds_for, lab, until};

#[test]
#[ignore = "needs root: make test-system"]
fn managers_come_and_go_without_restarts_or_fights() {
    lab(NEEDS, |lab| {
        let Swarm { consul, manager, rejoin, publisher, worker: _worker } = Swarm::joined(lab, "");
        let second = lab.docker_host(3);
        assert_eq!(second.join(&manager.ip, &manager.token("Worker")), Value::Null);
        let second_publisher = second.rejoin(PLAIN_PUBLISH);
        await_managers_word(&second_publisher);
        assert_eq!(passing(&consul), ["10.77.0.1"]);

        manager.set_role(&second, "manager");
        until("both to be registered", || passing(&consul) == ["10.77.0.1", "10.77.0.3"]);
        let keys = || consul.call("GET", "kv/rejoin/?recurse", "").body;
        until("both to be on record", || {
            consul.call("GET", "kv/rejoin/swarm-manager/cluster?raw", "").body.contains("10.77.0.3")
        });
        let settled = keys();
        holds_for(6, "nothing is written", || keys() == settled);

        consul
            .call("PUT", &format!("agent/service/deregister/swarm-manager-{}", manager.id()), "")
            .ok();
        until("it to register again", || passing(&consul).len() == 2);

        second.vanish();
        publisher.await_problem("no_leader", "no quorum");
        rejoin.await_problem("no_leader", "the managers have no quorum");
        await_first_reason(&publisher, "no_leader");
        await_first_reason(&rejoin, "no_leader");
        assert_eq!(passing(&consul), [""; 0]);
        second.reappear();
        await_managers_word(&rejoin);

        manager.set_role(&second, "worker");
        until("it to withdraw", || {
            !consul.call("GET", "agent/services", "").body.contains("10.77.0.3")
        });
        until("the first to pass", || passing(&consul) == ["10.77.0.1"]);
        drop(publisher);
        until("the check to expire", || passing(&consul).is_empty());
        rejoin.await_health(429, "swarm: degraded no_healthy_server");
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_manager_publishes_over_a_unix_socket() {
    lab(NEEDS, |lab| {
        let manager = lab.docker_host(1);
        let socket = format!("unix://{}", lab.path("consul.sock"));
        let consul = lab.hub_consul(&format!("addresses {{ http = \"{HUB} {socket}\" }}"));
        manager.init();
        let _publisher =
            manager.rejoin(&format!("{PLAIN_PUBLISH}\n[consul]\naddress = '{socket}'"));
        until("it to pass", || passing(&consul) == ["10.77.0.1"]);
        until("its record", || {
            record(&consul, &format!("nodes/{}", manager.id()))["state"] == "ready"
        });
        assert_eq!(published_token(&consul), manager.token("Worker"));
    });
}
