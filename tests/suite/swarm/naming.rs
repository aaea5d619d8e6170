//! Which of several swarms has the service's name.

use std::thread;

use serde_json::{Value, json};

use super::{
    BOOTSTRAP, LEAVE, PAST_DEAD_AFTER, PUBLISH, Swarm, adopt, await_first_reason, await_hint,
    await_joined, await_managers_word, owner, passing, published_token,
};
use crate::lab::docker::{HUB, Host, NEEDS};
use crate::lab::{holds_for, lab, run, until, until_some};

/// The ID and start time of the container that runs on the host.
fn running_container(host: &Host) -> Option<(String, Value)> {
    let id = host.get("/containers/json")[0]["Id"].as_str()?.to_owned();
    let state = &host.get(&format!("/containers/{id}/json"))["State"];
    (state["Running"] == true).then(|| (id, state["StartedAt"].clone()))
}

#[test]
#[ignore = "needs root: make test-system"]
fn locked_managers_keep_their_name_their_worker_and_its_container_beside_a_stray() {
    lab(NEEDS, |lab| {
        let Swarm { consul, manager, mut worker, publisher, rejoin } = Swarm::joined(lab, LEAVE);
        let [second, stray] = lab.docker_hosts([3, 4]);
        second.join_as_manager(&manager);
        let publishers = [publisher, second.rejoin(PUBLISH)];
        until("both to pass", || passing(&consul).len() == 2);

        worker.import_sleep_image();
        let task = json!({
            "ContainerSpec": {"Image": "sleep", "Command": ["/bin/sleep", "1000"], "StopSignal": "SIGKILL"},
            "Placement": {"Constraints": ["node.role==worker"]},
        });
        manager.api("POST", "/services/create", &json!({"Name": "sleep", "TaskTemplate": task}));
        let container = until_some("the container to run", || running_container(&worker));
        let (cluster, token, id) = (manager.cluster(), manager.token("Worker"), worker.id());

        manager.update("/swarm", "", |spec| {
            spec["EncryptionConfig"]["AutoLockManagers"] = true.into();
            // The worker needs time to find its managers again, or they replace its task.
            spec["Dispatcher"]["HeartbeatPeriod"] = 20_000_000_000_u64.into();
        });
        let key = manager.get("/swarm/unlockkey");
        let mut managers = [manager, second];
        for host in &managers {
            let file = format!("{}/data/swarm/certificates/swarm-node.key", host.name);
            until("the key to be encrypted", || lab.read(&file).contains("ENCRYPTED"));
        }
        // The lock must come first even where the managers' last word was a lost quorum.
        managers[0].stop_docker();
        await_first_reason(&rejoin, "no_leader");
        managers[1].stop_docker();
        managers.iter_mut().for_each(Host::start_docker);
        until("the checks to fail", || passing(&consul).is_empty());

        stray.init();
        let rival = stray.rejoin(PUBLISH);
        for locked in publishers.iter().chain([&rejoin]) {
            await_first_reason(locked, "swarm_locked");
        }
        rival.await_problem("wrong_cluster", "");
        rejoin.await_problem("swarm_locked", "10.77.0.1:2377, 10.77.0.3:2377");
        holds_for(5, "the name stays", || {
            owner(&consul) == cluster && published_token(&consul) == token
        });
        assert_eq!(passing(&consul), [""; 0]);
        assert_eq!(worker.id(), id);
        assert_eq!(running_container(&worker).as_ref(), Some(&container));

        // An unlock returns only once there is a quorum.
        thread::scope(|scope| {
            for host in &managers {
                scope.spawn(|| assert_eq!(host.api("POST", "/swarm/unlock", &key), Value::Null));
            }
        });
        managers[0].await_ready(&worker);
        await_managers_word(&rejoin);
        assert_eq!((owner(&consul), worker.id()), (cluster, id));
        assert_eq!(running_container(&worker), Some(container));
        // Killed, it would leave the container's cgroups behind.
        worker.stop_docker();
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn another_swarm_gets_the_name_only_by_a_handover_or_an_adoption() {
    lab(NEEDS, |lab| {
        let Swarm { consul, manager, worker, publisher, rejoin } = Swarm::joined(lab, LEAVE);
        let stray = lab.docker_host(3);
        stray.init();
        let (cluster, id) = (manager.cluster(), worker.id());
        let rival = stray.rejoin(PUBLISH);
        rival.await_health(429, "swarm: degraded wrong_cluster");
        assert_eq!(passing(&consul), ["10.77.0.1"]);

        drop(publisher);
        manager.vanish();
        until("the check to expire", || passing(&consul).is_empty());
        holds_for(5, "the name stays", || owner(&consul) == cluster);
        assert_eq!(worker.id(), id);

        let command = format!("consul kv put rejoin/swarm-manager/handover {}", stray.cluster());
        await_hint(&rival, &command);
        let address = format!("{HUB}:8500");
        run(stray.command("sh").args(["-c", &command]).env("CONSUL_HTTP_ADDR", address))
            .expect_code(0);
        await_joined(&rival);
        assert_eq!(owner(&consul), stray.cluster());
        until("the key to go", || {
            consul.call("GET", "kv/rejoin/swarm-manager/handover", "").code == 404
        });
        stray.await_ready(&worker);
        await_managers_word(&rejoin);

        // The old owner does not take it back.
        manager.reappear();
        let publisher = manager.rejoin(PUBLISH);
        publisher.await_problem("wrong_cluster", "");
        assert_eq!(published_token(&consul), stray.token("Worker"));
        adopt(&manager, &publisher);
        assert_eq!(owner(&consul), cluster);
        rival.await_problem("wrong_cluster", &cluster);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_consul_wipe_gives_nothing_to_a_stray_or_to_a_new_bootstrap_host() {
    lab(NEEDS, |lab| {
        let [manager, worker, stray, newcomer] = lab.docker_hosts([1, 2, 3, 4]);
        let consul = lab.hub_consul("");
        manager.init();
        stray.init();
        let publisher = manager.rejoin(BOOTSTRAP);
        let rejoin = worker.rejoin(LEAVE);
        await_managers_word(&rejoin);
        let rival = stray.rejoin(PUBLISH);
        rival.await_problem("wrong_cluster", "");
        let (cluster, id) = (manager.cluster(), worker.id());
        let nothing_changes = |consul: &_| {
            assert!(!rejoin.has("node_removed"));
            owner(consul).is_empty()
        };

        // The owner's rejoin is down, so nobody puts the keys back.
        drop(publisher);
        drop(consul);
        let consul = lab.hub_consul("");
        let waiting = newcomer.rejoin(BOOTSTRAP);
        waiting.await_problem("not_a_manager", "still missing: 2");
        holds_for(PAST_DEAD_AFTER, "nobody takes the name", || nothing_changes(&consul));
        assert_eq!(newcomer.state(), "inactive");

        let _publisher = manager.rejoin(BOOTSTRAP);
        until("the newcomer to join", || newcomer.cluster() == cluster);
        await_managers_word(&rejoin);
        assert_eq!((owner(&consul), worker.id()), (cluster, id));
        assert_eq!(newcomer.swarms_created(), 0);
        rival.await_problem("wrong_cluster", "");
    });
}
