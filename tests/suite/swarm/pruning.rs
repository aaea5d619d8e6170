//! The leader removes nodes whose hosts are gone.

use serde_json::Value;

use super::{BOOTSTRAP, LEAVE, await_joined, await_managers_word, record};
use crate::lab::docker::{Host, NEEDS};
use crate::lab::{holds_for, lab, until};

#[test]
#[ignore = "needs root: make test-system"]
fn pruned_hosts_join_again_and_one_that_an_operator_removed_does_not() {
    lab(NEEDS, |lab| {
        let [leader, second, manager, worker, removed, mut alive] =
            lab.docker_hosts([1, 2, 3, 4, 5, 6]);
        let consul = lab.hub_consul("");
        let _agent = alive.consul_agent();
        leader.init();
        let config = format!("{BOOTSTRAP}\nprune_after = '10s'");
        let publishers = [&leader, &second, &manager].map(|host| host.rejoin(&config));
        let workers = [&worker, &removed, &alive].map(|host| host.rejoin(""));
        publishers.iter().for_each(await_joined);
        workers.iter().for_each(await_managers_word);
        until("Consul to know the host", || {
            consul.call("GET", "health/node/h6", "").body.contains("passing")
        });

        let mut gone = [manager, worker, removed];
        let (ids, alive_id) = (gone.each_ref().map(Host::id), alive.id());
        let [_leaders, _seconds, managers] = publishers;
        drop((managers, workers));
        alive.stop_docker();
        gone.iter_mut().for_each(Host::stop_docker);
        let path = format!("/nodes/{}?force=true", ids[2]);
        assert_eq!(leader.api("DELETE", &path, &Value::Null), Value::Null);

        for id in &ids {
            until("the removal to be on record", || {
                record(&consul, &format!("nodes/{id}"))["state"] == "removed"
            });
            assert_eq!(leader.node(id)["ID"], Value::Null);
        }
        assert_eq!(leader.get("/info")["Swarm"]["Managers"], 2);

        gone.iter_mut().for_each(Host::spawn_docker);
        let [manager, worker, removed] = &gone;
        let rejoins = [manager.rejoin(&config), worker.rejoin(""), removed.rejoin(LEAVE)];
        await_joined(&rejoins[0]);
        await_managers_word(&rejoins[1]);
        leader.await_ready(worker);
        assert_eq!(leader.node(&manager.id())["ManagerStatus"]["Reachability"], "reachable");
        rejoins[2].await_health(503, "swarm: not_joined node_removed");
        holds_for(10, "it stays out", || removed.id() == ids[2]);
        // Down for as long as the others, but its host is alive in Consul.
        assert_eq!(leader.node(&alive_id)["Status"]["State"], "down");
    });
}
