//! One Consul cluster, and the hosts that come and go in it.
//!
//! Each server's host has a Consul agent of its own, so Nomad and Consul themselves decide when
//! its entries appear, pass, fail and vanish.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::client::{Client, Contender};
use super::log;
use crate::lab::consul::Consul;
use crate::lab::nomad::{Nomad, QUICK, Server};
use crate::lab::{Lab, until};

#[derive(Clone, Copy)]
pub enum Fate {
    /// Its host leaves Consul in good order, so its entries vanish.
    Refuses,
    /// Its host vanishes, so its entries stay, and turn critical when gossip notices.
    BlackHoled,
}

pub struct Host {
    server: Server,
    consul: Consul,
    pub led_at: SystemTime,
}

impl Host {
    pub fn has_marked_down(&self, node_id: &str) -> bool {
        let node = self.server.call("GET", &format!("node/{node_id}"), "").ok().json();
        let events = node["Events"].as_array().unwrap();
        events.iter().any(|event| event["Message"] == "Node heartbeat missed")
    }
}

pub struct Site<'a> {
    nomad: Nomad<'a>,
    consul: Consul,
    has_acls: bool,
    is_short: bool,
    token_file: Option<String>,
    /// Names the server's data, which its replacements inherit.
    server_name: String,
    last_led_at: SystemTime,
    hosts_started: usize,
    clients_started: usize,
    dead_ips: Vec<String>,
}

impl<'a> Site<'a> {
    pub fn new(lab: &'a Lab, has_acls: bool, is_short: bool) -> Self {
        let heartbeats = if is_short { QUICK } else { "" };
        let hcl = format!("{heartbeats}acl {{ enabled = {has_acls} }}\n");
        // Not in dev mode, whose gossip notices a dead host far sooner than a real cluster's.
        let flags = ["-server", "-bootstrap", "-data-dir", &lab.path("consul")];
        Self {
            nomad: Nomad { hcl, ..Nomad::new(lab) },
            consul: Consul::launch(lab, "127.0.0.1", &flags, "").ready(),
            has_acls,
            is_short,
            token_file: None,
            server_name: String::new(),
            last_led_at: UNIX_EPOCH,
            hosts_started: 0,
            clients_started: 0,
            dead_ips: Vec::new(),
        }
    }

    /// Starts a server with no data.
    pub fn found_cluster(&mut self) -> Host {
        self.server_name = format!("server-{}", self.hosts_started);
        let mut host = self.restore_cluster();
        if self.has_acls {
            host.server.bootstrap_acls();
            let token = host.server.rejoin_token();
            self.token_file = Some(self.nomad.lab.write("nomad.token", token.secret));
        }
        host
    }

    /// Starts a server with the last one's data at a new address, and waits for it to lead.
    pub fn restore_cluster(&mut self) -> Host {
        let (lab, name) = (self.nomad.lab, &self.server_name);
        self.hosts_started += 1;
        let ip = format!("127.0.2.{}", self.hosts_started);
        let flags = ["-retry-join", "127.0.0.1", "-data-dir", &lab.path(&format!("consul-{ip}"))];
        let consul = Consul::launch(lab, &ip, &flags, "").ready();
        self.nomad.relocate(&[(name, &ip)]);
        let nomad = self.nomad.with(&format!("consul {{ address = \"{ip}:8500\" }}"));
        let server = nomad.launch_server(name, &ip, 1, &[]);
        // The log goes on from the last server's.
        let since = self.last_led_at + Duration::from_millis(1);
        self.last_led_at = log::await_line(lab, name, log::LEADERSHIP, since);
        Host { server: server.led(), consul, led_at: self.last_led_at }
    }

    pub fn end(&mut self, host: Host, fate: Fate) {
        let Host { server, consul, .. } = host;
        let ip = server.ip.clone();
        match fate {
            Fate::Refuses => {
                drop(server);
                consul.call("PUT", "agent/leave", "");
            }
            // The short form lets open connections close, or a call could hang on one for 40 s.
            Fate::BlackHoled if self.is_short => {
                drop(server);
                self.nomad.lab.black_hole(&ip);
            }
            Fate::BlackHoled => self.nomad.lab.black_hole(&ip),
        }
        self.dead_ips.push(ip);
    }

    /// Auto-join ignores health, so the dead of earlier rounds would slow it more with each one.
    pub fn forget_dead_hosts(&mut self) {
        for ip in self.dead_ips.drain(..) {
            let node = format!("consul-{}", ip.replace('.', "-"));
            until("the dead host to leave the catalog", || {
                self.consul.call("PUT", &format!("agent/force-leave/{node}"), "");
                !self.consul.call("GET", "catalog/service/nomad", "").ok().body.contains(&node)
            });
        }
    }

    pub fn start_clients(&mut self, per_contender: usize) -> Vec<Client<'a>> {
        let mut clients = Vec::new();
        for contender in Contender::BOTH.repeat(per_contender) {
            self.clients_started += 1;
            let token_file = self.token_file.as_deref();
            clients.push(Client::launch(&self.nomad, contender, self.clients_started, token_file));
        }
        clients.iter().for_each(Client::await_start);
        clients
    }
}
