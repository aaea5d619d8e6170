//! The server that a client uses is slow or frozen, but alive. The other two are well, so only
//! rejoin's patience keeps it from closing the connection.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;

use super::client::{Client, Contender};
use super::cluster::{Cluster, Role};
use super::discovery::Discovery;
use super::log;
use super::plan::Plan;
use super::relay::Relay;
use super::site::Site;
use super::steering::gather;
use super::workload::{self, Costs, Record};
use crate::figure::Figure;
use crate::lab::{Lab, Process, until, until_some};

const ROUND_TRIP: Duration = Duration::from_millis(300);
const LOSS: f64 = 0.05;
const FREEZE: Duration = Duration::from_secs(2);
/// How long before a heartbeat is due the freeze begins.
const LEAD: Duration = Duration::from_millis(200);

/// Each case gets new clients and few rounds, because a client moves to another server after 5 to
/// 10 minutes.
pub fn server(
    lab: &Lab,
    case: fn(&Site, &Cluster, &[Client]) -> Vec<Figure>,
    is_short: bool,
) -> Vec<Figure> {
    let mut site =
        Site::new(lab, Plan::full(2, 10, 10).or_short(is_short), false, Discovery::lasting);
    let (cluster, clients) = site.populate();
    site.plan.in_turn(|| workload::deploy(&cluster, &clients));
    case(&site, &cluster, &clients)
}

pub fn slow(site: &Site, cluster: &Cluster, clients: &[Client]) -> Vec<Figure> {
    let (mut costs, mut handshakes) = (Costs::default(), Vec::new());
    for _ in 0..site.plan.rounds {
        let server = cluster.ips()[gather(site, cluster, clients, Role::Follower)];
        let records: Vec<_> = clients.iter().map(|client| Record::read(cluster, client)).collect();
        let paths: Vec<_> = clients.iter().map(|it| (it.host.ip.as_str(), server)).collect();
        let relay = Relay::start(&site.network, &paths, ROUND_TRIP / 2, LOSS);
        let since = SystemTime::now();
        sleep(site.plan.span(60, 10));
        if site.plan.is_short {
            // Each answer to another call makes a client heartbeat early, so a few seconds may pass
            // with no heartbeat that waited until it was due.
            until("a heartbeat to be held up", || clients[0].await_lateness(since) >= ROUND_TRIP);
        }
        handshakes.extend(clients.iter().map(|client| handshake(client, server)));
        until("a packet to be lost", || {
            handshakes.push(handshake(&clients[0], server));
            relay.share_lost() > 0.0
        });
        for (client, before) in clients.iter().zip(&records) {
            costs.add(cluster, client, before, since);
        }
        costs.end_round();
        drop(relay);
        site.network.heal();
    }
    assert!(handshakes.iter().all(|took| *took >= ROUND_TRIP), "no delay: {handshakes:?}");
    report(site, &costs, "300 ms delay, 5% loss")
}

fn handshake(client: &Client, server: &str) -> Duration {
    client.host.enter(|| {
        let start = Instant::now();
        TcpStream::connect((server, 4646)).unwrap();
        start.elapsed()
    })
}

/// Each trial has a freeze of its own. It is a follower's, because a leader would be deposed.
pub fn frozen(site: &Site, cluster: &Cluster, clients: &[Client]) -> Vec<Figure> {
    let server = &cluster.members[gather(site, cluster, clients, Role::Follower)].server;
    let closed = || clients.iter().filter_map(Client::connections_closed).sum::<f64>();
    let closed_before = closed();
    let mut costs = Costs::default();
    for contender in site.plan.contenders().repeat(site.plan.rounds) {
        let (client, before, due) = until_some("a heartbeat to meet a freeze", || {
            let own = clients.iter().filter(|client| client.contender == contender);
            let schedule = own.map(|client| (client, client.last_heartbeat().next_due));
            let earliest = SystemTime::now() + 2 * LEAD;
            let (client, due) = schedule.filter(|it| it.1 > earliest).min_by_key(|it| it.1)?;
            let before = Record::read(cluster, client);
            sleep((due - LEAD).duration_since(SystemTime::now()).ok()?);
            freeze(&server.process, client, due).then_some((client, before, due))
        });
        costs.add(cluster, client, &before, due);
        costs.end_round();
    }
    // A close may come late, or hit a client whose trial it was not.
    let thawed_at = SystemTime::now();
    for client in clients {
        client.await_log(log::HEARTBEAT, thawed_at);
    }
    let others = closed() - closed_before - costs.closed.total(Contender::Rejoin);
    costs.closed.add_to_last(others);
    if site.plan.is_short {
        let lateness = Duration::from_secs_f64(costs.lateness.total(Contender::Rejoin));
        assert!(lateness >= FREEZE / 2, "the freeze held up no heartbeat");
    }
    report(site, &costs, "Frozen for 2 s")
}

/// Returns false, and ends the freeze early, if the heartbeat for `due` got through before it.
fn freeze(server: &Process, client: &Client, due: SystemTime) -> bool {
    let is_outstanding = || client.last_heartbeat().next_due == due;
    if !is_outstanding() {
        return false;
    }
    server.signal(Signal::STOP);
    let end = Instant::now() + FREEZE;
    // An answer that was on its way reaches the client's log meanwhile.
    sleep(2 * LEAD);
    let is_held_up = is_outstanding();
    if is_held_up {
        sleep(end.saturating_duration_since(Instant::now()));
    }
    server.signal(Signal::CONT);
    is_held_up
}

fn report(site: &Site, costs: &Costs, case: &str) -> Vec<Figure> {
    if site.plan.is_short {
        costs.assert_none_for_rejoin(case);
        assert_eq!(costs.closed.of(Contender::Rejoin), [0.0], "{case}: connections closed");
    }
    costs.figures(case)
}
