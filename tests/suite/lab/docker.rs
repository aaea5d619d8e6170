//! Real Docker daemons, each on a host of its own: a network namespace on the lab's bridge.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::consul::Consul;
use super::rejoin::{BINARY, Rejoin};
use super::{Lab, Process, run, until};

pub const NEEDS: &[&str] = &["root", "consul", "dockerd-26", "runc", "curl", "nft", "nsenter"];
/// The lab's own address on the bridge, where Consul listens.
pub const HUB: &str = "10.77.0.254";

pub struct Host<'a> {
    lab: &'a Lab,
    pub name: String,
    pub ip: String,
    /// The program that `start_docker` runs.
    pub engine: &'static str,
    /// What it gets as `daemon.json`.
    pub settings: Value,
    pub dockerd: Option<Process>,
    /// Where rejoin looks for Docker.
    pub socket: &'static str,
}

impl Lab {
    /// Makes the host `hN` at 10.77.0.N. It has no route off the bridge.
    pub fn host(&self, number: u8) -> Host<'_> {
        let (name, ip) = (format!("h{number}"), format!("10.77.0.{number}"));
        self.sh(&format!(
            "if ip link add hub type bridge 2>/dev/null; then ip address add {HUB}/24 dev hub; ip link set hub up; fi
            mkdir {name}; ip netns add {name}
            ip link add {name} type veth peer name eth0 netns {name}; ip link set {name} master hub up
            ip -n {name} address add {ip}/24 dev eth0; ip -n {name} link set eth0 up; ip -n {name} link set lo up"
        ));
        let path = |file: &str| self.path(&format!("{name}/{file}"));
        let settings = json!({
            "hosts": [format!("unix://{}", path("docker.sock"))],
            "data-root": path("data"), "exec-root": path("exec"), "pidfile": path("pid"),
            "iptables": false, "bridge": "none", "storage-driver": "vfs",
        });
        Host {
            lab: self,
            name,
            ip,
            engine: "dockerd-26",
            settings,
            dockerd: None,
            socket: "docker.sock",
        }
    }

    pub fn docker_host(&self, number: u8) -> Host<'_> {
        let mut host = self.host(number);
        host.start_docker();
        host
    }

    pub fn docker_hosts<const N: usize>(&self, numbers: [u8; N]) -> [Host<'_>; N] {
        let mut hosts = numbers.map(|number| self.host(number));
        hosts.iter_mut().for_each(Host::spawn_docker);
        hosts.iter().for_each(Host::await_docker);
        hosts
    }

    /// Call it after the first `host`.
    pub fn hub_consul(&self, hcl: &str) -> Consul {
        Consul::launch(self, HUB, &["-dev"], hcl).ready()
    }
}

impl Host<'_> {
    pub fn path(&self, name: &str) -> String {
        self.lab.path(&format!("{}/{name}", self.name))
    }

    /// A command that runs on this host. `ip netns exec` would hide the cgroups from dockerd.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net=/run/netns/{}", self.name))
            .arg(program)
            .current_dir(self.path(""));
        command
    }

    /// Makes this host run Debian 12's Docker, which needs `dockerd` and `containerd`.
    pub fn use_docker_20(&mut self) {
        self.engine = "dockerd";
        self.settings["deprecated-key-path"] = self.path("key.json").into();
    }

    pub fn start_docker(&mut self) {
        self.spawn_docker();
        self.await_docker();
    }

    pub fn spawn_docker(&mut self) {
        std::fs::write(self.path("daemon.json"), self.settings.to_string()).unwrap();
        // Its own /run and /opt keep it from finding, or writing to, the machine's containerd.
        let script = "mount -t tmpfs none /run; mount -t tmpfs none /opt; hostname $0; exec $1 --config-file daemon.json";
        let mut command = self.command("unshare");
        self.dockerd = Some(self.lab.spawn(
            &self.name,
            command.args(["--mount", "--uts", "sh", "-ec", script, &self.name, self.engine]),
        ));
    }

    pub fn await_docker(&self) {
        until("dockerd to serve", || !self.state().is_empty());
    }

    pub fn stop_docker(&mut self) {
        let mut dockerd = self.dockerd.take().unwrap();
        dockerd.signal(Signal::TERM);
        dockerd.exit_code();
    }

    pub fn restart_docker(&mut self) {
        self.stop_docker();
        self.start_docker();
    }

    /// The reply's JSON, or null.
    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        let mut curl = Command::new("curl");
        curl.args([
            "-sm60",
            "--unix-socket",
            &self.path("docker.sock"),
            "-X",
            method,
            &format!("http://localhost{path}"),
        ]);
        if !body.is_null() {
            curl.args(["-HContent-Type: application/json", "-d", &body.to_string()]);
        }
        serde_json::from_str(&run(&mut curl).stdout).unwrap_or_default()
    }

    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, &Value::Null)
    }

    fn info(&self, field: &str) -> String {
        // dockerd runs several programs for each `/info`. Tests that poll it at the usual rate
        // starve the daemons of the tests beside them.
        sleep(Duration::from_millis(200));
        self.get("/info")["Swarm"][field].as_str().unwrap_or_default().to_owned()
    }

    pub fn state(&self) -> String {
        self.info("LocalNodeState")
    }

    pub fn id(&self) -> String {
        self.info("NodeID")
    }

    /// The ID of the swarm that this host manages, or nothing.
    pub fn cluster(&self) -> String {
        self.get("/swarm")["ID"].as_str().unwrap_or_default().to_owned()
    }

    /// Counts from Docker's log, which also shows a swarm that was discarded. Only a swarm's
    /// creator leads in Raft's second term.
    pub fn swarms_created(&self) -> usize {
        self.lab.read(&format!("{}.log", self.name)).matches("became leader at term 2\"").count()
    }

    /// What this manager knows of a node.
    pub fn node(&self, id: &str) -> Value {
        self.get(&format!("/nodes/{id}"))
    }

    pub fn init(&self) {
        let spec = json!({"Dispatcher": {"HeartbeatPeriod": 2_000_000_000_u64}});
        let answer = self.api(
            "POST",
            "/swarm/init",
            &json!({"ListenAddr": "0.0.0.0:2377", "AdvertiseAddr": self.ip, "Spec": spec}),
        );
        assert!(answer.is_string(), "{answer}");
    }

    /// Returns Docker's complaint, or null.
    pub fn join(&self, manager_ip: &str, token: &str) -> Value {
        let request = json!({"ListenAddr": "0.0.0.0:2377", "RemoteAddrs": [format!("{manager_ip}:2377")], "JoinToken": token});
        self.api("POST", "/swarm/join", &request)
    }

    pub fn join_as_manager(&self, manager: &Host) {
        assert_eq!(self.join(&manager.ip, &manager.token("Manager")), Value::Null);
    }

    pub fn leave(&self) {
        assert_eq!(self.api("POST", "/swarm/leave?force=true", &Value::Null), Value::Null);
    }

    /// `role` is "Worker" or "Manager".
    pub fn token(&self, role: &str) -> String {
        self.get("/swarm")["JoinTokens"][role].as_str().unwrap().to_owned()
    }

    /// Updates the spec of `/swarm` or of a node, reading it again if it changed meanwhile.
    pub fn update(&self, path: &str, query: &str, change: impl Fn(&mut Value)) {
        until("Docker to take the update", || {
            let mut object = self.get(path);
            change(&mut object["Spec"]);
            let url = format!("{path}/update?version={}{query}", object["Version"]["Index"]);
            self.api("POST", &url, &object["Spec"]).is_null()
        });
    }

    pub fn rotate_token(&self) {
        self.update("/swarm", "&rotateWorkerToken=true", |_| {});
    }

    pub fn set_role(&self, node: &Host, role: &str) {
        self.update(&format!("/nodes/{}", node.id()), "", |spec| spec["Role"] = role.into());
    }

    /// Waits until this manager lists the worker as ready.
    #[track_caller]
    pub fn await_ready(&self, worker: &Host) {
        until("the worker to be ready", || self.node(&worker.id())["Status"]["State"] == "ready");
    }

    /// Makes the image `sleep` from this machine's own program, as the lab has no registry.
    pub fn import_sleep_image(&self) {
        self.lab.sh(&format!(
            "tar -ch /bin/sleep $(ldd /bin/sleep | grep -o '/[^ ]*') |
            curl -sf --unix-socket {} -HContent-Type:application/x-tar --data-binary @- \
                'http://localhost/images/create?fromSrc=-&repo=sleep'",
            self.path("docker.sock")
        ));
    }

    /// Silently drops all that this host sends or is sent.
    pub fn vanish(&self) {
        self.drop_packets("");
    }

    /// Cuts this host off from the other hosts, but not from Consul.
    pub fn partition(&self) {
        self.drop_packets(&format!(
            "ip saddr {{ {HUB}, {}, 127.0.0.1 }} ip daddr {{ {HUB}, {0}, 127.0.0.1 }} accept;",
            self.ip
        ));
    }

    fn drop_packets(&self, exception: &str) {
        let chain = |hook| {
            format!(
                "chain {hook} {{ type filter hook {hook} priority 0; policy drop; {exception} }}"
            )
        };
        let rules = format!("table ip gone {{ {}; {}; }}", chain("input"), chain("output"));
        run(self.command("nft").arg(rules)).expect_code(0);
    }

    pub fn reappear(&self) {
        run(self.command("nft").arg("delete table ip gone")).expect_code(0);
    }

    /// Makes this host a node in Consul, which the hub's agent alone does not.
    pub fn consul_agent(&self) -> Process {
        let mut command = self.command("consul");
        command.args(["agent", "-node", &self.name, "-bind", &self.ip, "-retry-join", HUB]);
        command.args(["-data-dir", "consul", "-hcl", "disable_update_check = true"]);
        self.lab.spawn(&format!("consul.{}", self.name), &mut command)
    }

    /// Starts rejoin here. `more` goes on in `[swarm]`, and may add other sections.
    pub fn rejoin(&self, more: &str) -> Rejoin {
        let consul = if more.contains("[consul]") {
            String::new()
        } else {
            format!("consul.address = '{HUB}'")
        };
        let config = format!(
            "listen = '0.0.0.0:4649'\nremote_details = true\nstate_dir = 'state'\n{consul}\n[swarm]\nsocket = '{}'\n{more}",
            self.socket
        );
        std::fs::write(self.path("rejoin.toml"), config).unwrap();
        let mut command = self.cli(&["run", "--log-level=debug"]);
        Rejoin::spawn(
            self.lab,
            &format!("rejoin.{}", self.name),
            &mut command,
            &format!("{}:4649", self.ip),
        )
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(BINARY);
        command.args(arguments).env("REJOIN_CONFIG", "rejoin.toml");
        command
    }
}
