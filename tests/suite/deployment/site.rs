//! A Consul server, a Nomad server, and a host that has both agents but no rejoin yet. Everything
//! demands tokens and certificates, and the Nomad client knows no server.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::DIST;
use crate::lab::consul::{ACLS, Consul, MASTER_TOKEN};
use crate::lab::container::{self, Container};
use crate::lab::fleet::VALID;
use crate::lab::nomad::{CLIENT, QUICK};
use crate::lab::{Lab, Process, run, until, until_some};

pub const NEEDS: &[&str] = &["root", "consul", "nomad", "openssl", "ssh", container::ROOT, DIST];

const CONSUL_SERVER: &str = "127.0.0.100";
pub const NOMAD_SERVER: &str = "127.0.0.2";
const NOMAD_TLS: &str = r#"tls {
      http = true, rpc = true, verify_server_hostname = true, verify_https_client = true
      ca_file = "/etc/nomad.d/tls/ca.crt"
      cert_file = "/etc/nomad.d/tls/client.crt", key_file = "/etc/nomad.d/tls/client.key"
    }
    consul {
      address = "127.0.0.1:8501", ssl = true, ca_file = "/etc/consul.d/tls/ca.crt"
      cert_file = "/etc/consul.d/tls/client.crt", key_file = "/etc/consul.d/tls/client.key"
    }"#;

pub struct Site<'a> {
    pub host: Container<'a>,
    pub consul: Consul,
    lab: &'a Lab,
    nomad_token: String,
    _nomad: Process,
}

/// The settings of a Consul agent whose files start with `files`.
fn consul_tls(ca: &str, files: &str) -> String {
    format!(
        r#"verify_incoming = true, verify_outgoing = true, verify_server_hostname = true
        ca_file = "{ca}", cert_file = "{files}.crt", key_file = "{files}.key"
        "#
    )
}

fn nomad_config(name: &str, data_dir: &str, ip: &str) -> String {
    format!(
        r#"name = "{name}"
        data_dir = "{data_dir}"
        bind_addr = "{ip}"
        disable_update_check = true
        advertise {{ http = "{ip}", rpc = "{ip}", serf = "{ip}" }}
        acl {{ enabled = true }}
        "#
    )
}

fn start_nomad_server(lab: &Lab) -> Process {
    let config = format!(
        r#"{}{QUICK}
        consul {{ address = "{CONSUL_SERVER}:8500", token = "{MASTER_TOKEN}" }}
        tls {{
          http = true, rpc = true, verify_server_hostname = true, verify_https_client = true
          ca_file = "nomad-ca.crt", cert_file = "nomad-server.crt", key_file = "nomad-server.key"
        }}"#,
        nomad_config("server", &lab.path("server"), NOMAD_SERVER)
    );
    let config = lab.write("server.hcl", config);
    let arguments = ["agent", "-server", "-bootstrap-expect=1", "-config", &config];
    lab.spawn("server", Command::new("nomad").args(arguments))
}

/// Sets up the agents as their packages do: each has a user, a config folder and a unit.
fn start_agents(lab: &Lab, host: &Container) {
    let consul = format!(
        r#"node_name = "host", data_dir = "/opt/consul", bind_addr = "127.0.0.1"
        retry_join = ["{CONSUL_SERVER}"], disable_update_check = true
        ports {{ http = -1, https = 8501, dns = -1 }}
        acl {{ enabled = true, default_policy = "deny", tokens {{ agent = "{MASTER_TOKEN}", agent_master = "recovery" }} }}
        {}"#,
        consul_tls("/etc/consul.d/tls/ca.crt", "/etc/consul.d/tls/client")
    );
    lab.write("consul.d/consul.hcl", consul);
    let nomad = nomad_config("host", "/opt/nomad/data", "127.0.0.1");
    let alone = "consul { client_auto_join = false, auto_advertise = false }";
    lab.write("nomad.d/nomad.hcl", format!("{nomad}{alone}\n{CLIENT}"));
    lab.write("nomad.d/tls.hcl", NOMAD_TLS);
    // With ACLs, Consul 1.7.3 sometimes crashes as it starts.
    for (agent, flag) in [("consul", "-config-dir"), ("nomad", "-config")] {
        let unit = format!(
            "[Service]\nUser={agent}\nExecStart=/usr/local/bin/{agent} agent {flag} /etc/{agent}.d\n\
            ExecReload=sh -c 'kill -HUP $$MAINPID'\nKillSignal=SIGINT\nRestart=on-failure\n"
        );
        lab.write(&format!("{agent}.service"), unit);
    }
    host.sudo(
        "cd /lab
        for agent in consul nomad; do
            useradd --system $agent
            mkdir /opt/$agent $agent.d/tls
            cp $agent-ca.crt $agent.d/tls/ca.crt
            cp $agent-client.crt $agent.d/tls/client.crt
            install -m 640 $agent-client.key $agent.d/tls/client.key
            cp -r $agent.d /etc/
            chown -R $agent: /opt/$agent /etc/$agent.d
            cp $agent.service /etc/systemd/system/
        done
        usermod --append --groups consul nomad
        install -D -m 644 -t /operator {consul,nomad}-{ca.crt,cli.crt,cli.key}
        systemctl start consul nomad",
    );
}

impl<'a> Site<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        lab.make_ca("consul-ca");
        lab.make_ca("nomad-ca");
        for role in ["server", "client", "cli"] {
            let names = format!("DNS:{role}.dc1.consul,DNS:localhost,IP:127.0.0.1");
            lab.make_cert(&format!("consul-{role}"), "consul-ca", "/CN=consul", &names);
            let name = format!("nomad-{role}");
            lab.make_nomad_cert(&name, "nomad-ca", &format!("{role}.global"), VALID);
        }
        // The server keeps a plain HTTP port for the test. The host's agent has none.
        let hcl = format!("{ACLS}\n{}", consul_tls("consul-ca.crt", "consul-server"));
        let consul = Consul::launch(lab, CONSUL_SERVER, &["-dev"], &hcl).ready();
        let _nomad = start_nomad_server(lab);
        let host = Container::start(lab, &["consul", "nomad"]);
        start_agents(lab, &host);
        let mut site = Self { host, consul, lab, nomad_token: String::new(), _nomad };
        let created = until_some("Nomad's ACLs", || site.nomad(&["acl", "bootstrap", "-json"]));
        site.nomad_token = created["SecretID"].as_str().unwrap().to_owned();
        until("the host's Consul agent", || {
            site.consul.call("GET", "catalog/nodes", "").body.contains("\"host\"")
        });
        until("the Nomad server's check to pass", || {
            site.consul.call("GET", "health/service/nomad?passing&tag=rpc", "").json()[0]
                .is_object()
        });
        until("the host's Nomad client", || TcpStream::connect("127.0.0.1:4646").is_ok());
        site
    }

    /// Shell code that lets `consul` and `nomad` manage the cluster from the host.
    pub fn management_variables(&self) -> String {
        format!(
            "export CONSUL_HTTP_ADDR=https://127.0.0.1:8501 CONSUL_HTTP_TOKEN={MASTER_TOKEN}
            export CONSUL_CACERT=/operator/consul-ca.crt CONSUL_CLIENT_CERT=/operator/consul-cli.crt
            export CONSUL_CLIENT_KEY=/operator/consul-cli.key
            export NOMAD_ADDR=https://{NOMAD_SERVER}:4646 NOMAD_TOKEN={}
            export NOMAD_CACERT=/operator/nomad-ca.crt NOMAD_CLIENT_CERT=/operator/nomad-cli.crt
            export NOMAD_CLIENT_KEY=/operator/nomad-cli.key NOMAD_TLS_SERVER_NAME=localhost
            ",
            self.nomad_token
        )
    }

    /// Runs Nomad's CLI against the server, and returns its JSON if it succeeds.
    pub fn nomad(&self, arguments: &[&str]) -> Option<Value> {
        let mut command = Command::new("nomad");
        command.args(arguments).env("NOMAD_ADDR", format!("https://{NOMAD_SERVER}:4646"));
        command.env("NOMAD_TOKEN", &self.nomad_token).env("NOMAD_TLS_SERVER_NAME", "localhost");
        command.env("NOMAD_CACERT", self.lab.path("nomad-ca.crt"));
        command.env("NOMAD_CLIENT_CERT", self.lab.path("nomad-cli.crt"));
        command.env("NOMAD_CLIENT_KEY", self.lab.path("nomad-cli.key"));
        let output = run(&mut command);
        (output.code == Some(0)).then(|| serde_json::from_str(&output.stdout).unwrap_or_default())
    }

    pub fn has_a_ready_node(&self) -> bool {
        self.nomad(&["node", "status", "-json"]).is_some_and(|all| all[0]["Status"] == "ready")
    }

    /// The servers' view, which does not depend on rejoin's own word.
    #[track_caller]
    pub fn await_ready_node_and_passing_check(&self) {
        until("the node to be ready", || self.has_a_ready_node());
        until("the check to pass", || {
            let check = &self.consul.call("GET", "health/checks/rejoin", "").json()[0];
            json!([check["Node"], check["Status"]]) == json!(["host", "passing"])
        });
    }
}
