mod activation;
mod duplicates;
mod forming;
mod healing;
mod joining;
mod leaving;
mod naming;
mod pruning;
mod publishing;
mod refusing;
mod runbook;
mod tokens;

use serde_json::{Value, json};

use crate::lab::consul::Consul;
use crate::lab::docker::Host;
use crate::lab::rejoin::{Rejoin, reasons};
use crate::lab::{Lab, run};

const TOKEN_KEY: &str = "kv/rejoin/swarm-manager/worker-token";
/// Most of these tests have a Consul without ACLs.
const PLAIN_PUBLISH: &str = "publish = true\nallow_public_tokens = true";
const PUBLISH: &str = "publish = true\nallow_public_tokens = true\nremove_after = '2s'";
/// It needs three hosts to create a swarm.
const BOOTSTRAP: &str =
    "publish = true\nbootstrap = true\nallow_public_tokens = true\nremove_after = '2s'";
const FOUNDER: &str =
    "publish = true\nbootstrap = true\nbootstrap_expect = 1\nallow_public_tokens = true";
/// The least patient worker that the config allows.
const LEAVE: &str = "allow_leave = true\ndead_after = '10s'";
/// Outlasts that `dead_after`, with its splay and a probe's time-out.
const PAST_DEAD_AFTER: u64 = 20;

/// A manager that publishes, and a worker that rejoin has joined to it.
struct Swarm<'a> {
    consul: Consul,
    manager: Host<'a>,
    worker: Host<'a>,
    publisher: Rejoin,
    rejoin: Rejoin,
}

impl<'a> Swarm<'a> {
    fn joined(lab: &'a Lab, worker_config: &str) -> Self {
        let [manager, worker] = lab.docker_hosts([1, 2]);
        let consul = lab.hub_consul("");
        manager.init();
        let publisher = manager.rejoin(PUBLISH);
        let rejoin = worker.rejoin(&format!("remove_after = '2s'\n{worker_config}"));
        await_managers_word(&rejoin);
        Self { consul, manager, worker, publisher, rejoin }
    }
}

#[track_caller]
fn await_managers_word(rejoin: &Rejoin) {
    rejoin.await_status(90, "the managers see this node as ready", |target| {
        target["state"] == "joined" && target["evidence"] == "the managers see this node as ready"
    });
}

/// Lists a manager as an operator's own script would, with nobody publishing.
fn list_by_hand(consul: &Consul, address: &str) {
    consul.register(
        address,
        json!({"Service": "swarm-manager", "Address": address, "Port": 2377}),
        "passing",
    );
}

#[track_caller]
fn await_joined(rejoin: &Rejoin) {
    rejoin.await_status(90, "it to be joined", |target| target["state"] == "joined");
}

#[track_caller]
fn await_first_reason(rejoin: &Rejoin, reason: &str) {
    rejoin.await_status(90, &format!("{reason} to come first"), |target| {
        reasons(target).first() == Some(&reason)
    });
}

#[track_caller]
fn await_hint(rejoin: &Rejoin, words: &str) {
    rejoin.await_status(90, &format!("a hint with {words:?}"), |target| {
        let mut problems = target["problems"].as_array().into_iter().flatten();
        problems.any(|problem| problem["hint"].as_str().is_some_and(|hint| hint.contains(words)))
    });
}

/// Gives the name to this manager's swarm.
#[track_caller]
fn adopt(manager: &Host, rejoin: &Rejoin) {
    await_hint(rejoin, "rejoin adopt swarm");
    run(&mut manager.cli(&["adopt", "swarm"])).expect_code(0).says(&manager.ip);
}

/// The JSON of a key under the service's prefix, or null.
fn record(consul: &Consul, key: &str) -> Value {
    consul.call("GET", &format!("kv/rejoin/swarm-manager/{key}?raw"), "").json()
}

/// The ID of the swarm that has the name, or nothing.
fn owner(consul: &Consul) -> String {
    record(consul, "cluster")["id"].as_str().unwrap_or_default().to_owned()
}

fn published_token(consul: &Consul) -> String {
    consul.call("GET", &format!("{TOKEN_KEY}?raw"), "").body
}

/// The addresses of the managers that pass their checks.
fn passing(consul: &Consul) -> Vec<String> {
    let entries = consul.call("GET", "health/service/swarm-manager?passing", "").json();
    let address = |entry: &Value| entry["Service"]["Address"].as_str().unwrap().to_owned();
    let mut addresses: Vec<_> = entries.as_array().unwrap().iter().map(address).collect();
    addresses.sort();
    addresses
}
