//! A network with a Consul, and the Nomad servers and clients that come and go in it.

use std::time::SystemTime;

use super::client::{Client, Contender};
use super::cluster::{Cluster, Member};
use super::discovery::Discovery;
use super::log;
use super::network::{Host, Network};
use super::plan::Plan;
use crate::lab::Lab;
use crate::lab::consul::{Consul, MASTER_TOKEN};
use crate::lab::nomad::{Nomad, QUICK};

#[derive(Clone, Copy)]
pub enum Fate {
    /// The hosts leave Consul in good order, so their entries vanish.
    Refusing,
    /// The hosts vanish, so their entries stay, and turn critical when gossip notices.
    BlackHoled,
}

pub struct Site<'a> {
    pub lab: &'a Lab,
    pub plan: Plan,
    pub network: Network<'a>,
    pub nomad: Nomad<'a>,
    pub discovery: Discovery,
    pub has_acls: bool,
    management_token: String,
    server_names: Vec<String>,
    dead_ips: Vec<String>,
}

impl<'a> Site<'a> {
    pub fn new(lab: &'a Lab, plan: Plan, has_acls: bool, start: fn(&Lab) -> Discovery) -> Self {
        let heartbeats = if plan.is_short { QUICK } else { "" };
        let hcl = format!(
            "{heartbeats}acl {{ enabled = {has_acls} }}\nconsul {{ token = \"{MASTER_TOKEN}\" }}\n"
        );
        let network = Network::new(lab);
        Self {
            lab,
            plan,
            network,
            nomad: Nomad { hcl, ..Nomad::new(lab) },
            discovery: start(lab),
            has_acls,
            management_token: String::new(),
            server_names: Vec::new(),
            dead_ips: Vec::new(),
        }
    }

    /// Adds to the name of a case.
    pub fn with_acls(&self) -> &'static str {
        if self.has_acls { ", ACLs" } else { "" }
    }

    /// Starts a cluster and its clients, and waits for them to join.
    pub fn populate(&mut self) -> (Cluster, Vec<Client<'a>>) {
        let plan = self.plan;
        let (cluster, clients) =
            plan.in_turn(|| (self.found_cluster(), self.start_clients(&plan.contenders())));
        clients.iter().for_each(|client| client.await_join(cluster.led_at));
        (cluster, clients)
    }

    /// Starts servers with no data.
    pub fn found_cluster(&mut self) -> Cluster {
        let hosts = self.add_server_hosts();
        self.server_names = hosts.iter().map(|host| format!("{}-server", host.name)).collect();
        let mut cluster = self.start_cluster(hosts);
        if self.has_acls {
            let first = &mut cluster.members[0].server;
            first.bootstrap_acls();
            self.lab.write("nomad.token", first.rejoin_token().secret);
            self.management_token = first.token.clone();
            for member in &mut cluster.members {
                member.server.token = self.management_token.clone();
            }
        }
        cluster
    }

    /// Starts servers with the last ones' data at new addresses.
    pub fn restore_cluster(&self) -> Cluster {
        let hosts = self.add_server_hosts();
        let names = self.server_names.iter().map(String::as_str);
        let moves: Vec<_> = names.zip(hosts.iter().map(|host| host.ip.as_str())).collect();
        self.nomad.relocate(&moves);
        self.start_cluster(hosts)
    }

    fn add_server_hosts(&self) -> Vec<Host> {
        (0..3).map(|_| self.network.add_host()).collect()
    }

    fn start_cluster(&self, hosts: Vec<Host>) -> Cluster {
        let agents = self.discovery.start_on_servers(self.lab, &hosts);
        let started_at = SystemTime::now();
        let ips: Vec<&str> = hosts.iter().map(|host| host.ip.as_str()).collect();
        let names: Vec<&str> = self.server_names.iter().map(String::as_str).collect();
        let members = (names.iter().zip(&hosts).zip(agents))
            .map(|((name, host), consul)| self.launch_member(name, host, consul, &ips))
            .collect();
        let led_at = log::await_line(self.lab, &names, log::LEADERSHIP, started_at);
        Cluster { members, led_at }
    }

    fn launch_member(&self, name: &str, host: &Host, consul: Consul, ips: &[&str]) -> Member {
        let peers: Vec<&str> = ips.iter().copied().filter(|ip| *ip != host.ip).collect();
        let nomad = self.nomad.with(&format!("consul {{ address = \"{}:8500\" }}", host.ip));
        let mut server = host.enter(|| nomad.launch_server(name, &host.ip, 3, &peers));
        server.token = self.management_token.clone();
        Member { name: name.to_owned(), host: host.clone(), server, consul }
    }

    /// Ends one server as a terminated machine ends, and returns what can start it again.
    pub fn terminate(&self, cluster: &mut Cluster, place: usize) -> (String, Host) {
        let Member { name, host, .. } = &cluster.members[place];
        let remains = (name.clone(), host.clone());
        self.network.black_hole(&[&host.ip]);
        cluster.members.remove(place);
        remains
    }

    pub fn revive(&self, cluster: &mut Cluster, (name, host): (String, Host)) {
        self.network.heal();
        let consul = self.discovery.start_on_servers(self.lab, std::slice::from_ref(&host));
        let consul = consul.into_iter().next().unwrap();
        let mut member = self.launch_member(&name, &host, consul, &cluster.ips());
        member.server = member.server.led();
        cluster.members.push(member);
    }

    pub fn end(&mut self, cluster: Cluster, fate: Fate) {
        self.dead_ips.extend(cluster.ips().into_iter().map(str::to_owned));
        match fate {
            Fate::BlackHoled => self.network.black_hole(&cluster.ips()),
            Fate::Refusing => {
                let agents: Vec<_> = cluster.members.into_iter().map(|it| it.consul).collect();
                std::thread::scope(|scope| {
                    for agent in &agents {
                        scope.spawn(|| agent.call("PUT", "agent/leave", ""));
                    }
                });
            }
        }
    }

    pub fn forget_dead_hosts(&mut self) {
        self.dead_ips.drain(..).for_each(|ip| self.discovery.forget(&ip));
    }

    pub fn start_clients(&self, contenders: &[Contender]) -> Vec<Client<'a>> {
        let clients: Vec<_> = contenders.iter().map(|it| Client::launch(self, *it)).collect();
        clients.iter().for_each(Client::await_start);
        clients
    }
}
