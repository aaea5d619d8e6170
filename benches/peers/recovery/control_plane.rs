//! Consul's servers vanish along with Nomad's, and only DNS names lead to the new ones.
//!
//! Here the contenders take turns. A Consul agent that joins the new servers brings its gossip
//! peers along, so rejoin would rescue its rival.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use super::client::{Client, Contender};
use super::discovery::{self, Discovery};
use super::log;
use super::plan::Plan;
use super::replaced::{replace, rest};
use super::results::Samples;
use super::site::{Fate, Site};
use crate::figure::{Figure, Summary, Table};
use crate::lab::{Lab, within};

/// From the new leader until a host counts as lost.
const LIMIT: Duration = Duration::from_secs(60);

pub fn replaced(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let plan = Plan::full(5, 4, 6).or_short(is_short);
    let mut site = Site::new(lab, plan, true, Discovery::by_name);
    let mut cluster = plan.in_turn(|| site.found_cluster());
    let mut cases = vec![("at once", false)];
    let mut rounds = vec![vec![Contender::Rejoin; plan.with_rejoin]; plan.rounds];
    if !is_short {
        cases.push(("after an outage", true));
        // Each of its rounds lasts to the limit, so it has only one.
        rounds.push(vec![Contender::AutoJoin; plan.alone]);
    }
    let mut figures = Vec::new();
    for (when, has_outage) in cases {
        let mut samples = Samples::default();
        for (round, contenders) in rounds.iter().enumerate() {
            let clients = plan.in_turn(|| site.start_clients(contenders));
            clients.iter().for_each(|client| client.await_join(cluster.led_at));
            discovery::back_up(lab, cluster.ips()[0]);
            let outage = rest(plan, has_outage);
            // Consul has its leader first, because Nomad's servers register in it as they start.
            cluster = replace(&mut site, cluster, Fate::BlackHoled, outage);
            for client in &clients {
                let took = await_heartbeat(lab, client, cluster.led_at);
                samples.add(client.contender, round, took.as_secs_f64());
                if is_short {
                    assert!(took < LIMIT, "the client did not heartbeat again");
                    within(LIMIT.as_secs(), "Consul's leader", || leader_of_consul(client));
                }
            }
        }
        let row = Table::ServersReplaced.row(format!("Consul's too, {when}"));
        figures.extend(samples.figures(
            &row,
            "",
            Summary::Times { limit: Some(LIMIT.as_secs_f64()) },
        ));
    }
    figures
}

/// Returns how long it took, or the limit.
fn await_heartbeat(lab: &Lab, client: &Client, led_at: SystemTime) -> Duration {
    loop {
        let is_over = SystemTime::now() >= led_at + LIMIT;
        match log::find_line(lab, &client.name, log::HEARTBEAT, led_at) {
            Some(at) => return at.duration_since(led_at).unwrap().min(LIMIT),
            None if is_over => return LIMIT,
            None => sleep(Duration::from_secs(1)),
        }
    }
}

fn leader_of_consul(client: &Client) -> Option<String> {
    let answer = client.consul.as_ref().unwrap().call("GET", "status/leader", "");
    (answer.code == 200 && answer.body.contains(":8300")).then_some(answer.body)
}
