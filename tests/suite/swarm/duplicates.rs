//! Two leaders under one cluster ID, and two hosts under one node ID.

use serde_json::json;

use super::{LEAVE, PUBLISH, Swarm, await_joined, await_managers_word, passing, record};
use crate::lab::docker::NEEDS;
use crate::lab::{holds_for, lab, until};

#[test]
#[ignore = "needs root: make test-system"]
fn a_forced_new_cluster_on_a_partitioned_manager_is_named() {
    lab(NEEDS, |lab| {
        let Swarm { consul, manager, worker, publisher, rejoin } = Swarm::joined(lab, LEAVE);
        let [second, forced, outsider] = lab.docker_hosts([3, 4, 5]);
        second.join_as_manager(&manager);
        forced.join_as_manager(&manager);
        let publishers = [publisher, second.rejoin(PUBLISH), forced.rejoin(PUBLISH)];
        until("all to pass", || passing(&consul).len() == 3);
        let id = worker.id();

        forced.partition();
        let request = json!({"ListenAddr": "0.0.0.0:2377", "AdvertiseAddr": forced.ip, "ForceNewCluster": true});
        assert_eq!(forced.api("POST", "/swarm/init", &request), forced.id());
        for publisher in &publishers {
            publisher.await_problem("several_clusters", "");
        }
        assert_eq!(forced.cluster(), manager.cluster());

        let waiting = outsider.rejoin("");
        waiting.await_problem("several_clusters", "");
        until("the forced side to call the worker down", || {
            forced.node(&id)["Status"]["State"] == "down"
        });
        let keys = || {
            consul.call("GET", "kv/rejoin/swarm-manager/nodes?recurse", "").ok().body
                + &consul.call("GET", "kv/rejoin/swarm-manager/cluster", "").ok().body
        };
        let before = keys();
        holds_for(10, "no key is written, and the worker stays joined", || {
            keys() == before && rejoin.get("/health").code != 503
        });
        assert_eq!(record(&consul, &format!("nodes/{id}"))["state"], "ready");
        assert_eq!((worker.id(), outsider.state()), (id, "inactive".into()));

        forced.leave();
        publishers[..2].iter().for_each(await_joined);
        await_managers_word(&waiting);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_cloned_worker_is_named_on_both_hosts() {
    lab(NEEDS, |lab| {
        let Swarm { worker, rejoin, consul: _consul, manager: _manager, publisher: _publisher } =
            Swarm::joined(lab, LEAVE);
        let (id, mut clone) = (worker.id(), lab.host(3));
        lab.sh("mkdir h3/data; cp -a h2/data/swarm h3/data");
        clone.start_docker();
        let clones_rejoin = clone.rejoin(LEAVE);
        for one in [&rejoin, &clones_rejoin] {
            one.await_health(429, "swarm: degraded duplicate_node");
            let problem = one.await_problem("duplicate_node", &worker.name);
            assert!(problem["message"].as_str().unwrap().contains(&clone.name), "{problem}");
        }
        assert_eq!([worker.id(), clone.id()], [id.as_str(); 2]);

        clone.leave();
        await_managers_word(&clones_rejoin);
        await_managers_word(&rejoin);
        assert_eq!(worker.id(), id);
        assert_ne!(clone.id(), id);
    });
}
