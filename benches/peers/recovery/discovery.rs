//! The Consul of a site, and how each host finds it.

use std::fs;

use serde_json::json;

use super::network::{Host, ROUTER};
use crate::lab::consul::{Consul, MASTER_TOKEN, node_name};
use crate::lab::{Lab, shipped, until};

const CONSUL_NAME: &str = "consul.lab.test";
const NOMAD_NAME: &str = "nomad.lab.test";
const RECOVERY_TOKEN: &str = "the-recovery-token";
const RETRY_INTERVAL: &str = "-retry-interval=1s";

pub enum Discovery {
    /// One Consul server that outlives Nomad's, and that the clients ask directly. Each server's
    /// host has an agent, so Nomad and Consul themselves decide when its entries pass and vanish.
    Lasting(Consul),
    /// Consul's servers share the hosts of Nomad's, and DNS names list those. Consul has ACLs,
    /// and an agent on each client's host.
    ByName,
}

/// What a client's host needs to find its servers.
pub struct ClientSide {
    pub agent: Option<Consul>,
    pub address: String,
    /// It goes on from rejoin's `[consul]` section.
    pub rejoin_config: String,
    pub fallback: Vec<&'static str>,
}

impl Discovery {
    pub fn lasting(lab: &Lab) -> Self {
        // Not in dev mode, whose gossip notices a dead host far sooner than a real cluster's.
        let flags = ["-server", "-bootstrap", "-data-dir", &lab.path("consul")];
        Self::Lasting(Consul::launch(lab, ROUTER, &flags, "").ready())
    }

    pub fn by_name(lab: &Lab) -> Self {
        lab.sh(&format!("mount --bind {} /etc/hosts", lab.write("hosts", "")));
        Self::ByName
    }

    /// Starts Consul on the hosts of Nomad's servers, and waits for it to serve.
    pub fn start_on_servers(&self, lab: &Lab, hosts: &[Host]) -> Vec<Consul> {
        let launch = |host: &Host| match self {
            Self::Lasting(_) => launch(lab, host, &["-retry-join", ROUTER], ""),
            Self::ByName => {
                let flags = ["-server", "-bootstrap-expect=3", "-retry-join", &hosts[0].ip];
                launch(lab, host, &flags, &acls())
            }
        };
        let launched: Vec<_> = hosts.iter().map(launch).collect();
        let agents: Vec<_> = launched.into_iter().map(Consul::ready).collect();
        if matches!(self, Self::ByName) {
            restore_or_found(lab, &agents[0], &hosts[0].ip);
            let line = |host: &Host| format!("{} {CONSUL_NAME} {NOMAD_NAME}\n", host.ip);
            // In place, because a new file would not be the mounted one.
            fs::write(lab.path("hosts"), hosts.iter().map(line).collect::<String>()).unwrap();
        }
        agents
    }

    pub fn start_on_client(&self, lab: &Lab, host: &Host) -> ClientSide {
        if matches!(self, Self::Lasting(_)) {
            let address = format!("{ROUTER}:8500");
            return ClientSide {
                agent: None,
                address,
                rejoin_config: String::new(),
                fallback: Vec::new(),
            };
        }
        let folder = format!("{}-consul.d", host.name);
        lab.write(&format!("{folder}/agent.hcl"), format!("retry_join = [\"{CONSUL_NAME}\"]"));
        let recovery_token = lab.write("recovery.token", RECOVERY_TOKEN);
        ClientSide {
            agent: Some(start_agent(lab, host, &folder)),
            address: format!("{}:8500", host.ip),
            rejoin_config: format!(
                "token_file = 'consul.token'\n[consul_agent]\nfile = '{folder}/00-rejoin.hcl'\n\
                token_file = '{recovery_token}'\n"
            ),
            fallback: vec![NOMAD_NAME],
        }
    }

    /// Auto-join ignores health, so the dead of earlier rounds would slow it more with each one.
    pub fn forget(&self, ip: &str) {
        let Self::Lasting(consul) = self else { return };
        let node = node_name(ip);
        until("the dead host to leave the catalog", || {
            consul.call("PUT", &format!("agent/force-leave/{node}"), "");
            let listed = consul.call("GET", "catalog/service/nomad", "").ok().body;
            !listed.contains(&format!("\"{node}\""))
        });
    }
}

/// Saves Consul's state, which its next servers restore.
pub fn back_up(lab: &Lab, ip: &str) {
    snapshot(lab, "save", ip);
}

fn restore_or_found(lab: &Lab, server: &Consul, ip: &str) {
    if lab.exists("consul.snapshot") {
        return snapshot(lab, "restore", ip);
    }
    until("Consul's ACLs", || {
        let policy = json!({"Name": "first"}).to_string();
        server.call("PUT", "acl/policy", &policy).code == 200
    });
    lab.write("consul.token", server.token(&shipped("deploy/policies/consul-host.hcl")).secret);
}

fn snapshot(lab: &Lab, verb: &str, ip: &str) {
    lab.sh(&format!(
        "consul snapshot {verb} -http-addr {ip}:8500 -token {MASTER_TOKEN} consul.snapshot"
    ));
}

fn acls() -> String {
    format!(
        r#"acl {{ enabled = true, default_policy = "deny", tokens {{
        master = "{MASTER_TOKEN}", agent = "{MASTER_TOKEN}", agent_master = "{RECOVERY_TOKEN}" }} }}"#
    )
}

fn start_agent(lab: &Lab, host: &Host, config_folder: &str) -> Consul {
    let data_dir = data_dir(lab, host);
    let flags = ["-config-dir", config_folder, RETRY_INTERVAL, "-data-dir", &data_dir];
    host.enter(|| Consul::launch_client(lab, &host.ip, &flags, &acls())).ready()
}

fn launch(lab: &Lab, host: &Host, flags: &[&str], hcl: &str) -> Consul {
    let data_dir = data_dir(lab, host);
    let flags = [flags, &[RETRY_INTERVAL, "-data-dir", &data_dir]].concat();
    host.enter(|| Consul::launch(lab, &host.ip, &flags, hcl))
}

fn data_dir(lab: &Lab, host: &Host) -> String {
    lab.path(&format!("{}-consul", host.name))
}
