//! Consul's servers vanish along with Nomad's, and only DNS names lead to the new ones.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use super::client::{Client, Contender};
use super::discovery::{self, Discovery};
use super::log;
use super::plan::Plan;
use super::replaced::replace;
use super::results::Samples;
use super::site::{Fate, Site};
use crate::lab::{Lab, until};
use crate::row::Row;

pub fn replaced(lab: &Lab, is_short: bool) -> Vec<Row> {
    let plan = Plan::new(is_short).with_both_contenders();
    let bound = plan.span(60, 5);
    let mut site = Site::new(lab, plan, true, Discovery::by_name);
    let mut cluster = plan.in_turn(|| site.found_cluster());
    let cases = [("at once", Duration::ZERO), ("after an outage", plan.span(75, 5))];
    let mut rows = Vec::new();
    for (when, outage) in cases.into_iter().take(if is_short { 1 } else { 2 }) {
        let [mut took, mut stranded, mut without_consul] = <[Samples; 3]>::default();
        for _ in 0..plan.rounds {
            // Nomad alone does not come back, so each round needs new clients.
            let clients = plan.in_turn(|| site.start_clients());
            clients.iter().for_each(|client| client.await_join(cluster.led_at));
            plan.rest();
            discovery::back_up(lab, cluster.ips()[0]);
            // Consul has its leader first, because Nomad's servers register in it as they start.
            cluster = replace(&mut site, cluster, Fate::BlackHoled, outage);
            let led_at = cluster.led_at;
            if is_short {
                let ours = clients.iter().filter(|client| client.contender == Contender::Rejoin);
                for client in ours {
                    client.await_join(led_at);
                    until("the agent to reach a leader", || reaches_consul(client));
                }
            }
            sleep((led_at + bound).duration_since(SystemTime::now()).unwrap_or_default());
            for client in &clients {
                let heartbeat = log::find_line(lab, &client.name, log::HEARTBEAT, led_at);
                stranded.add(client.contender, heartbeat.is_none());
                if let Some(at) = heartbeat {
                    took.add(client.contender, at.duration_since(led_at).unwrap().as_secs_f64());
                }
            }
            let answers: Vec<bool> = std::thread::scope(|scope| {
                let calls: Vec<_> =
                    clients.iter().map(|client| scope.spawn(|| reaches_consul(client))).collect();
                calls.into_iter().map(|call| call.join().unwrap()).collect()
            });
            for (client, has_answer) in clients.iter().zip(answers) {
                without_consul.add(client.contender, !has_answer);
            }
        }
        let (case, bound) = (format!("Consul and Nomad replaced {when}"), bound.as_secs());
        rows.extend(took.seconds(&format!("{case}: recovery")));
        rows.extend(stranded.totals(&format!("{case}: no heartbeat in {bound} s")));
        rows.extend(without_consul.totals(&format!("{case}: Consul agent still stranded")));
    }
    rows
}

fn reaches_consul(client: &Client) -> bool {
    let answer = client.consul.as_ref().unwrap().call("GET", "status/leader", "");
    answer.code == 200 && answer.body.contains(":8300")
}
