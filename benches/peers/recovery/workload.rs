//! A task on each node, and what a fault costs it.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::client::{Client, Contender};
use super::cluster::Cluster;
use super::results::Samples;
use crate::lab::{until, until_some};
use crate::row::Row;

/// Gives each client a service job of its own.
pub fn deploy(cluster: &Cluster, clients: &[Client]) {
    for client in clients {
        let task = json!({
            "Name": "sleep", "Driver": "raw_exec", "LogConfig": {"Disabled": true},
            "Config": {"command": "/bin/sleep", "args": ["3600"]},
        });
        let pin = json!({"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": client.name});
        let group = json!({"Name": "group", "Tasks": [task], "Update": {"MaxParallel": 0}});
        let job = json!({"ID": client.name, "Constraints": [pin], "TaskGroups": [group]});
        cluster.call("POST", "jobs", &json!({"Job": job}).to_string());
    }
    clients.iter().for_each(|client| drop(await_allocation(cluster, client)));
}

/// What a fault may change about one node.
pub struct Record {
    allocation: String,
    /// Nomad keeps only a node's last events, so they cannot be counted.
    last_marked_down: Option<Value>,
    connections_closed: Option<f64>,
}

impl Record {
    pub fn read(cluster: &Cluster, client: &Client) -> Self {
        let allocation = await_allocation(cluster, client);
        let node = cluster.call("GET", &format!("node/{}", client.node_id()), "");
        let events = node["Events"].as_array().unwrap();
        let missed = events.iter().rfind(|event| event["Message"] == "Node heartbeat missed");
        Self {
            allocation,
            last_marked_down: missed.cloned(),
            connections_closed: client.connections_closed(),
        }
    }
}

/// The ID of the allocation that runs once the scheduler has nothing left to decide.
fn await_allocation(cluster: &Cluster, client: &Client) -> String {
    let list = |what: &str| cluster.call("GET", &format!("job/{}/{what}", client.name), "");
    until("the scheduler", || {
        list("evaluations").as_array().unwrap().iter().all(|it| it["Status"] != "pending")
    });
    until_some("the task to run", || {
        let is_live = |it: &&Value| it["DesiredStatus"] == "run" && it["ClientStatus"] == "running";
        Some(list("allocations").as_array()?.iter().find(is_live)?["ID"].as_str()?.to_owned())
    })
}

#[derive(Default)]
pub struct Costs {
    pub lateness: Samples,
    pub marked_down: Samples,
    pub replaced: Samples,
    pub closed: Samples,
}

impl Costs {
    /// Waits for the client to get over a fault that began at `since`, and adds that trial.
    pub fn add(&mut self, cluster: &Cluster, client: &Client, before: &Record, since: SystemTime) {
        let who = client.contender;
        self.lateness.add(who, client.await_lateness(since).as_secs_f64());
        let after = Record::read(cluster, client);
        let is_newly_down =
            after.last_marked_down.is_some() && after.last_marked_down != before.last_marked_down;
        self.marked_down.add(who, is_newly_down);
        self.replaced.add(who, after.allocation != before.allocation);
        if let Some((after, before)) = after.connections_closed.zip(before.connections_closed) {
            self.closed.add(who, after - before);
        }
    }

    pub fn assert_none_for_rejoin(&self, case: &str) {
        assert_eq!(self.marked_down.of(Contender::Rejoin), [0.0], "{case}: marked down");
        assert_eq!(self.replaced.of(Contender::Rejoin), [0.0], "{case}: replaced");
    }

    pub fn rows(&self, case: &str) -> Vec<Row> {
        [
            self.marked_down.totals(&format!("{case}: nodes marked down")),
            self.replaced.totals(&format!("{case}: allocations replaced")),
            self.closed.totals(&format!("{case}: connections closed")),
            self.lateness.seconds(&format!("{case}: heartbeat late by")),
        ]
        .concat()
    }
}
