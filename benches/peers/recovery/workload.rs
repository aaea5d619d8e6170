//! A task on each node, and what a fault costs it.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::client::{Client, Contender};
use super::cluster::Cluster;
use super::results::Samples;
use crate::figure::{Figure, Summary, Table};
use crate::lab::{until, until_some};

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
    /// Either of those two.
    lost: Samples,
    pub closed: Samples,
    round: usize,
}

impl Costs {
    /// Waits for the client to get over a fault that began at `since`, and adds that trial.
    pub fn add(&mut self, cluster: &Cluster, client: &Client, before: &Record, since: SystemTime) {
        let (who, round) = (client.contender, self.round);
        self.lateness.add(who, round, client.await_lateness(since).as_secs_f64());
        let after = Record::read(cluster, client);
        let is_newly_down =
            after.last_marked_down.is_some() && after.last_marked_down != before.last_marked_down;
        self.marked_down.add(who, round, is_newly_down);
        let is_replaced = after.allocation != before.allocation;
        self.replaced.add(who, round, is_replaced);
        self.lost.add(who, round, is_newly_down || is_replaced);
        if let Some((after, before)) = after.connections_closed.zip(before.connections_closed) {
            self.closed.add(who, round, after - before);
        }
    }

    /// The trials that follow have a fault of their own.
    pub fn end_round(&mut self) {
        self.round += 1;
    }

    pub fn assert_none_for_rejoin(&self, case: &str) {
        assert_eq!(self.marked_down.of(Contender::Rejoin), [0.0], "{case}: marked down");
        assert_eq!(self.replaced.of(Contender::Rejoin), [0.0], "{case}: replaced");
    }

    pub fn figures(&self, case: &str) -> Vec<Figure> {
        let row = Table::OneServerFails.row(case);
        let closed = self.closed.rounds(Contender::Rejoin);
        [
            self.lost.figures(&row, "Lost: ", Summary::Share),
            self.lateness.figures(&row, "Late: ", Summary::Times { limit: None }),
            vec![row.figure("Connections closed", Summary::Total, closed)],
        ]
        .concat()
    }
}
