//! Consul's servers vanish along with Nomad's, and only DNS names lead to the new ones.
//!
//! Here the contenders take turns. A Consul agent that joins the new servers brings its gossip
//! peers along, so rejoin would rescue its rival.

use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use super::client::{Client, Contender};
use super::discovery::{self, Discovery};
use super::log;
use super::plan::Plan;
use super::replaced::replace;
use super::results::Samples;
use super::site::{Fate, Site};
use crate::lab::Lab;
use crate::row::Row;

/// From the new leader until a host counts as lost.
const BOUND: Duration = Duration::from_secs(60);

pub fn replaced(lab: &Lab, is_short: bool) -> Vec<Row> {
    let plan = Plan::new(is_short);
    let mut site = Site::new(lab, plan, true, Discovery::by_name);
    let mut cluster = plan.in_turn(|| site.found_cluster());
    let mut cases = vec![("at once", Duration::ZERO)];
    let mut rounds = vec![vec![Contender::Rejoin; plan.clients_per_contender]; plan.rounds];
    if !is_short {
        cases.push(("after an outage", Duration::from_secs(75)));
        // Each of its rounds lasts to the bound, so it has only one.
        rounds.push(vec![Contender::AutoJoin; plan.trials()]);
    }
    let mut rows = Vec::new();
    for (when, outage) in cases {
        let mut outcomes = Outcomes::default();
        for contenders in &rounds {
            let clients = plan.in_turn(|| site.start_clients_of(contenders));
            clients.iter().for_each(|client| client.await_join(cluster.led_at));
            plan.rest();
            discovery::back_up(lab, cluster.ips()[0]);
            // Consul has its leader first, because Nomad's servers register in it as they start.
            cluster = replace(&mut site, cluster, Fate::BlackHoled, outage);
            outcomes.add(lab, &clients, cluster.led_at);
        }
        if is_short {
            assert_eq!(outcomes.without_heartbeat.of(Contender::Rejoin), [0.0]);
            assert_eq!(outcomes.without_consul.of(Contender::Rejoin), [0.0]);
        }
        rows.extend(outcomes.rows(&format!("Consul and Nomad replaced {when}")));
    }
    rows
}

#[derive(Default)]
struct Outcomes {
    took: Samples,
    without_heartbeat: Samples,
    without_consul: Samples,
}

impl Outcomes {
    fn add(&mut self, lab: &Lab, clients: &[Client], led_at: SystemTime) {
        let observe = |client: &Client| {
            let heartbeat = before(led_at + BOUND, || {
                log::find_line(lab, &client.name, log::HEARTBEAT, led_at)
            });
            (heartbeat, before(led_at + BOUND, || reaches_consul(client).then_some(())))
        };
        // At once, because a stranded agent can hold a call for many seconds.
        thread::scope(|scope| {
            let observers: Vec<_> = clients.iter().map(|it| scope.spawn(|| observe(it))).collect();
            for (client, observer) in clients.iter().zip(observers) {
                let (who, (heartbeat, consul)) = (client.contender, observer.join().unwrap());
                self.without_heartbeat.add(who, heartbeat.is_none());
                self.without_consul.add(who, consul.is_none());
                if let Some(at) = heartbeat {
                    self.took.add(who, at.duration_since(led_at).unwrap().as_secs_f64());
                }
            }
        });
    }

    fn rows(&self, case: &str) -> Vec<Row> {
        let bound = BOUND.as_secs();
        [
            self.took.seconds(&format!("{case}: recovery")),
            self.without_heartbeat.totals(&format!("{case}: no heartbeat in {bound} s")),
            self.without_consul.totals(&format!("{case}: Consul agent stranded for {bound} s")),
        ]
        .concat()
    }
}

/// It tries at least once.
fn before<T>(deadline: SystemTime, attempt: impl Fn() -> Option<T>) -> Option<T> {
    loop {
        let found = attempt();
        if found.is_some() || SystemTime::now() >= deadline {
            return found;
        }
        sleep(Duration::from_secs(1));
    }
}

fn reaches_consul(client: &Client) -> bool {
    let answer = client.consul.as_ref().unwrap().call("GET", "status/leader", "");
    answer.code == 200 && answer.body.contains(":8300")
}
