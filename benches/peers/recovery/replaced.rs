//! All of Nomad's servers are new, and Consul lives on to list them.

use std::thread::sleep;
use std::time::Duration;

use super::cluster::Cluster;
use super::discovery::Discovery;
use super::log;
use super::plan::Plan;
use super::results::Samples;
use super::site::{Fate, Site};
use crate::lab::Lab;
use crate::row::Row;

#[derive(Clone, Copy)]
pub enum Case {
    Refusing,
    BlackHoled,
    AtOnce,
}

pub fn servers(lab: &Lab, case: Case, has_acls: bool, is_short: bool) -> Vec<Row> {
    let plan = Plan::new(is_short).in_small_rounds();
    let outage = plan.span(75, 5);
    let (name, fate, outage) = match case {
        Case::Refusing => ("Recovery from an outage, old servers refusing", Fate::Refusing, outage),
        Case::BlackHoled => {
            ("Recovery from an outage, old servers black-holed", Fate::BlackHoled, outage)
        }
        Case::AtOnce => (
            "Recovery when black-holed servers are replaced at once",
            Fate::BlackHoled,
            Duration::ZERO,
        ),
    };
    let mut site = Site::new(lab, plan, has_acls, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    let mut samples = Samples::default();
    for _ in 0..plan.rounds {
        site.forget_dead_hosts();
        plan.rest();
        let closed_before = clients[0].connections_closed();
        cluster = replace(&mut site, cluster, fate, outage);
        for client in &clients {
            let took = client.await_log(log::HEARTBEAT, cluster.led_at);
            samples.add(client.contender, took.as_secs_f64());
        }
        clients.iter().for_each(|client| client.await_join(cluster.led_at));
        // The outage outlasts the TTL, so a heartbeat hangs. Nomad would give up by itself too.
        if is_short && matches!(fate, Fate::BlackHoled) && !outage.is_zero() {
            assert!(clients[0].connections_closed() > closed_before, "nothing was closed");
        }
    }
    samples.seconds(&format!("{name}{}", site.with_acls()))
}

pub fn replace(site: &mut Site, old: Cluster, fate: Fate, outage: Duration) -> Cluster {
    // Without an outage, the old servers must live until the new ones may start.
    let mut doomed = Some(old);
    if let Some(old) = doomed.take_if(|_| !outage.is_zero()) {
        site.end(old, fate);
        sleep(outage);
    }
    let plan = site.plan;
    plan.in_turn(|| {
        if let Some(old) = doomed {
            site.end(old, fate);
        }
        let new = site.restore_cluster();
        plan.keep_quiet();
        new
    })
}

pub fn first_join(lab: &Lab, is_short: bool) -> Vec<Row> {
    let plan = Plan::new(is_short);
    let mut site = Site::new(lab, plan, false, Discovery::lasting);
    let mut samples = Samples::default();
    for _ in 0..plan.rounds {
        site.forget_dead_hosts();
        let clients = plan.in_turn(|| site.start_clients());
        plan.rest();
        let cluster = plan.in_turn(|| {
            let first = site.found_cluster();
            plan.keep_quiet();
            first
        });
        for client in &clients {
            // Registering is a client's first heartbeat: it starts the TTL.
            let took = client.await_log(log::REGISTRATION, cluster.led_at);
            samples.add(client.contender, took.as_secs_f64());
        }
        site.end(cluster, Fate::Refusing);
    }
    samples.seconds("First join of a client that started before any server")
}
