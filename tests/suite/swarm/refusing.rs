//! What keeps a host out of a swarm is named.

use super::{FOUNDER, PUBLISH, await_hint, await_joined, await_managers_word, owner};
use crate::lab::consul::ACLS;
use crate::lab::docker::{HUB, NEEDS};
use crate::lab::{holds_for, lab, run, shipped};

#[test]
#[ignore = "needs root: make test-system"]
fn a_host_with_a_certificate_or_raft_data_never_inits() {
    lab(NEEDS, |lab| {
        let mut host = lab.docker_host(1);
        let consul = lab.hub_consul("");
        host.init();
        host.stop_docker();
        lab.remove("h1/data/swarm/docker-state.json");
        host.start_docker();
        let rejoin = host.rejoin(FOUNDER);
        // This is also how a Docker looks while it stops.
        rejoin.await_problem("agent_unreachable", "has a node certificate on disk");
        holds_for(10, "it stays out", || host.state() == "inactive" && owner(&consul).is_empty());
        lab.remove("h1/data/swarm/certificates/swarm-node.crt");
        rejoin.await_problem("node_down", "has a manager's data");
        holds_for(5, "it stays out", || host.state() == "inactive" && owner(&consul).is_empty());
        assert!(lab.exists("h1/data/swarm/raft/wal-v3-encrypted"));

        await_hint(&rejoin, "move the swarm folder out of Docker's data folder and restart Docker");
        lab.sh("mv h1/data/swarm h1/saved");
        host.restart_docker();
        await_joined(&rejoin);
        assert_eq!(owner(&consul), host.cluster());
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn live_restore_is_named_for_an_init_and_for_a_join() {
    lab(NEEDS, |lab| {
        let (manager, mut host) = (lab.docker_host(1), lab.host(2));
        let _consul = lab.hub_consul("");
        host.settings["live-restore"] = true.into();
        host.start_docker();
        host.rejoin(FOUNDER).await_problem("reload_failed", "incompatible with swarm mode");

        manager.init();
        let _publisher = manager.rejoin(PUBLISH);
        let rejoin = host.rejoin("");
        rejoin.await_problem("reload_failed", "incompatible with swarm mode");
        host.settings["live-restore"] = false.into();
        host.restart_docker();
        await_managers_word(&rejoin);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_worker_that_cannot_see_the_data_folder_joins_only_if_the_config_allows_it() {
    lab(NEEDS, |lab| {
        let (manager, mut worker) = (lab.docker_host(1), lab.host(2));
        let _consul = lab.hub_consul("");
        // Only dockerd sees its own /opt, as when rejoin runs in a container.
        worker.settings["data-root"] = "/opt/docker-data".into();
        worker.start_docker();
        manager.init();
        let publisher = manager.rejoin(PUBLISH);
        await_joined(&publisher);

        let rejoin = worker.rejoin("");
        rejoin.await_health(503, "swarm: not_joined agent_denied");
        await_hint(&rejoin, "require_data_folder");
        holds_for(5, "it stays out", || worker.state() == "inactive");
        drop(rejoin);
        await_managers_word(&worker.rejoin("require_data_folder = false"));
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn doctor_shows_a_write_that_consul_refused() {
    lab(NEEDS, |lab| {
        let manager = lab.docker_host(1);
        let consul = lab.hub_consul(ACLS);
        manager.init();
        let token = |role: &str| {
            consul.token(&shipped(&format!("deploy/policies/consul-swarm-{role}.hcl"))).secret
        };
        // It can read all that doctor reads, so only the daemon meets the refusal.
        lab.write("h1/token", token("worker"));
        let publisher = manager
            .rejoin(&format!("{PUBLISH}\n[consul]\naddress = '{HUB}'\ntoken_file = 'token'"));
        let problem = publisher.await_problem("consul_denied", "");
        let doctor = run(&mut manager.cli(&["doctor"]));
        doctor.expect_code(1).says("consul_denied").says(problem["message"].as_str().unwrap());

        lab.write("h1/token", token("manager"));
        await_joined(&publisher);
        run(&mut manager.cli(&["doctor"])).expect_code(0);
    });
}
