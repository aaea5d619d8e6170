//! With `bootstrap`, identical hosts make exactly one swarm.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{io, thread};

use super::{BOOTSTRAP, await_joined, await_managers_word, owner, passing};
use crate::lab::consul::{ACLS, Consul};
use crate::lab::docker::{HUB, Host, NEEDS};
use crate::lab::rejoin::strings;
use crate::lab::{Lab, holds_for, lab, shipped, until};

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

// Ten rounds, in two tests so that they run side by side.

#[test]
#[ignore = "needs root: make test-system"]
fn five_hosts_that_start_at_once_make_one_swarm_in_rounds_1_to_5() {
    lab(NEEDS, |lab| (1..=5).for_each(|round| form_a_swarm(lab, round)));
}

#[test]
#[ignore = "needs root: make test-system"]
fn five_hosts_that_start_at_once_make_one_swarm_in_rounds_6_to_10() {
    lab(NEEDS, |lab| (6..=10).for_each(|round| form_a_swarm(lab, round)));
}

/// Stands between rejoin and Docker. An init is reported here, and never reaches Docker.
fn intercept_init(host: &mut Host) -> Receiver<()> {
    host.socket = "proxy.sock";
    let listener = UnixListener::bind(host.path(host.socket)).unwrap();
    let docker_socket = host.path("docker.sock");
    let (sender, inits) = channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut docker = UnixStream::connect(&docker_socket).unwrap();
            let (mut from, mut to) = (docker.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let sender = sender.clone();
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    if String::from_utf8_lossy(&buffer[..length]).contains("/swarm/init") {
                        return sender.send(()).unwrap();
                    }
                    docker.write_all(&buffer[..length]).unwrap();
                }
                docker.shutdown(Shutdown::Both).unwrap();
            });
        }
    });
    inits
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_winner_that_dies_before_the_init_does_not_block_the_others() {
    lab(NEEDS, |lab| {
        let [mut winner, other] = lab.docker_hosts([1, 2]);
        let consul = lab.hub_consul("");
        let inits = intercept_init(&mut winner);
        let first_life = winner.rejoin(BOOTSTRAP);
        inits.recv_timeout(Duration::from_secs(90)).unwrap();
        drop(first_life);
        consul.call("GET", "kv/rejoin-managers/swarm-manager/lock", "").ok();

        let rejoin = other.rejoin(BOOTSTRAP);
        holds_for(15, "the lock is respected", || other.state() == "inactive");
        await_joined(&rejoin);
        assert_eq!(owner(&consul), other.cluster());

        winner.socket = "docker.sock";
        await_joined(&winner.rejoin(BOOTSTRAP));
        assert_eq!(winner.cluster(), other.cluster());
    });
}
