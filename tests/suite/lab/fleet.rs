//! A fleet as it is really run: a Consul server, a Consul agent on each host, and Nomad servers
//! that register themselves. The host under test is 127.0.0.1.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use serde_json::{Value, json};

use super::consul::{Consul, Token};
use super::http::{Answer, get};
use super::nomad::{CLIENT, Nomad, QUICK};
use super::rejoin::{DROP_IN, Rejoin};
use super::{Lab, Process, run, shipped, until, until_some};

pub const NEEDS: &[&str] = &["consul", "nomad", "curl", "ip", "openssl"];
pub const HOST: &str = "127.0.0.1";
/// The days, from today, of a certificate that gives no cause for a warning.
pub const VALID: Range<i32> = -1..90;
/// The file that rejoin's `restart` command adds a line to.
pub const RESTARTS: &str = "restarts";

const CONSUL_SERVER: &str = "127.0.0.100";
const ACLS: &str =
    r#"acl { enabled = true, token_ttl = "3s", policy_ttl = "3s", role_ttl = "3s" }"#;

/// What Nomad demands. Consul is open in every fleet.
#[derive(Clone, Copy)]
pub struct Security {
    pub acls: bool,
    pub tls: bool,
}

impl Security {
    pub fn plain() -> Self {
        Self { acls: false, tls: false }
    }

    pub fn mutual_tls() -> Self {
        Self { acls: false, tls: true }
    }

    pub fn locked() -> Self {
        Self { acls: true, tls: true }
    }
}

/// With TLS, an agent called NAME, or each server of the cluster called so, presents `NAME.crt`
/// and trusts `NAME-ca.crt`.
pub struct Fleet<'a> {
    pub lab: &'a Lab,
    pub security: Security,
    pub consul: Consul,
    consul_agents: RefCell<BTreeMap<String, Consul>>,
}

/// The servers of one Nomad cluster.
pub struct Servers<'a> {
    fleet: &'a Fleet<'a>,
    name: String,
    pub ips: Vec<String>,
    /// Added to each server's config when it starts.
    pub hcl: String,
    pub processes: Vec<Process>,
    /// The management token, with ACLs.
    pub token: String,
}

/// The client and its sidecar, on the host under test.
pub struct Host {
    pub rejoin: Rejoin,
    pub client: Process,
}

impl<'a> Fleet<'a> {
    pub fn start(lab: &'a Lab, security: Security) -> Self {
        let consul = Consul::launch(lab, CONSUL_SERVER, &["-dev"], "");
        if security.tls {
            lab.make_ca("ca");
            lab.make_nomad_cert("operator", "ca", "cli.global", VALID);
        }
        let consul = consul.ready();
        let fleet = Self { lab, security, consul, consul_agents: RefCell::default() };
        fleet.add_host(HOST);
        fleet.certify("client", "client.global");
        fleet
    }

    fn add_host(&self, ip: &str) {
        self.consul_agents.borrow_mut().entry(ip.to_owned()).or_insert_with(|| {
            let data_dir = self.lab.path(&format!("consul-{ip}"));
            let flags = ["-data-dir", &data_dir, "-retry-join", CONSUL_SERVER];
            Consul::launch(self.lab, ip, &flags, "").ready()
        });
    }

    /// Gives `name` a good certificate for `role`, if the fleet has TLS.
    pub fn certify(&self, name: &str, role: &str) {
        if self.security.tls {
            self.lab.make_nomad_cert(name, "ca", role, VALID);
            self.lab.write(&format!("{name}-ca.crt"), self.lab.read("ca.crt"));
        }
    }

    /// Writes an agent's config into `folder`. `hcl` is in a later file, so it overrides the rest.
    fn configure(&self, folder: &str, name: &str, ip: &str, certificate: &str, hcl: &str) {
        self.add_host(ip);
        let (data_dir, files) = (self.lab.path(name), self.lab.path(certificate));
        let mut config = format!(
            r#"name = "{name}"
            data_dir = "{data_dir}"
            log_file = "{data_dir}-logs/nomad.log"
            bind_addr = "{ip}"
            disable_update_check = true
            advertise {{ http = "{ip}", rpc = "{ip}", serf = "{ip}" }}
            consul {{ address = "{ip}:8500", server_auto_join = false, client_auto_join = false }}
            "#
        );
        if self.security.acls {
            config += &format!("{ACLS}\n");
        }
        if self.security.tls {
            config += &format!(
                r#"tls {{
                  http = true
                  rpc = true
                  verify_server_hostname = true
                  verify_https_client = true
                  ca_file = "{files}-ca.crt"
                  cert_file = "{files}.crt"
                  key_file = "{files}.key"
                }}
                "#
            );
        }
        self.lab.write(&format!("{data_dir}-logs/.keep"), "");
        self.lab.write(&format!("{folder}/agent.hcl"), config);
        self.lab.write(&format!("{folder}/site.hcl"), format!("{hcl}\n"));
    }

    /// Starts the cluster that the host belongs to, and gives rejoin the policy that we ship.
    pub fn servers(&'a self, ips: &[&str], hcl: &str) -> Servers<'a> {
        let servers = self.cluster("servers", "global", ips, hcl);
        servers.grant("");
        servers
    }

    /// Starts a cluster, and waits for it to have a leader and to pass its checks in Consul.
    pub fn cluster(&'a self, name: &str, region: &str, ips: &[&str], hcl: &str) -> Servers<'a> {
        self.certify(name, &format!("server.{region}"));
        let mut servers = Servers {
            fleet: self,
            name: name.to_owned(),
            ips: ips.iter().map(|&ip| ip.to_owned()).collect(),
            hcl: format!("region = \"{region}\"\n{hcl}"),
            processes: Vec::new(),
            token: String::new(),
        };
        servers.start();
        servers.bootstrap_acls();
        servers.await_listing();
        servers
    }

    /// Starts the host's client on the drop-in's folder, and waits for it to serve.
    pub fn client(&self, hcl: &str) -> Process {
        let process = self.launch_client("client", HOST, hcl);
        until("the client to serve", || get(&format!("{HOST}:4646/v1/agent/health")).code != 0);
        process
    }

    /// Starts a client on any host, and does not wait for it.
    pub fn launch_client(&self, name: &str, ip: &str, hcl: &str) -> Process {
        let folder = self.configure_client(name, ip, hcl);
        Nomad::new(self.lab).spawn_client(name, &folder)
    }

    /// Writes a client's config, and returns its folder.
    pub fn configure_client(&self, name: &str, ip: &str, hcl: &str) -> String {
        let folder = if ip == HOST { "nomad.d".to_owned() } else { format!("{name}.d") };
        self.configure(&folder, name, ip, "client", hcl);
        self.lab.write(&format!("{folder}/client.hcl"), CLIENT);
        folder
    }

    /// Starts rejoin with the client's own certificate, and a `restart` that only leaves a mark.
    pub fn rejoin(&self) -> Rejoin {
        let mut config = format!(
            "address = '{HOST}:4646'\nrestart = ['sh', '-c', 'echo restart >> {RESTARTS}']\n"
        );
        if self.security.acls {
            config += "token_file = 'nomad.token'\n";
        }
        if self.security.tls {
            config +=
                "ca_file = 'client-ca.crt'\ncert_file = 'client.crt'\nkey_file = 'client.key'";
        }
        Rejoin::nomad(self.lab, &config)
    }

    /// Boots the host: rejoin writes the drop-in, and then the client starts.
    pub fn host(&self, hcl: &str) -> Host {
        self.configure_client("client", HOST, hcl);
        let rejoin = self.rejoin();
        until("the drop-in", || self.lab.exists(DROP_IN));
        Host { rejoin, client: self.client(hcl) }
    }

    #[track_caller]
    pub fn joined_host(&self) -> Host {
        let host = self.host("");
        host.await_joined();
        host
    }

    /// Waits until the client has sent its fingerprints. Until then it keeps registering, which
    /// hides some faults and cures others.
    pub fn await_settled_client(&self) {
        let mut last_change = (0, std::time::Instant::now());
        until("the client to stop registering", || {
            let count = self.lab.read("client.log").matches("node registration complete").count();
            if count != last_change.0 {
                last_change = (count, std::time::Instant::now());
            }
            last_change.1.elapsed().as_secs() >= 20
        });
    }

    pub fn node_id(&self) -> String {
        self.lab.read("client/client/client-id")
    }

    /// Calls the agent at `ip` as an operator does. Its certificate may be the fault under test, so
    /// it is not verified.
    pub fn call(&self, ip: &str, token: &str, method: &str, path: &str, body: &str) -> Answer {
        let mut curl = Command::new("curl");
        curl.args(["-s", "-m", "15", "-w", "%{http_code}", "-X", method, "--data-raw", body]);
        curl.args(["-H", &format!("X-Nomad-Token: {token}")]);
        let scheme = if self.security.tls { "https" } else { "http" };
        if self.security.tls {
            curl.args(["--insecure", "--cert", "operator.crt", "--key", "operator.key"]);
        }
        let mut body = run(curl.arg(format!("{scheme}://{ip}:4646/v1/{path}"))).stdout;
        let code = body.split_off(body.len() - 3).parse().unwrap();
        Answer { code, body }
    }
}

impl Host {
    #[track_caller]
    pub fn await_joined(&self) {
        self.rejoin.await_status(90, "joined", |target| target["state"] == "joined");
    }
}

impl Servers<'_> {
    /// Starts the servers that are not running, and waits for a leader.
    pub fn start(&mut self) {
        let (fleet, size) = (self.fleet, self.ips.len());
        for (index, ip) in self.ips.iter().enumerate().skip(self.processes.len()) {
            let name = format!("{}-{index}", self.name);
            let folder = format!("{name}.d");
            fleet.configure(&folder, &name, ip, &self.name, &self.hcl);
            fleet.lab.write(&format!("{folder}/server.hcl"), QUICK);
            let mut command = Command::new("nomad");
            command.args(["agent", "-server", "-config", &folder, "-retry-interval=1s"]);
            command.arg(format!("-bootstrap-expect={size}"));
            let peers = self.ips.iter().filter(|peer| *peer != ip);
            command.args(peers.map(|peer| format!("-retry-join={peer}")));
            self.processes.push(fleet.lab.spawn(&name, &mut command));
        }
        until("Nomad to have a leader", || {
            self.call("GET", "status/leader?stale", "").body.contains(":4647")
        });
    }

    /// Kills the servers. Their Consul agents live on, and report them as failing.
    pub fn stop(&mut self) {
        self.processes.clear();
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// Brings the only server back at another address, with its state.
    pub fn move_to(&mut self, ip: &str) {
        self.stop();
        Nomad::new(self.fleet.lab).relocate(&[(&format!("{}-0", self.name), ip)]);
        self.ips = vec![ip.to_owned()];
        self.start();
    }

    /// Brings the servers back with no state, and gives rejoin a token of the new cluster.
    pub fn wipe(&mut self) {
        self.stop();
        self.fleet.lab.sh(&format!("rm -r {}-?", self.name));
        self.token.clear();
        self.start();
        self.bootstrap_acls();
        self.grant("");
    }

    fn await_listing(&self) {
        until("the servers to pass their checks", || {
            let listed = self.fleet.consul.call("GET", "health/service/nomad?tag=rpc&passing", "");
            self.ips.iter().all(|ip| listed.body.contains(&format!("\"{ip}\"")))
        });
    }

    fn bootstrap_acls(&mut self) {
        if self.fleet.security.acls {
            self.token = Token::from(self.post("acl/bootstrap", &json!({}))).secret;
        }
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> Answer {
        self.fleet.call(&self.ips[0], &self.token, method, path, body)
    }

    /// Repeats the call until it succeeds, because a new leader refuses some at first.
    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        let attempt = || Some(self.call("POST", path, &body.to_string())).filter(|a| a.code == 200);
        until_some(&format!("POST {path} to succeed"), attempt).json()
    }

    /// Gives rejoin a new token, with the policy that we ship and these further rules.
    pub fn grant(&self, rules: &str) {
        self.grant_only(&format!("{}\n{rules}", shipped("deploy/policies/nomad.hcl")));
    }

    pub fn grant_only(&self, rules: &str) {
        if self.fleet.security.acls {
            self.save_token(json!({"Type": "client", "Policies": [self.policy(rules)]}));
        }
    }

    /// Gives rejoin a new token that gets the policy that we ship through a role.
    pub fn grant_through_role(&self) {
        let policy = self.policy(&shipped("deploy/policies/nomad.hcl"));
        self.post("acl/role", &json!({"Name": policy, "Policies": [{"Name": policy}]}));
        self.save_token(json!({"Type": "client", "Roles": [{"Name": policy}]}));
    }

    fn policy(&self, rules: &str) -> String {
        let name = format!("p{}", fastrand::u32(..));
        self.post(&format!("acl/policy/{name}"), &json!({"Name": name, "Rules": rules}));
        name
    }

    fn save_token(&self, request: Value) {
        self.fleet.lab.write("nomad.token", Token::from(self.post("acl/token", &request)).secret);
    }

    /// Puts an introduction token where the client looks for one.
    pub fn introduce_client(&self) {
        let created = self.post("acl/identity/client-introduction-token", &json!({}));
        self.fleet.lab.write("client/client/intro_token.jwt", created["JWT"].as_str().unwrap());
    }

    /// These servers' record of the host's node.
    pub fn node(&self) -> Value {
        self.call("GET", &format!("node/{}", self.fleet.node_id()), "").json()
    }

    #[track_caller]
    pub fn await_client(&self) {
        until("these servers to see the client as ready", || self.node()["Status"] == "ready");
    }
}
