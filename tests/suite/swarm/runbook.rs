//! The runbook's steps for Swarm, run as they are written.

use serde_json::json;

use super::{
    BOOTSTRAP, await_first_reason, await_hint, await_joined, await_managers_word, owner, passing,
};
use crate::lab::consul::Consul;
use crate::lab::docker::{Host, NEEDS};
use crate::lab::rejoin::{BINARY, Rejoin};
use crate::lab::{Lab, holds_for, lab, run, shipped, until};

/// Runs the block of commands at this place under the heading, with the variable `OLD` set.
#[track_caller]
fn follow(heading: &str, place: usize, host: &Host, old: &str) {
    let runbook = shipped("docs/runbook.md");
    let section = runbook.split("\n### ").find(|it| it.starts_with(heading)).unwrap();
    let block = section.split("```sh\n").nth(place + 1).unwrap().split("```").next().unwrap();
    let mut shell = host.command("sh");
    shell.args(["-ec", &format!("rejoin() {{ {BINARY} \"$@\"; }}\n{block}")]);
    shell.env("DOCKER_HOST", format!("unix://{}", host.path("docker.sock")));
    shell.envs([("OLD", old), ("ADDRESS", &host.ip), ("REJOIN_CONFIG", "rejoin.toml")]);
    run(&mut shell).expect_code(0);
}

fn managers<'a, const N: usize>(
    lab: &'a Lab,
    numbers: [u8; N],
    more: &str,
) -> ([Host<'a>; N], [Rejoin; N], Consul) {
    let hosts = lab.docker_hosts(numbers);
    let consul = lab.hub_consul("");
    hosts[0].init();
    let rejoins = hosts.each_ref().map(|host| host.rejoin(&format!("{BOOTSTRAP}\n{more}")));
    until("every manager to pass", || passing(&consul).len() == N);
    (hosts, rejoins, consul)
}

fn move_to(host: &mut Host, ip: &str) -> Rejoin {
    host.stop_docker();
    let script = format!("ip address flush dev eth0; ip address add {ip}/24 dev eth0");
    run(host.command("sh").args(["-ec", &script])).expect_code(0);
    host.ip = ip.to_owned();
    host.start_docker();
    host.rejoin(BOOTSTRAP)
}

#[test]
#[ignore = "needs root: make release-check"]
fn one_of_three_managers_has_a_new_address() {
    lab(NEEDS, |lab| {
        let ([first, _second, mut moved], [rejoin, _seconds, old_rejoin], _consul) =
            managers(lab, [1, 2, 3], "");
        let id = moved.id();
        drop(old_rejoin);
        let its_rejoin = move_to(&mut moved, "10.77.0.30");
        await_first_reason(&its_rejoin, "server_isolated");
        assert!(!its_rejoin.get("/status").body.contains("force-new-cluster"));
        follow("A manager has a new address", 0, &first, &id);
        follow("A manager has a new address", 1, &moved, &id);
        await_joined(&its_rejoin);
        until("the warning to end", || rejoin.warning("manager_unreachable").is_none());
        assert_eq!(first.get("/info")["Swarm"]["Managers"], 3);
    });
}

#[test]
#[ignore = "needs root: make release-check"]
fn the_only_manager_has_a_new_address() {
    lab(NEEDS, |lab| {
        let ([mut manager], rejoins, consul) = managers(lab, [1], "");
        let cluster = manager.cluster();
        drop(rejoins);
        let rejoin = move_to(&mut manager, "10.77.0.30");
        rejoin.await_problem("server_isolated", "publishes 10.77.0.1:2377");
        assert_eq!(rejoin.get("/health").code, 503);
        follow("A manager has a new address", 2, &manager, "");
        await_joined(&rejoin);
        until("the new address", || passing(&consul) == ["10.77.0.30"]);
        assert_eq!(owner(&consul), cluster);
    });
}

fn rebuild(lab: &Lab, host: &mut Host, old_rejoin: Rejoin, more: &str) -> Rejoin {
    drop(old_rejoin);
    host.stop_docker();
    lab.sh(&format!("rm -r {0}/data/swarm {0}/state", host.name));
    host.start_docker();
    let rejoin = host.rejoin(&format!("{BOOTSTRAP}\n{more}"));
    await_joined(&rejoin);
    rejoin
}

#[test]
#[ignore = "needs root: make release-check"]
fn a_manager_is_rebuilt_in_place() {
    lab(NEEDS, |lab| {
        let ([first, _second, mut third], [rejoin, _seconds, old_rejoin], _consul) =
            managers(lab, [1, 2, 3], "");
        let id = third.id();
        let _rebuilt = rebuild(lab, &mut third, old_rejoin, "");
        until("the warning", || {
            let warning = rejoin.warning("manager_unreachable").unwrap_or_default();
            warning.contains(&id) && warning.contains("3 of 4 are left, so one more loss")
        });
        follow("A manager is rebuilt in place", 0, &first, &id);
        until("the warning to end", || rejoin.warning("manager_unreachable").is_none());
    });
}

#[test]
#[ignore = "needs root: make release-check"]
fn prune_after_removes_a_rebuilt_managers_old_node_but_no_drained_one() {
    lab(NEEDS, |lab| {
        let prune = "prune_after = '10s'";
        let ([first, _second, mut third], [_firsts, _seconds, old_rejoin], _consul) =
            managers(lab, [1, 2, 3], prune);
        let mut drained = lab.docker_host(4);
        drained.join(&first.ip, &first.token("Worker"));
        let (id, drained_id) = (third.id(), drained.id());
        first.update(&format!("/nodes/{drained_id}"), "", |spec| {
            spec["Availability"] = "drain".into()
        });
        drained.stop_docker();
        let _agent = third.consul_agent();
        let _rebuilt = rebuild(lab, &mut third, old_rejoin, prune);
        until("the old node to go", || {
            first.node(&id)["message"].to_string().contains("not found")
        });
        holds_for(20, "the drained node stays", || {
            first.node(&drained_id)["Status"]["State"] == "down"
        });
    });
}

/// Docker's certificates last for an hour at least, so the node gets an old one from another CA.
fn expire_certificate(lab: &Lab, host: &mut Host, cluster: &str, role: &str) {
    let id = host.id();
    host.stop_docker();
    lab.sh(&format!(
        "cd {}/data/swarm/certificates
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=swarm-ca -keyout ca.key -out swarm-root-ca.crt
        openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O={cluster}/OU={role}/CN={id} -keyout swarm-node.key |
        openssl x509 -req -CA swarm-root-ca.crt -CAkey ca.key -days 0 -out swarm-node.crt",
        host.name
    ));
    host.start_docker();
}

#[test]
#[ignore = "needs root: make release-check"]
fn a_worker_and_a_manager_have_an_expired_certificate() {
    lab(NEEDS, |lab| {
        let ([first, _second, mut third], [_firsts, _seconds, manager], _consul) =
            managers(lab, [1, 2, 3], "");
        let mut worker = lab.docker_host(4);
        let rejoin = worker.rejoin("");
        await_managers_word(&rejoin);
        let cluster = first.cluster();
        for (host, rejoin, role) in
            [(&mut worker, &rejoin, "swarm-worker"), (&mut third, &manager, "swarm-manager")]
        {
            let id = host.id();
            expire_certificate(lab, host, &cluster, role);
            await_first_reason(rejoin, "tls_failed");
            rejoin.await_problem("tls_failed", "has expired");
            follow("An expired certificate", 0, &first, &id);
            follow("An expired certificate", 1, host, &id);
            await_joined(rejoin);
            first.await_ready(host);
        }
    });
}

#[test]
#[ignore = "needs root: make release-check"]
fn a_second_swarm_is_undone() {
    lab(NEEDS, |lab| {
        let ([real], rejoins, consul) = managers(lab, [1], "");
        drop((rejoins, consul));
        let [second, worker] = lab.docker_hosts([2, 3]);
        let consul = lab.hub_consul("");
        second.init();
        let [seconds, workers] = [second.rejoin(BOOTSTRAP), worker.rejoin("")];
        await_managers_word(&workers);
        let rejoin = real.rejoin(BOOTSTRAP);
        await_hint(&rejoin, "rejoin adopt swarm");

        follow("Undo a second swarm", 0, &real, "");
        assert_eq!(owner(&consul), real.cluster());
        for (host, rejoin) in [(&worker, &workers), (&second, &seconds)] {
            follow("Undo a second swarm", 1, host, "");
            real.await_ready(host);
            await_joined(rejoin);
        }
    });
}

#[test]
#[ignore = "needs root: make release-check"]
fn a_lost_quorum_is_recovered() {
    lab(NEEDS, |lab| {
        let ([survivor, second, third], [rejoin, seconds, thirds], consul) =
            managers(lab, [1, 2, 3], "");
        let (cluster, ids) = (survivor.cluster(), [second.id(), third.id()]);
        second.vanish();
        third.vanish();
        drop((seconds, thirds));
        await_first_reason(&rejoin, "no_leader");
        follow("Recover from lost quorum", 0, &survivor, "");
        await_joined(&rejoin);
        ids.iter().for_each(|id| follow("Recover from lost quorum", 1, &survivor, id));
        let new = lab.docker_host(4);
        await_joined(&new.rejoin(BOOTSTRAP));
        assert_eq!(
            (owner(&consul), &survivor.get("/info")["Swarm"]["Nodes"]),
            (cluster, &json!(2))
        );
    });
}
