//! Real Nomad agents. The client is on 127.0.0.1, with its own discovery off.

use std::process::Command;

use serde_json::{Value, json};

use super::consul::Token;
use super::http::{Answer, get, request};
use super::{Lab, Process, shipped, until, until_some};

/// Short heartbeats keep the tests quick.
pub const QUICK: &str = "server { min_heartbeat_ttl = \"2s\" }\n";
pub const ACLS: &str = "acl {\n enabled = true\n token_ttl = \"3s\"\n policy_ttl = \"3s\"\n}\n";
/// A client that asks neither a cloud's metadata service nor Docker.
pub const CLIENT: &str = r#"client {
      enabled = true
      network_interface = "lo"
      cpu_total_compute = 2000
      options = {
        "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
        "driver.allowlist" = "raw_exec"
      }
    }
    plugin "raw_exec" { config { enabled = true } }"#;

/// How to start the agents of one cluster.
#[derive(Clone)]
pub struct Nomad<'a> {
    pub lab: &'a Lab,
    pub program: &'a str,
    /// Added to every agent's config.
    pub hcl: String,
}

pub struct Server {
    pub process: Process,
    pub ip: String,
    /// The management token, once ACLs are bootstrapped.
    pub token: String,
}

impl<'a> Nomad<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        Self { lab, program: "nomad", hcl: QUICK.into() }
    }

    pub fn with(&self, hcl: &str) -> Self {
        Self { hcl: format!("{}{hcl}\n", self.hcl), ..self.clone() }
    }

    fn config(&self, name: &str, ip: &str) -> String {
        let (data_dir, extra) = (self.lab.path(name), &self.hcl);
        format!(
            r#"name = "{name}"
            data_dir = "{data_dir}"
            bind_addr = "{ip}"
            disable_update_check = true
            log_level = "debug"
            advertise {{ http = "{ip}", rpc = "{ip}", serf = "{ip}" }}
            consul {{ server_auto_join = false, client_auto_join = false }}
            {extra}"#
        )
    }

    /// Starts one of a cluster of `size` servers, and does not wait for it.
    pub fn launch_server(&self, name: &str, ip: &str, size: usize, peers: &[&str]) -> Server {
        let config = self.lab.write(&format!("{name}.hcl"), self.config(name, ip));
        let mut command = Command::new(self.program);
        command.args([
            "agent",
            "-server",
            "-config",
            &config,
            &format!("-bootstrap-expect={size}"),
        ]);
        command
            .args(peers.iter().map(|peer| format!("-retry-join={peer}")))
            .arg("-retry-interval=1s");
        Server {
            process: self.lab.spawn(name, &mut command),
            ip: ip.to_owned(),
            token: String::new(),
        }
    }

    /// Starts the only server, and waits for it to lead.
    pub fn server(&self, ip: &str) -> Server {
        self.relocate(&[("server", ip)]);
        self.launch_server("server", ip, 1, &[]).led()
    }

    /// Tells stopped servers, by name, at which addresses they will all come back.
    pub fn relocate(&self, servers: &[(&str, &str)]) {
        let id = |name: &str| self.lab.read(&format!("{name}/server/node-id"));
        let peer =
            |(name, ip): &(&str, &str)| json!({"id": id(name), "address": format!("{ip}:4647")});
        let peers = Value::Array(servers.iter().map(peer).collect());
        for (name, _) in servers.iter().filter(|(name, _)| !id(name).is_empty()) {
            self.lab.write(&format!("{name}/server/raft/peers.json"), peers.to_string());
            self.lab.remove(&format!("{name}/server/serf/snapshot"));
        }
    }

    /// Starts the client on the folder `nomad.d`, and waits for it to serve.
    pub fn client(&self) -> Process {
        let process = self.launch_client("client", "127.0.0.1", "nomad.d");
        until("the client to serve", || own_health().code != 0);
        process
    }

    /// Starts a client on a config folder, and does not wait for it.
    pub fn launch_client(&self, name: &str, ip: &str, folder: &str) -> Process {
        self.lab
            .write(&format!("{folder}/client.hcl"), format!("{}\n{CLIENT}", self.config(name, ip)));
        self.spawn_client(name, folder)
    }

    /// Starts a client on a folder that already holds its config.
    pub fn spawn_client(&self, name: &str, folder: &str) -> Process {
        // As an ordinary user, the client leaves the host's cgroups alone.
        let mut command = Command::new("unshare");
        command.args(["--map-user=1000", "--map-group=1000", self.program, "agent", "-config"]);
        self.lab.spawn(name, command.arg(self.lab.path(folder)))
    }

    /// How many pushes the client's own log has.
    pub fn pushes(&self) -> usize {
        self.lab.read("client.log").matches("method=PUT path=\"/v1/agent/servers").count()
    }
}

pub fn own_health() -> Answer {
    get("127.0.0.1:4646/v1/agent/health?type=client")
}

/// The client's own account of its heartbeats.
pub fn client_stats(token: &str) -> Value {
    let answer = request("GET", "127.0.0.1:4646/v1/agent/self", Some(("X-Nomad-Token", token)), "");
    answer.json()["stats"]["client"].clone()
}

impl Server {
    pub fn led(self) -> Self {
        until("Nomad to have a leader", || {
            self.call("GET", "status/leader?stale", "").body.contains(':')
        });
        self
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Answer {
        request(
            method,
            &format!("{}:4646/v1/{path}", self.ip),
            Some(("X-Nomad-Token", &self.token)),
            body,
        )
    }

    pub fn bootstrap_acls(&mut self) {
        let created =
            || Some(self.call("POST", "acl/bootstrap", "")).filter(|answer| answer.code == 200);
        self.token = Token::from(until_some("ACLs to bootstrap", created).json()).secret;
    }

    /// Makes a token with the policy that we ship.
    pub fn rejoin_token(&self) -> Token {
        let policy = json!({"Name": "rejoin", "Rules": shipped("deploy/policies/nomad.hcl")});
        self.call("POST", "acl/policy/rejoin", &policy.to_string()).ok();
        self.call("POST", "acl/token", r#"{"Type": "client", "Policies": ["rejoin"]}"#)
            .ok()
            .json()
            .into()
    }

    /// Waits until this server sees the client as ready, and the client knows this server.
    #[track_caller]
    pub fn await_client(&self) {
        until("the client to heartbeat to this server", || {
            let stats = client_stats(&self.token);
            self.call("GET", "nodes", "").json()[0]["Status"] == "ready"
                && stats["known_servers"].as_str().is_some_and(|known| known.contains(&self.ip))
                && stats["heartbeat_ttl"] != "0s"
        });
    }

    /// Runs a task on the client, and returns its process id.
    pub fn run_job(&self, lab: &Lab) -> u32 {
        let script = format!("echo $$ > {}; exec sleep 600", lab.path("task.pid"));
        let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/sh", "args": ["-c", script]}});
        let job = json!({"ID": "j", "Datacenters": ["dc1"], "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
        self.call("POST", "jobs", &json!({"Job": job}).to_string()).ok();
        until("the job to run", || {
            self.call("GET", "job/j/allocations", "").json()[0]["ClientStatus"] == "running"
        });
        until_some("the task's id", || lab.read("task.pid").trim().parse().ok())
    }
}
