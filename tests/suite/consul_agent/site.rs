//! A Consul client agent on 127.0.0.1, and generations of servers behind one DNS name.

use serde_json::Value;

use crate::lab::consul::{ACLS, Consul, MASTER_TOKEN};
use crate::lab::rejoin::strings;
use crate::lab::{Lab, shipped, until};

pub const NAME: &str = "consul.lab.test";
pub const DROP_IN: &str = "consul.d/00-rejoin.hcl";
pub const MEMORY: &str = "state/consul_agent.cluster.json";
pub const RECOVERY_TOKEN: &str = "the-recovery-token";
const READ_TOKEN: &str = "5c3d1f0e-7b1a-4c55-9d0e-2f6a8b9c0d1e";
/// So that the agent gives up on a dead server in a second or two.
pub const QUICK_GOSSIP: &str =
    r#"gossip_lan { probe_interval = "100ms", probe_timeout = "50ms", suspicion_mult = 2 }"#;

/// The members of the agent's gossip pool in any state, sorted.
pub fn member_addresses(agent: &Consul) -> Vec<String> {
    let members = agent.call("GET", "agent/members", "").json();
    let addresses = members.as_array().into_iter().flatten().map(|it| it["Addr"].clone());
    let mut addresses = strings(&Value::from_iter(addresses));
    addresses.sort();
    addresses
}

fn serving(agent: Consul) -> Consul {
    until("the agent to serve", || agent.call("GET", "status/leader", "").code != 0);
    agent
}

pub struct Site<'a> {
    lab: &'a Lab,
    /// With ACLs, mutual TLS, a gossip key, and servers on other ports than the client.
    is_locked: bool,
}

impl<'a> Site<'a> {
    pub fn plain(lab: &'a Lab) -> Self {
        lab.write("hosts", "");
        lab.write("consul.d/consul.hcl", "");
        lab.sh("mount --bind hosts /etc/hosts");
        Self { lab, is_locked: false }
    }

    pub fn locked(lab: &'a Lab) -> Self {
        lab.make_ca("ca");
        lab.make_cert("server", "ca", "/CN=server", "DNS:server.dc1.consul");
        lab.make_cert("client", "ca", "/CN=client", "DNS:client.dc1.consul,IP:127.0.0.1");
        lab.write("consul-token", READ_TOKEN);
        Self { is_locked: true, ..Self::plain(lab) }
    }

    fn locks(&self, role: &str) -> String {
        format!(
            r#"encrypt = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s=", primary_datacenter = "dc1",
            ca_file = "ca.crt", cert_file = "{role}.crt", key_file = "{role}.key",
            verify_incoming_rpc = true, verify_outgoing = true, verify_server_hostname = true"#
        )
    }

    /// Starts one cluster. `hcl` is for each of its servers.
    pub fn launch_servers(&self, ips: &[&str], hcl: &str) -> Vec<Consul> {
        let locks =
            format!("{}\n{ACLS}\nports {{ server = 9300, serf_lan = 9301 }}", self.locks("server"));
        let hcl = format!(
            "server = true, bootstrap_expect = {}, retry_join = {ips:?}, retry_interval = \"100ms\"\n{}\n{hcl}",
            ips.len(),
            if self.is_locked { &locks } else { "" },
        );
        ips.iter().map(|ip| Consul::launch(self.lab, ip, &["-data-dir", ip], &hcl)).collect()
    }

    /// Starts one cluster, and waits until it lists all its servers.
    pub fn servers(&self, ips: &[&str]) -> Vec<Consul> {
        let servers = self.launch_servers(ips, "");
        until("the servers to be listed", || {
            let listed = servers[0].call("GET", "health/service/consul?passing", "").json();
            listed.as_array().is_some_and(|all| all.len() >= ips.len())
        });
        if self.is_locked {
            until("the servers to leave their legacy ACL mode", || {
                servers.iter().all(|server| server.call("GET", "acl/policies", "").code == 200)
            });
            servers[0].token_with_secret(&shipped("deploy/policies/consul-host.hcl"), READ_TOKEN);
        }
        servers
    }

    /// Starts the agent on the folder that has the drop-in. `hcl` is the operator's own config.
    pub fn client(&self, hcl: &str) -> Consul {
        serving(self.launch_client(hcl))
    }

    pub fn launch_client(&self, hcl: &str) -> Consul {
        self.launch_client_with(&format!("{}\n{hcl}", self.client_locks()), "")
    }

    /// Its TLS settings and tokens are on its command line, so rejoin cannot take them from there.
    pub fn client_with_hidden_locks(&self) -> Consul {
        serving(self.launch_client_with("", &self.client_locks()))
    }

    fn client_locks(&self) -> String {
        let locks = format!(
            r#"{}, ports {{ https = 8501 }}, acl {{ enabled = true, default_policy = "deny",
            tokens {{ agent_master = "{RECOVERY_TOKEN}", agent = "{MASTER_TOKEN}" }} }}"#,
            self.locks("client")
        );
        if self.is_locked { locks } else { String::new() }
    }

    fn launch_client_with(&self, in_file: &str, on_command_line: &str) -> Consul {
        self.lab.write("consul.d/consul.hcl", format!("retry_interval = \"100ms\"\n{in_file}"));
        let flags = ["-data-dir", "client-data", "-config-dir", "consul.d"];
        Consul::launch_client(self.lab, "127.0.0.1", &flags, on_command_line)
    }

    /// The mount follows the file and not its name, so this writes in place.
    pub fn point_name_at(&self, ips: &[&str]) {
        let lines: String = ips.iter().map(|ip| format!("{ip} {NAME}\n")).collect();
        std::fs::write(self.lab.path("hosts"), lines).unwrap();
    }

    pub fn configure(&self, more: &str) {
        let tls = "[consul]\naddress = 'https://127.0.0.1:8501'\nca_file = 'ca.crt'
            cert_file = 'client.crt'\nkey_file = 'client.key'";
        let consul = if self.is_locked { tls } else { "" };
        self.lab.configure(&format!("{consul}\n[consul_agent]\nfile = '{DROP_IN}'\n{more}\n"));
    }

    /// Waits for these entries, as an independent parser reads them.
    #[track_caller]
    pub fn await_drop_in(&self, entries: &[&str]) {
        until(&format!("the drop-in to have {entries:?}"), || {
            let file = hcl::from_str::<Value>(&self.lab.read(DROP_IN)).unwrap();
            file.get("retry_join").is_some_and(|list| strings(list) == entries)
        });
    }
}
