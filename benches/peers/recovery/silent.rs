//! The server that a client uses stops answering it, and the other two live on.

use std::time::SystemTime;

use super::client::{Client, Contender};
use super::cluster::{Cluster, Role};
use super::discovery::Discovery;
use super::plan::Plan;
use super::site::Site;
use super::steering::gather;
use super::workload::{self, Costs, Record};
use crate::lab::Lab;
use crate::row::Row;

pub fn server(lab: &Lab, has_acls: bool, is_short: bool) -> Vec<Row> {
    let mut site = Site::new(lab, Plan::new(is_short), has_acls, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    site.plan.in_turn(|| workload::deploy(&cluster, &clients));
    let mut rows = Vec::new();
    let mut terminated = None;
    for (role, name) in [(Role::Follower, "follower"), (Role::Leader, "leader")] {
        let mut costs = Costs::default();
        for _ in 0..site.plan.rounds {
            if let Some(remains) = terminated.take() {
                site.plan.in_turn(|| site.revive(&mut cluster, remains));
                cluster.await_redundancy();
            }
            let place = gather(&site, &cluster, &clients, role);
            measure(&mut costs, &mut cluster, &clients, |cluster| {
                terminated = Some(site.terminate(cluster, place));
            });
        }
        rows.extend(report(&site, &costs, &format!("Silent {name}{}", site.with_acls())));
    }
    rows
}

/// Consul and the other servers see nothing wrong.
pub fn path(lab: &Lab, is_short: bool) -> Vec<Row> {
    let plan = Plan::new(is_short).with_both_contenders();
    let mut site = Site::new(lab, plan, false, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    plan.in_turn(|| workload::deploy(&cluster, &clients));
    let mut costs = Costs::default();
    for role in [Role::Follower, Role::Leader].into_iter().cycle().take(plan.rounds) {
        let place = gather(&site, &cluster, &clients, role);
        measure(&mut costs, &mut cluster, &clients, |cluster| {
            let server = cluster.ips()[place];
            let paths: Vec<_> = clients.iter().map(|it| (it.host.ip.as_str(), server)).collect();
            site.network.cut(&paths);
        });
        site.network.heal();
    }
    if is_short {
        // Its connection is new, so its first keepalive comes long after the grace has run out.
        assert_eq!(costs.marked_down.of(Contender::AutoJoin), [1.0], "the count cannot rise");
        assert_eq!(costs.replaced.of(Contender::AutoJoin), [1.0], "the count cannot rise");
    }
    report(&site, &costs, "Path to the server cut")
}

fn measure(
    costs: &mut Costs,
    cluster: &mut Cluster,
    clients: &[Client],
    fault: impl FnOnce(&mut Cluster),
) {
    let records: Vec<_> = clients.iter().map(|client| Record::read(cluster, client)).collect();
    fault(cluster);
    let since = SystemTime::now();
    for (client, before) in clients.iter().zip(&records) {
        costs.add(cluster, client, before, since);
    }
}

fn report(site: &Site, costs: &Costs, case: &str) -> Vec<Row> {
    if site.plan.is_short {
        costs.assert_none_for_rejoin(case);
        assert!(costs.closed.total(Contender::Rejoin) > 0.0, "{case}: nothing was closed");
    }
    costs.rows(case)
}
