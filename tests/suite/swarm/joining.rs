//! Workers join, in any order and past bad tokens and dead managers.

use rustix::process::Signal;

use super::{PLAIN_PUBLISH, TOKEN_KEY, await_first_reason, await_managers_word, list_by_hand};
use crate::lab::consul::{ACLS, Consul};
use crate::lab::docker::{HUB, Host, NEEDS};
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, run, shipped, until};
use crate::locked_consul;

fn workers_start_before_everything(lab: &Lab, hosts: [Host; 3], version: &str) {
    let [mut manager, mut first, mut second] = hosts;
    let tls = locked_consul::tls(lab);
    let consul_keys =
        locked_consul::TLS_KEYS.replace("127.0.0.1", HUB).replace("_file = '", "_file = '../");
    let config =
        |more: &str| format!("service = 'blue'\n{more}\n{consul_keys}token_file = 'token'");
    let workers = [
        first.rejoin(&config("")),
        second.rejoin(&config("advertise_addr = 'eth0'\nlisten_addr = 'eth0:2399'")),
    ];
    let mut wait = lab.spawn("wait", &mut first.cli(&["wait"]));
    workers[0].await_problem("agent_unreachable", "Docker at");
    first.start_docker();
    second.start_docker();
    workers[0].await_health(503, "swarm: not_joined consul_denied");

    let consul = lab.hub_consul(&format!("{tls}, {ACLS}"));
    let token = |role: &str| {
        consul.token(
            &shipped(&format!("deploy/policies/consul-swarm-{role}.hcl"))
                .replace("swarm-manager", "blue"),
        )
    };
    let managers = token("manager");
    lab.write("h1/token", &managers.secret);
    lab.write("h2/token", token("worker").secret);
    lab.write("h3/token", token("worker").secret);
    workers[0].await_problem("token_missing", "rejoin/blue/worker-token does not exist");
    let publisher = manager.rejoin(&config("publish = true"));
    manager.start_docker();
    await_first_reason(&publisher, "not_a_manager");
    assert!(manager.get("/version")["Version"].as_str().unwrap().starts_with(version));
    manager.init();
    workers.iter().for_each(await_managers_word);
    manager.await_ready(&first);
    manager.await_ready(&second);
    publisher.await_health(200, "swarm: joined");
    assert_eq!(wait.exit_code(), Some(0));
    let doctor =
        run(&mut first.cli(&["doctor"])).expect_code(0).says(&format!("node {}", first.id()));
    assert!(!doctor.stdout.contains("warning") && !doctor.stdout.contains("skipped"), "{doctor:?}");
    assert_eq!(workers[0].metric("rejoin_reloads_total{result=\"ok\""), 1.0);

    // Both kinds of token rotate.
    lab.write("h1/token", token("manager").secret);
    consul.revoke(&managers);
    let old = manager.token("Worker");
    manager.rotate_token();
    until("the new token", || {
        consul.call("GET", "kv/rejoin/blue/worker-token?raw", "").body == manager.token("Worker")
    });
    let shown =
        lab.sh("cat rejoin.*.log h*/state/*") + &consul.call("GET", "health/service/blue", "").body;
    assert!([old, manager.token("Worker")].iter().all(|token| !shown.contains(&token[60..])));
    for key in crate::lab::rejoin::strings(&consul.call("GET", "kv/?keys", "").json()) {
        assert!(
            !consul
                .call("GET", &format!("kv/{key}?raw"), "")
                .body
                .contains(&manager.token("Manager")[60..])
        );
    }
}

#[test]
#[ignore = "needs root: make test-system"]
fn workers_that_start_before_everything_join_through_a_locked_consul() {
    lab(NEEDS, |lab| {
        workers_start_before_everything(lab, [1, 2, 3].map(|number| lab.host(number)), "26.1.")
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn workers_join_on_docker_20_too() {
    lab(&[NEEDS, &["dockerd", "containerd"]].concat(), |lab| {
        let mut hosts = [1, 2, 3].map(|number| lab.host(number));
        hosts.iter_mut().for_each(Host::use_docker_20);
        workers_start_before_everything(lab, hosts, "20.10.");
    });
}

fn each_bad_token_is_named(lab: &Lab, published: bool) {
    let [manager, worker, stranger] = lab.docker_hosts([1, 2, 3]);
    let consul = lab.hub_consul("");
    manager.init();
    stranger.init();
    let rotated = manager.token("Worker");
    manager.rotate_token();
    let _publisher = published.then(|| manager.rejoin(PLAIN_PUBLISH));
    let rejoin = worker.rejoin(if published { "token_file = 'token'" } else { "" });
    if !published {
        list_by_hand(&consul, &manager.ip);
    }
    let supply = |token: &str| match published {
        true => drop(lab.write("h2/token", token)),
        false => drop(consul.call("PUT", TOKEN_KEY, token).ok()),
    };
    let mut bad = vec![
        ("Access Denied".to_owned(), "token_malformed"),
        (String::new(), "token_missing"),
        ("unknown".to_owned(), "token_malformed"),
        (rotated, "token_rejected"),
        (stranger.token("Worker"), "wrong_cluster"),
    ];
    bad.extend(published.then(|| (manager.token("Manager"), "token_rejected")));
    for (token, reason) in bad {
        supply(&token);
        rejoin.await_health(503, &format!("swarm: not_joined {reason}: "));
        run(&mut worker.cli(&["doctor"]))
            .expect_code(1)
            .says(&format!("swarm: not_joined {reason}: "));
    }
    assert!(!lab.read("h2.log").contains("invalid join token"));
    assert!(!lab.read("h1.log").contains("failed to receive the preface"));
    assert_eq!(rejoin.metric("rejoin_reloads_total") == 0.0, published);
    supply(&format!("\u{feff}{}\r\n", manager.token("Worker")));
    rejoin.await_health(200, "swarm: joined");
    manager.await_ready(&worker);
    assert_eq!(
        rejoin.target()["evidence"].as_str().unwrap().starts_with("local evidence only"),
        !published
    );
}

#[test]
#[ignore = "needs root: make test-system"]
fn each_bad_token_in_kv_is_named_and_the_right_one_joins() {
    lab(NEEDS, |lab| each_bad_token_is_named(lab, false));
}

#[test]
#[ignore = "needs root: make test-system"]
fn with_a_publisher_no_bad_token_in_a_file_reaches_docker() {
    lab(NEEDS, |lab| each_bad_token_is_named(lab, true));
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_black_holed_manager_is_passed_over_and_a_manager_token_is_reported() {
    lab(NEEDS, |lab| {
        let (gone, manager) = (lab.host(1), lab.docker_host(2));
        let [worker, misled] = lab.docker_hosts([3, 4]);
        let consul = lab.hub_consul("");
        manager.init();
        gone.vanish();
        list_by_hand(&consul, &gone.ip);
        consul.call("PUT", TOKEN_KEY, &manager.token("Worker")).ok();
        let rejoin = worker.rejoin("");
        rejoin.await_health(503, "swarm: not_joined servers_unreachable");
        // Listed by name, it must still be joined by its address.
        lab.sh("echo '10.77.0.2 manager.test' > hosts; mount --bind hosts /etc/hosts");
        list_by_hand(&consul, "manager.test");
        rejoin.await_health(200, "swarm: joined");
        manager.await_ready(&worker);
        assert!(lab.read("rejoin.h3.log").contains("manager=10.77.0.2:2377"));
        assert_eq!(rejoin.metric("rejoin_reloads_total"), 1.0);

        lab.write("h4/token", manager.token("Manager"));
        let first_life = misled.rejoin("token_file = 'token'");
        first_life.await_health(429, "swarm: degraded joined_as_manager");
        until("it to be saved", || {
            lab.read("h4/state/swarm.membership.json").contains(&misled.id())
        });
        drop(first_life);
        misled
            .rejoin("token_file = 'token'")
            .await_health(429, "swarm: degraded joined_as_manager");
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_stuck_join_is_cleared_only_if_rejoin_started_it() {
    lab(NEEDS, |lab| {
        let (gone, manager, worker) = (lab.host(1), lab.docker_host(2), lab.docker_host(3));
        let _consul = lab.hub_consul("");
        manager.init();
        let _publisher = manager.rejoin(PLAIN_PUBLISH);
        gone.vanish();
        assert!(!worker.join(&gone.ip, &manager.token("Worker")).is_null());
        let rejoin = worker.rejoin("allow_leave = true");
        rejoin.await_problem("node_down", "rejoin did not start");
        holds_for(5, "it is left alone", || {
            ["pending", "error"].contains(&worker.state().as_str())
        });

        drop(rejoin);
        lab.write(
            "h3/state/swarm.membership.json",
            r#"{"version":1,"started_join":true,"was_manager":false}"#,
        );
        await_managers_word(&worker.rejoin(""));
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_hung_dockerd_does_not_hold_up_nomad() {
    lab(&[NEEDS, &["nomad"]].concat(), |lab| {
        let host = lab.docker_host(1);
        let (nomad, _consul) = (Nomad::new(lab), Consul::start(lab));
        let rejoin = Rejoin::nomad(lab, "[swarm]\nsocket = 'h1/docker.sock'");
        let (server, _client) = (nomad.server("127.0.0.2"), nomad.client());
        until("Nomad to join", || rejoin.get("/health/nomad").code == 200);
        host.dockerd.as_ref().unwrap().signal(Signal::STOP);
        let is_hung =
            || rejoin.get("/status").json()["targets"][1].to_string().contains("no answer in time");
        until("the hang to show", is_hung);
        drop(server);
        rejoin.await_problem("heartbeat_stale", "");
        nomad.server("127.0.0.3").await_client();
        assert!(is_hung());
        assert_eq!(rejoin.get("/live").code, 200);
    });
}
