mod acls;
mod agent_config;
mod config_folder;
mod config_reader;
mod joining;
mod reasons;
mod restart;
mod restraint;

use crate::lab::consul::Consul;
use crate::lab::nomad::{Nomad, Server};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process};

pub const AGENTS: &[&str] = &["consul", "nomad"];

/// A client that rejoin has joined to one server at 127.0.0.2.
pub struct Cluster<'a> {
    pub nomad: Nomad<'a>,
    pub consul: Consul,
    pub server: Server,
    pub client: Process,
    pub rejoin: Rejoin,
}

impl<'a> Cluster<'a> {
    pub fn joined(lab: &'a Lab, config: &str) -> Self {
        let nomad = Nomad::new(lab);
        let consul = Consul::start(lab);
        let server = nomad.server("127.0.0.2");
        let rejoin = Rejoin::nomad(lab, config);
        lab.await_drop_in(&["127.0.0.2"]);
        let client = nomad.client();
        rejoin.await_health(200, "nomad: joined\n");
        Self { nomad, consul, server, client, rejoin }
    }
}
