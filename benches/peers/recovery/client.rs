//! A Nomad client on a host of its own, and whatever finds its servers.

use std::time::{Duration, SystemTime};

use super::discovery::ClientSide;
use super::log::{self, Heartbeat};
use super::network::Host;
use super::site::Site;
use crate::lab::consul::Consul;
use crate::lab::http::get;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, until};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Rejoin,
    AutoJoin,
}

impl Contender {
    pub const BOTH: [Self; 2] = [Self::Rejoin, Self::AutoJoin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejoin => "rejoin",
            Self::AutoJoin => "Nomad alone",
        }
    }
}

pub struct Client<'a> {
    pub contender: Contender,
    pub host: Host,
    pub name: String,
    pub consul: Option<Consul>,
    lab: &'a Lab,
    rejoin: Option<Rejoin>,
    _process: Process,
}

impl<'a> Client<'a> {
    pub fn launch(site: &Site<'a>, contender: Contender) -> Self {
        let (lab, nomad, host) = (site.lab, &site.nomad, site.network.add_host());
        let name = format!("{}-client", host.name);
        let side = site.discovery.start_on_client(lab, &host);
        let (address, auto_join) = (&side.address, contender == Contender::AutoJoin);
        // Checks in Consul and resource statistics would only take processor time from the trials.
        let hcl = format!(
            r#"log_level = "trace"
            consul {{ address = "{address}", client_auto_join = {auto_join}, auto_advertise = false }}
            telemetry {{ collection_interval = "10s" }}"#
        );
        lab.write(&format!("{name}.d/trial.hcl"), hcl);
        let rejoin = (!auto_join).then(|| start_rejoin(site, &name, &host, &side));
        let process = host.enter(|| nomad.launch_client(&name, &host.ip, &format!("{name}.d")));
        Self { contender, host, name, consul: side.agent, lab, rejoin, _process: process }
    }

    pub fn await_start(&self) {
        until("the client to serve", || {
            get(&format!("{}:4646/v1/agent/health", self.host.ip)).code != 0
        });
    }

    pub fn await_join(&self, since: SystemTime) {
        self.await_log(log::HEARTBEAT, since);
        if let Some(rejoin) = &self.rejoin {
            until("rejoin to see the join", || rejoin.get("/ready").code == 200);
        }
    }

    /// Returns how long after `since` the client logged `words`.
    pub fn await_log(&self, words: &str, since: SystemTime) -> Duration {
        log::await_line(self.lab, &[&self.name], words, since).duration_since(since).unwrap()
    }

    pub fn last_heartbeat(&self) -> Heartbeat {
        log::heartbeats(self.lab, &self.name).pop().unwrap()
    }

    /// Waits for a heartbeat after `since`. Returns the longest that any since then was overdue.
    pub fn await_lateness(&self, since: SystemTime) -> Duration {
        self.await_log(log::HEARTBEAT, since);
        let heartbeats = log::heartbeats(self.lab, &self.name);
        let recent = heartbeats.windows(2).filter(|pair| pair[1].at >= since);
        let overdue = recent.map(|pair| pair[1].at.duration_since(pair[0].next_due));
        overdue.map(Result::unwrap_or_default).max().unwrap()
    }

    /// Nomad alone has no such count.
    pub fn connections_closed(&self) -> Option<f64> {
        let series = "rejoin_connections_closed_total{target=\"nomad\"}";
        self.rejoin.as_ref().map(|rejoin| rejoin.metric(series))
    }

    pub fn node_id(&self) -> String {
        self.lab.read(&format!("{}/client/client-id", self.name))
    }
}

/// It sets only where things are.
fn start_rejoin(site: &Site, client: &str, host: &Host, side: &ClientSide) -> Rejoin {
    let (lab, ip) = (site.lab, &host.ip);
    let (name, listen) = (format!("{}-rejoin", host.name), format!("{ip}:4649"));
    let drop_in = format!("{client}.d/00-rejoin.hcl");
    let token = if site.has_acls { "token_file = 'nomad.token'" } else { "" };
    let ClientSide { address, rejoin_config, fallback, .. } = side;
    let config = format!(
        "listen = '{listen}'\nstate_dir = '{name}'\n\
        [nomad]\naddress = '{ip}:4646'\nfile = '{drop_in}'\nfallback = {fallback:?}\n{token}\n\
        [consul]\naddress = '{address}'\n{rejoin_config}"
    );
    let mut command = lab.command(&["run"]);
    command.env("REJOIN_CONFIG", lab.write(&format!("{name}.toml"), config));
    let rejoin = host.enter(|| Rejoin::spawn(lab, &name, &mut command, &listen));
    until("the drop-in", || lab.exists(&drop_in));
    rejoin
}
