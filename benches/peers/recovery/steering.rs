//! Brings clients onto one server, so that a fault of that server is a trial for each of them.

use std::time::SystemTime;

use super::client::Client;
use super::cluster::{Cluster, Role};
use super::site::Site;
use crate::lab::until_some;

/// Returns the place of a server with this role. Each client's last heartbeat went to it, and no
/// client has a connection to another.
pub fn gather(site: &Site, cluster: &Cluster, clients: &[Client], role: Role) -> usize {
    for _ in 0..3 {
        let place = cluster.find(role);
        let ip = cluster.ips()[place];
        steer(site, cluster, clients, ip);
        cluster.await_redundancy();
        site.network.stop_refusing();
        let leader = cluster.find(Role::Leader);
        let has_role = matches!(role, Role::Leader) == (leader == place);
        if has_role && clients.iter().all(|client| servers_in_use(site, client) == [ip]) {
            return place;
        }
    }
    panic!("the clients do not stay on one server");
}

fn steer(site: &Site, cluster: &Cluster, clients: &[Client], ip: &str) {
    // Nomad notices a dead connection by a keepalive every 30 s, so their ages must be as spread
    // as in a fleet.
    let moves = site.plan.stagger(30, clients, |client| {
        for other in cluster.ips().into_iter().filter(|other| *other != ip) {
            site.network.refuse(&client.host.ip, other);
        }
        let lab = site.lab;
        client.host.enter(|| lab.sh("ss --kill --tcp dport = :4647"));
        (client, SystemTime::now())
    });
    moves.into_iter().for_each(|(client, since)| client.await_join(since));
}

/// By the kernel's account, which leaves out rejoin's probes and does not disturb the client.
fn servers_in_use(site: &Site, client: &Client) -> Vec<String> {
    let lab = site.lab;
    let list = || lab.sh("ss -Htnp state established dport = :4647");
    until_some("the client to have a connection", || {
        let sockets = client.host.enter(list);
        let own = sockets.lines().filter(|line| line.contains("\"nomad\""));
        let peers = own.filter_map(|line| line.split_whitespace().nth(3)?.strip_suffix(":4647"));
        let mut ips: Vec<String> = peers.map(str::to_owned).collect();
        ips.dedup();
        (!ips.is_empty()).then_some(ips)
    })
}
