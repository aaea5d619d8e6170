//! A real Consul.

use std::process::Command;

use serde_json::{Value, json};

use super::http::{Answer, request};
use super::{Lab, Process, until, until_some};

pub const MASTER_TOKEN: &str = "the-master-token";
pub const ACLS: &str = r#"acl { enabled = true, default_policy = "deny",
    tokens { master = "the-master-token", agent = "the-master-token" } }"#;

pub struct Consul {
    pub process: Process,
    ip: String,
}

impl Consul {
    /// One server on 127.0.0.1, which forgets everything when it stops.
    pub fn start(lab: &Lab) -> Self {
        Self::with(lab, "")
    }

    pub fn with(lab: &Lab, hcl: &str) -> Self {
        Self::launch(lab, "127.0.0.1", &["-dev"], hcl).ready()
    }

    pub fn launch(lab: &Lab, ip: &str, flags: &[&str], hcl: &str) -> Self {
        let common = r#"disable_update_check = true, log_level = "warn", ports { dns = -1, grpc = -1 },
            connect { enabled = false }, performance { raft_multiplier = 1 }"#;
        let name = node_name(ip);
        let mut command = Command::new("consul");
        command.args(["agent", "-node", &name, "-bind", ip, "-client", ip]).args(flags);
        let process = lab.spawn(&name, command.args(["-hcl", common, "-hcl", hcl]));
        Self { process, ip: ip.to_owned() }
    }

    /// Starts a client agent that may have ACLs, and waits until it runs. Such an agent of Consul
    /// 1.7 sometimes crashes as it starts, through a race of its own, and is then started again.
    pub fn launch_client(lab: &Lab, ip: &str, flags: &[&str], hcl: &str) -> Self {
        let log = format!("{}.log", node_name(ip));
        until_some("the Consul agent to survive its start", || {
            let earlier_output = lab.read(&log).len();
            let says = |text: &str| lab.read(&log)[earlier_output..].contains(text);
            // A newer Consul says that it runs only at this level.
            let mut agent = Self::launch(lab, ip, flags, &format!("log_level = \"info\"\n{hcl}"));
            until("the Consul agent to run or end", || {
                says("Consul agent running!") || !agent.process.is_running()
            });
            if agent.process.is_running() {
                return Some(agent);
            }
            assert!(says("monitorACLMode"), "the Consul agent ended for another cause");
            None
        })
    }

    pub fn ready(self) -> Self {
        until("Consul to serve", || self.call("GET", "catalog/nodes", "").body.contains("consul-"));
        self
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Answer {
        self.call_with(MASTER_TOKEN, method, path, body)
    }

    pub fn call_with(&self, token: &str, method: &str, path: &str, body: &str) -> Answer {
        let token = Some(("X-Consul-Token", token));
        request(method, &format!("{}:8500/v1/{path}", self.ip), token, body)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.call("PUT", path, &body.to_string()).ok().json()
    }

    /// Registers `service`, as the catalog API takes it, on a node of its own with one check.
    pub fn register(&self, node: &str, service: Value, status: &str) {
        let check = json!({"CheckID": "check", "Name": "check", "Status": status});
        let entry =
            json!({"Node": node, "Address": "127.9.9.9", "Service": service, "Check": check});
        self.put("catalog/register", &entry);
    }

    /// Lists a Nomad server at `ip`, whether or not there is one.
    pub fn list_server(&self, ip: &str, status: &str) {
        self.register(ip, nomad_service(ip), status);
    }

    pub fn deregister(&self, node: &str) {
        self.put("catalog/deregister", &json!({"Node": node}));
    }

    /// Makes a token with exactly these rules.
    pub fn token(&self, rules: &str) -> Token {
        self.token_with_secret(rules, "")
    }

    /// `secret` is a UUID, or empty for a random one.
    pub fn token_with_secret(&self, rules: &str, secret: &str) -> Token {
        let policy = self
            .put("acl/policy", &json!({"Name": format!("p{}", fastrand::u64(..)), "Rules": rules}));
        let token = json!({"SecretID": secret, "Policies": [{"ID": policy["ID"]}]});
        Token::from(self.put("acl/token", &token))
    }

    pub fn revoke(&self, token: &Token) {
        self.call("DELETE", &format!("acl/token/{}", token.accessor), "").ok();
    }
}

pub fn node_name(ip: &str) -> String {
    format!("consul-{}", ip.replace('.', "-"))
}

pub fn nomad_service(address: &str) -> Value {
    json!({"Service": "nomad", "Tags": ["rpc"], "Address": address, "Port": 4647})
}

/// An ACL token, of Consul's or of Nomad's.
pub struct Token {
    pub accessor: String,
    pub secret: String,
}

impl From<Value> for Token {
    fn from(created: Value) -> Self {
        let field = |name: &str| created[name].as_str().unwrap().to_owned();
        Self { accessor: field("AccessorID"), secret: field("SecretID") }
    }
}
