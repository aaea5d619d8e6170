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
/// In seconds. A heartbeat that meets a silent server and gets no help is later than this.
const HUNG: f64 = 5.0;

pub fn server(lab: &Lab, role: Role, has_acls: bool, is_short: bool) -> Vec<Figure> {
    let plan = FULL.or_short(is_short);
    let mut site = Site::new(lab, plan, has_acls, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    plan.in_turn(|| workload::deploy(&cluster, &clients));
    let name = if matches!(role, Role::Leader) { "leader" } else { "follower" };
    run(plan, &format!("Silent {name}{}", site.with_acls()), |_, costs| {
        let place = gather(&site, &cluster, &clients, role);
        let remains =
            measure(costs, &mut cluster, &clients, |cluster| site.terminate(cluster, place));
        plan.in_turn(|| site.revive(&mut cluster, remains));
        cluster.await_redundancy();
    })
}

/// Consul and the other servers see nothing wrong.
pub fn path(lab: &Lab, is_short: bool) -> Vec<Figure> {
    // The client without rejoin shows that the counts of lost nodes can rise.
    let plan = if is_short { Plan { alone: 1, ..Plan::SHORT } } else { FULL };
    let mut site = Site::new(lab, plan, false, Discovery::lasting);
    let (mut cluster, clients) = site.populate();
    plan.in_turn(|| workload::deploy(&cluster, &clients));
    run(plan, "Path cut", |round, costs| {
        let role = [Role::Follower, Role::Leader][round % 2];
        let place = gather(&site, &cluster, &clients, role);
        measure(costs, &mut cluster, &clients, |cluster| {
            let server = cluster.ips()[place];
            let paths: Vec<_> = clients.iter().map(|it| (it.host.ip.as_str(), server)).collect();
            site.network.cut(&paths);
        });
        site.network.heal();
    })
}

/// The full form keeps every trial. The short form has only one, and repeats it if the fault missed
/// a client. It never repeats a trial that rejoin failed.
fn run(plan: Plan, case: &str, mut round: impl FnMut(usize, &mut Costs)) -> Vec<Figure> {
    for _ in 0..3 {
        let mut costs = Costs::default();
        (0..plan.rounds).for_each(|number| round(number, &mut costs));
        if !plan.is_short {
            return costs.figures(case);
        }
        costs.assert_none_for_rejoin(case);
        let has_closed = costs.closed.total(Contender::Rejoin) > 0.0;
        let has_hung = costs.lateness.total(Contender::Rejoin) >= HUNG;
        assert!(has_closed || !has_hung, "{case}: a heartbeat hung, and nothing was closed");
        let are_lost_alone = [&costs.marked_down, &costs.replaced]
            .iter()
            .all(|count| count.total(Contender::AutoJoin) == plan.alone as f64);
        if has_closed && are_lost_alone {
            return costs.figures(case);
        }
        // A client had moved to another server by itself, or its heartbeat had just got through.
        eprintln!("{case}: the fault missed a client");
    }
    panic!("{case}: the fault missed a client three times");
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
