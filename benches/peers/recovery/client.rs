//! A Nomad client, and whatever finds its servers.

use std::time::SystemTime;

use super::log;
use crate::lab::http::get;
use crate::lab::nomad::Nomad;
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
            Self::AutoJoin => "Nomad auto-join",
        }
    }
}

pub struct Client<'a> {
    pub contender: Contender,
    lab: &'a Lab,
    name: String,
    ip: String,
    rejoin: Option<Rejoin>,
    _process: Process,
}

impl<'a> Client<'a> {
    pub fn launch(
        nomad: &Nomad<'a>,
        contender: Contender,
        number: usize,
        token_file: Option<&str>,
    ) -> Self {
        let lab = nomad.lab;
        let (name, ip) = (format!("client-{number}"), format!("127.0.1.{number}"));
        let auto_join = contender == Contender::AutoJoin;
        // The clients share a Consul agent, which need not run a check for each of them.
        let consul = format!("consul {{ client_auto_join = {auto_join}, auto_advertise = false }}");
        lab.write(&format!("{name}.d/trial.hcl"), format!("log_level = \"trace\"\n{consul}"));
        let rejoin = (!auto_join).then(|| start_rejoin(lab, &name, &ip, token_file));
        let process = nomad.launch_client(&name, &ip, &format!("{name}.d"));
        Self { contender, lab, name, ip, rejoin, _process: process }
    }

    pub fn await_start(&self) {
        until("the client to serve", || {
            get(&format!("{}:4646/v1/agent/health", self.ip)).code != 0
        });
    }

    pub fn await_join(&self, since: SystemTime) {
        self.await_log(log::HEARTBEAT, since);
        if let Some(rejoin) = &self.rejoin {
            until("rejoin to see the join", || rejoin.get("/ready").code == 200);
        }
    }

    pub fn await_log(&self, words: &str, since: SystemTime) -> SystemTime {
        log::await_line(self.lab, &self.name, words, since)
    }

    pub fn node_id(&self) -> String {
        self.lab.read(&format!("{}/client/client-id", self.name))
    }
}

/// It sets only what tells this client from its neighbours.
fn start_rejoin(lab: &Lab, client: &str, ip: &str, token_file: Option<&str>) -> Rejoin {
    let (name, listen) = (format!("{client}-rejoin"), format!("{ip}:4649"));
    let drop_in = format!("{client}.d/00-rejoin.hcl");
    let token = token_file.map(|path| format!("token_file = '{path}'")).unwrap_or_default();
    let config = format!(
        "listen = '{listen}'\nstate_dir = '{name}'\n\
         [nomad]\naddress = '{ip}:4646'\nfile = '{drop_in}'\n{token}\n"
    );
    let config = lab.write(&format!("{name}.toml"), config);
    let rejoin =
        Rejoin::spawn(lab, &name, lab.command(&["run"]).env("REJOIN_CONFIG", config), &listen);
    until("the drop-in", || lab.exists(&drop_in));
    rejoin
}
