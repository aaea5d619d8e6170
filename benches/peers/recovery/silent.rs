//! The server that a client uses stops answering it, and the other two live on.

use std::time::SystemTime;

use super::client::{Client, Contender};
use super::cluster::{Cluster, Role};
use super::discovery::Discovery;
use super::plan::Plan;
use super::site::Site;
use super::steering::gather;
use super::workload::{self, Costs, Record};
use crate::figure::Figure;
use crate::lab::Lab;

const FULL: Plan = Plan::full(6, 6, 6);

pub fn server(lab: &Lab, role: Role, has_acls: bool, is_short: bool) -> Vec<Figure> {
    let plan = FULL.or_short(is_short);
    let mut site = Site::new(lab, plan, has_acls, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    plan.in_turn(|| workload::deploy(&cluster, &clients));
    let mut costs = Costs::default();
    for _ in 0..plan.rounds {
        let place = gather(&site, &cluster, &clients, role);
        let remains =
            measure(&mut costs, &mut cluster, &clients, |cluster| site.terminate(cluster, place));
        plan.in_turn(|| site.revive(&mut cluster, remains));
        cluster.await_redundancy();
    }
    let name = if matches!(role, Role::Leader) { "leader" } else { "follower" };
    report(&site, &costs, &format!("Silent {name}{}", site.with_acls()))
}

/// Consul and the other servers see nothing wrong.
pub fn path(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let plan = if is_short { Plan { alone: 1, ..Plan::SHORT } } else { FULL };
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
    report(&site, &costs, "Path cut")
}

fn measure<T>(
    costs: &mut Costs,
    cluster: &mut Cluster,
    clients: &[Client],
    fault: impl FnOnce(&mut Cluster) -> T,
) -> T {
    let records: Vec<_> = clients.iter().map(|client| Record::read(cluster, client)).collect();
    let outcome = fault(cluster);
    let since = SystemTime::now();
    for (client, before) in clients.iter().zip(&records) {
        costs.add(cluster, client, before, since);
    }
    costs.end_round();
    outcome
}

fn report(site: &Site, costs: &Costs, case: &str) -> Vec<Figure> {
    if site.plan.is_short {
        costs.assert_none_for_rejoin(case);
        assert!(costs.closed.total(Contender::Rejoin) > 0.0, "{case}: nothing was closed");
    }
    costs.figures(case)
}
