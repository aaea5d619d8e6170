//! With `bootstrap`, identical hosts make exactly one swarm.

use std::thread;

use super::{BOOTSTRAP, await_hint, await_joined, await_managers_word, owner, passing};
use crate::lab::consul::{ACLS, Consul};
use crate::lab::docker::{HUB, Host, NEEDS};
use crate::lab::rejoin::strings;
use crate::lab::{Lab, holds_for, lab, run, shipped, until};

const MANAGER_TOKEN_KEY: &str = "kv/rejoin-managers/swarm-manager/manager-token?raw";

fn policy(role: &str) -> String {
    shipped(&format!("deploy/policies/consul-swarm-{role}.hcl"))
}

/// Starts three managers and two workers at once, on new hosts and a new Consul with ACLs.
fn form_a_swarm(lab: &Lab, round: u8) {
    let mut hosts = [1, 2, 3, 4, 5].map(|number| lab.host(10 * round + number));
    let consul = lab.hub_consul(ACLS);
    lab.write("manager", consul.token(&(policy("manager") + &policy("bootstrap"))).secret);
    lab.write("worker", consul.token(&policy("worker")).secret);
    let config = |more: &str, role: &str| {
        format!("{more}\n[consul]\naddress = '{HUB}'\ntoken_file = '../{role}'")
    };
    let guarded = BOOTSTRAP.replace("allow_public_tokens = true", "");
    let roles = [(guarded.as_str(), "manager"); 3].into_iter().chain([("", "worker"); 2]);
    hosts.iter_mut().for_each(Host::spawn_docker);
    let rejoins: Vec<_> = thread::scope(|scope| {
        let starts: Vec<_> = (hosts.iter().zip(roles))
            .map(|(host, (more, role))| scope.spawn(move || host.rejoin(&config(more, role))))
            .collect();
        starts.into_iter().map(|start| start.join().unwrap()).collect()
    });
    rejoins[..3].iter().for_each(await_joined);
    rejoins[3..].iter().for_each(await_managers_word);

    let cluster = owner(&consul);
    for manager in &hosts[..3] {
        assert_eq!(manager.cluster(), cluster);
    }
    hosts.iter().for_each(|host| hosts[0].await_ready(host));
    let swarm = &hosts[0].get("/info")["Swarm"];
    assert_eq!([&swarm["Nodes"], &swarm["Managers"]], [5, 3]);
    assert_eq!(hosts.iter().map(Host::swarms_created).sum::<usize>(), 1);
    until("all managers to pass", || passing(&consul).len() == 3);
    only_bootstrap_hosts_read(&consul, &hosts[0].token("Manager"));
}

fn only_bootstrap_hosts_read(consul: &Consul, manager_token: &str) {
    let read = |rules: &str, path| consul.call_with(&consul.token(rules).secret, "GET", path, "");
    assert_eq!(read(&policy("bootstrap"), MANAGER_TOKEN_KEY).body, manager_token);
    let released = shipped("tests/fixtures/consul-swarm-worker-0.1.0.hcl");
    for rules in [released, policy("worker"), policy("manager")] {
        assert_eq!(read(&rules, MANAGER_TOKEN_KEY).code, 403);
        for key in strings(&read(&rules, "kv/?keys").ok().json()) {
            let value = consul.call("GET", &format!("kv/{key}?raw"), "").body;
            assert!(!value.contains(&manager_token[60..]), "{key}");
        }
    }
    assert!(!consul.call("GET", "agent/services", "").ok().body.contains(&manager_token[60..]));
}

#[test]
#[ignore = "needs root: make test-system"]
fn five_hosts_that_start_at_once_make_one_swarm() {
    lab(NEEDS, |lab| (1..=3).for_each(|round| form_a_swarm(lab, round)));
}

#[test]
#[ignore = "needs root: make test-system"]
fn managers_that_boot_one_by_one_wait_for_the_third() {
    lab(NEEDS, |lab| {
        let hosts = lab.docker_hosts([1, 2, 3, 4]);
        let consul = lab.hub_consul("");
        let (worker, first) = (hosts[3].rejoin(""), hosts[0].rejoin(BOOTSTRAP));
        first.await_problem("not_a_manager", "still missing: 2");
        let second = hosts[1].rejoin(BOOTSTRAP);
        first.await_problem("not_a_manager", "still missing: 1");
        holds_for(10, "there is no swarm", || owner(&consul).is_empty());
        let third = hosts[2].rejoin(BOOTSTRAP);
        [&first, &second, &third].into_iter().for_each(await_joined);
        await_managers_word(&worker);
        assert_eq!(hosts.iter().map(Host::swarms_created).sum::<usize>(), 1);
        until("the roster to be empty", || {
            consul.call("GET", "kv/rejoin-managers/swarm-manager/lock?keys", "").code == 404
        });
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_manager_behind_a_firewall_is_told_so_and_stops_trying() {
    lab(NEEDS, |lab| {
        let [manager, walled] = lab.docker_hosts([1, 2]);
        let _consul = lab.hub_consul("");
        manager.init();
        let _publisher = manager.rejoin(BOOTSTRAP);
        let rules = "table ip wall { chain input { type filter hook input priority 0; tcp dport 2377 reject; }; }";
        run(walled.command("nft").arg(rules)).expect_code(0);
        let rejoin = walled.rejoin(BOOTSTRAP);
        rejoin.await_problem("server_isolated", "advertised address");
        await_hint(&rejoin, "stopped trying");
        assert!(manager.get("/nodes").as_array().unwrap().len() <= 4);

        run(walled.command("nft").arg("delete table ip wall")).expect_code(0);
        drop(rejoin);
        await_joined(&walled.rejoin(BOOTSTRAP));
    });
}
