mod joining;
mod leaving;
mod publishing;

use serde_json::json;

use crate::lab::consul::Consul;
use crate::lab::docker::Host;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, until};

const TOKEN_KEY: &str = "kv/rejoin/swarm-manager/worker-token";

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
        let (manager, worker) = (lab.docker_host(1), lab.docker_host(2));
        let consul = lab.hub_consul("");
        manager.init();
        let publisher = manager.rejoin("publish = true\nremove_after = '2s'");
        let rejoin = worker.rejoin(&format!("remove_after = '2s'\n{worker_config}"));
        await_managers_word(&rejoin);
        Self { consul, manager, worker, publisher, rejoin }
    }
}

#[track_caller]
fn await_managers_word(rejoin: &Rejoin) {
    until("the managers' word", || {
        let target = rejoin.target();
        target["state"] == "joined" && target["evidence"] == "the managers' word"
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
