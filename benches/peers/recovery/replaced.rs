//! All of Nomad's servers are new, and Consul lives on to list them.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use super::client::Client;
use super::cluster::Cluster;
use super::discovery::Discovery;
use super::log;
use super::plan::Plan;
use super::results::Samples;
use super::site::{Fate, Site};
use crate::figure::{Figure, Summary, Table};
use crate::lab::Lab;

/// In seconds. By then a client retries about every 30 s, and the outage ends anywhere in that cycle.
const OUTAGE: Range<u64> = 75..105;
/// From one recovery to the next fault, if no outage follows. The clients have then heartbeated
/// again, and the fault falls anywhere in the 30 s between two keepalives.
const REST: Range<u64> = 20..50;
/// How often a client with no server asks Consul for one, in seconds.
const DISCOVERY_PERIOD: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Refusing,
    BlackHoled,
    AtOnce,
}

pub fn servers(lab: &Lab, case: Case, has_acls: bool, is_short: bool) -> Vec<Figure> {
    let plan = Plan::full(8, 4, 6).or_short(is_short);
    let (name, fate) = match case {
        Case::Refusing => ("Refusing, after an outage", Fate::Refusing),
        Case::BlackHoled => ("Silent, after an outage", Fate::BlackHoled),
        Case::AtOnce => ("Silent, replaced at once", Fate::BlackHoled),
    };
    let mut site = Site::new(lab, plan, has_acls, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    let mut samples = Samples::default();
    for round in 0..plan.rounds {
        site.forget_dead_hosts();
        let outage = rest(plan, case != Case::AtOnce);
        let closed_before = clients[0].connections_closed();
        cluster = replace(&mut site, cluster, fate, outage);
        for client in &clients {
            let took = client.await_log(log::HEARTBEAT, cluster.led_at);
            samples.add(client.contender, round, took.as_secs_f64());
        }
        clients.iter().for_each(|client| client.await_join(cluster.led_at));
        // The outage outlasts the TTL, so a heartbeat hangs. Nomad would give up by itself too.
        if is_short && case == Case::BlackHoled {
            assert!(clients[0].connections_closed() > closed_before, "nothing was closed");
        }
    }
    let row = Table::ServersReplaced.row(format!("{name}{}", site.with_acls()));
    samples.figures(&row, "", Summary::Times { limit: None })
}

/// Waits until the next fault, and returns how long its outage lasts.
pub fn rest(plan: Plan, has_outage: bool) -> Duration {
    if has_outage {
        sleep(plan.span(5, 0));
        plan.random_span(OUTAGE, 5)
    } else {
        sleep(plan.random_span(REST, 0));
        Duration::ZERO
    }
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

/// A client that reaches a server just before the cluster is ready backs off for 15 to 30 s, and
/// the others join within one `DISCOVERY_PERIOD`. Clients that start together would all do the same.
/// How many back off also depends on the election, so this has the most rounds.
pub fn first_join(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let plan = Plan::full(16, 4, 6).or_short(is_short);
    let mut site = Site::new(lab, plan, false, Discovery::lasting);
    let mut samples = Samples::default();
    for round in 0..plan.rounds {
        site.forget_dead_hosts();
        let clients = plan.in_turn(|| {
            let launch = |who: &_| Client::launch(&site, *who);
            let clients = plan.stagger(DISCOVERY_PERIOD, &plan.contenders(), launch);
            clients.iter().for_each(Client::await_start);
            clients
        });
        sleep(plan.random_span(DISCOVERY_PERIOD..2 * DISCOVERY_PERIOD, 0));
        let cluster = plan.in_turn(|| {
            let first = site.found_cluster();
            plan.keep_quiet();
            first
        });
        for client in &clients {
            // Registering is a client's first heartbeat: it starts the TTL.
            let took = client.await_log(log::REGISTRATION, cluster.led_at);
            samples.add(client.contender, round, took.as_secs_f64());
        }
        site.end(cluster, Fate::Refusing);
    }
    let row = Table::ServersReplaced.row("None (first join)");
    samples.figures(&row, "", Summary::Times { limit: None })
}
