//! From a manager and a token being there to a node that the manager lists as ready.

use std::time::Instant;

use serde_json::{Value, json};

use crate::figure::{Figure, Table};
use crate::lab::Lab;
use crate::lab::docker::Host;
use crate::{Pace, Scenario};

pub const SCENARIOS: &[Scenario] = &[Scenario { name: "swarm", pace: Pace::Alone, run: joins }];

const KEY: &str = "kv/rejoin/swarm-manager/worker-token";

/// Times `join`, and then puts the worker back outside.
fn trial(manager: &Host, worker: &Host, join: impl FnOnce(), undo: impl FnOnce()) -> f64 {
    let start = Instant::now();
    join();
    let id = loop {
        let node = &manager.get(r#"/nodes?filters=%7B%22role%22:%5B%22worker%22%5D%7D"#)[0];
        if node["Status"]["State"] == "ready" {
            break node["ID"].as_str().unwrap().to_owned();
        }
        assert!(start.elapsed().as_secs() < 60, "the worker did not join");
    };
    let took = start.elapsed().as_secs_f64();
    undo();
    crate::lab::until("the join to end", || worker.state() == "active");
    worker.leave();
    assert_eq!(
        manager.api("DELETE", &format!("/nodes/{id}?force=true"), &Value::Null),
        Value::Null
    );
    took
}

fn joins(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let (manager, worker) = (lab.docker_host(1), lab.docker_host(2));
    let consul = lab.hub_consul("");
    manager.init();
    let token = manager.token("Worker");
    consul.register(
        "manager",
        json!({"Service": "swarm-manager", "Address": manager.ip, "Port": 2377}),
        "passing",
    );
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..if is_short { 1 } else { 10 } {
        let rejoin = worker.rejoin("");
        rejoin.await_problem("token_missing", "");
        let supply = || drop(consul.call("PUT", KEY, &token).ok());
        ours.push(trial(&manager, &worker, supply, || {
            drop((rejoin, consul.call("DELETE", KEY, "").ok()))
        }));
        bare.push(trial(
            &manager,
            &worker,
            || assert_eq!(worker.join(&manager.ip, &token), Value::Null),
            || {},
        ));
    }
    let row = Table::Swarm.row("Token to ready node");
    vec![row.median("rejoin", " s", &ours), row.median("Bare `POST /swarm/join`", " s", &bare)]
}
