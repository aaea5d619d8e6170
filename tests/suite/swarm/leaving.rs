//! Docker says `active` through all of these.

use serde_json::Value;

use super::{
    LEAVE, PAST_DEAD_AFTER, PLAIN_PUBLISH, Swarm, adopt, await_hint, await_managers_word, owner,
};
use crate::lab::docker::NEEDS;
use crate::lab::{holds_for, lab, until};

#[test]
#[ignore = "needs root: make test-system"]
fn dead_managers_and_a_removal_show_and_a_removal_is_never_undone() {
    lab(NEEDS, |lab| {
        let Swarm { manager, worker, rejoin, consul, publisher } = Swarm::joined(lab, LEAVE);
        let id = worker.id();
        manager.vanish();
        rejoin.await_health(503, "swarm: not_joined no_healthy_server");
        rejoin.await_problem("servers_unreachable", "every manager that this node knows is gone");
        assert_eq!(worker.state(), "active");
        manager.reappear();
        await_managers_word(&rejoin);

        assert_eq!(
            manager.api("DELETE", &format!("/nodes/{id}?force=true"), &Value::Null),
            Value::Null
        );
        rejoin.await_health(503, "swarm: not_joined node_removed");
        assert_eq!(worker.state(), "active");

        // Not even for a new swarm, with a rejoin that has restarted.
        until("the removal to be saved", || {
            lab.read("h2/state/swarm.membership.json").contains(&id)
        });
        drop(rejoin);
        manager.leave();
        manager.init();
        adopt(&manager, &publisher);
        let rejoin = worker.rejoin(LEAVE);
        rejoin.await_health(503, "swarm: not_joined node_removed");
        until("the new swarm to have the name", || owner(&consul) == manager.cluster());
        holds_for(PAST_DEAD_AFTER, "it stays out", || worker.id() == id);
        worker.leave();
        await_managers_word(&rejoin);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_re_created_swarm_is_reported_and_repaired_only_with_allow_leave() {
    lab(NEEDS, |lab| {
        let Swarm { manager, worker, rejoin, consul: _consul, publisher } =
            Swarm::joined(lab, "dead_after = '10s'");
        let id = worker.id();
        manager.leave();
        manager.init();
        adopt(&manager, &publisher);
        rejoin.await_problem("wrong_cluster", "is not in the published swarm");
        assert_eq!(rejoin.get("/health").code, 503);
        await_hint(&rejoin, "allow_leave");
        holds_for(PAST_DEAD_AFTER, "it does not leave", || {
            worker.id() == id && worker.state() == "active"
        });

        // A short remove_after is no reason to leave.
        drop(rejoin);
        let rejoin = worker.rejoin("allow_leave = true\nremove_after = '1s'");
        await_hint(&rejoin, "dead_after");
        holds_for(8, "it waits", || worker.id() == id);

        drop(rejoin);
        let rejoin = worker.rejoin(LEAVE);
        await_managers_word(&rejoin);
        manager.await_ready(&worker);
        assert_ne!(worker.id(), id);
        assert_eq!(rejoin.metric("rejoin_restarts_total{result=\"ok\""), 1.0);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_worker_whose_managers_were_all_replaced_rejoins_and_a_consul_outage_changes_nothing() {
    lab(NEEDS, |lab| {
        let Swarm { manager, mut worker, rejoin, consul, publisher } = Swarm::joined(lab, LEAVE);
        let id = worker.id();
        drop(consul);
        rejoin.await_health(429, "swarm: degraded consul_unreachable");
        assert!(rejoin.target()["evidence"].as_str().unwrap().starts_with("local evidence only"));
        manager.vanish();
        rejoin.await_problem("servers_unreachable", "is gone");
        holds_for(PAST_DEAD_AFTER, "it does not leave", || worker.id() == id);
        manager.reappear();
        // This Consul knows nothing, so all is registered and published again.
        let _consul = lab.hub_consul("");
        await_managers_word(&rejoin);

        // The worker must not learn of the new manager, so it is down while that takes over.
        worker.stop_docker();
        let successor = lab.docker_host(3);
        assert_eq!(successor.join(&manager.ip, &manager.token("Manager")), Value::Null);
        let _second_publisher = successor.rejoin(PLAIN_PUBLISH);
        successor.set_role(&manager, "worker");
        publisher.await_health(200, "swarm: joined");
        await_managers_word(&publisher);
        worker.start_docker();
        until("a new identity", || ![String::new(), id.clone()].contains(&worker.id()));
        await_managers_word(&rejoin);
        successor.await_ready(&worker);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_manager_in_error_state_keeps_its_raft_data() {
    lab(NEEDS, |lab| {
        let [live, mut broken] = lab.docker_hosts([1, 2]);
        let _consul = lab.hub_consul("");
        live.init();
        broken.init();
        let _publisher = live.rejoin(PLAIN_PUBLISH);
        broken.stop_docker();
        // It cannot listen on an address that it does not have.
        lab.sh("sed -i s/0.0.0.0:2377/10.77.0.99:2377/ h2/data/swarm/docker-state.json");
        broken.start_docker();
        until("the error state", || broken.state() == "error");
        assert_eq!(broken.get("/info")["Swarm"]["ControlAvailable"], false);

        // Even a record of a join of ours does not let it be cleared.
        lab.write(
            "h2/state/swarm.membership.json",
            r#"{"version":1,"started_join":true,"was_manager":false}"#,
        );
        let rejoin = broken.rejoin(LEAVE);
        await_hint(&rejoin, "never leaves");
        holds_for(PAST_DEAD_AFTER, "the data stays", || {
            lab.exists("h2/data/swarm/raft/wal-v3-encrypted") && broken.state() != "inactive"
        });
        assert_eq!(rejoin.get("/health").code, 503);
    });
}
