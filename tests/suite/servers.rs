//! Three hosts that are each a Consul server, a Nomad server and a Nomad client.

use std::process::Command;

use serde_json::Value;

use crate::lab::docker::Host;
use crate::lab::nomad::{CLIENT, QUICK};
use crate::lab::rejoin::{BINARY, Rejoin, reasons};
use crate::lab::{Lab, Process, lab, run, shipped, within};

const PEERS: &str = r#"["10.77.0.1", "10.77.0.2", "10.77.0.3"]"#;

struct Server<'a> {
    lab: &'a Lab,
    host: Host<'a>,
    agents: Vec<Process>,
    rejoin: Rejoin,
}

/// A command that sees the host's own /etc and /var/lib.
fn on(host: &Host, arguments: &[&str]) -> Command {
    let script = r#"mount --bind etc /etc; mount --bind lib /var/lib; exec "$@""#;
    let mut command = host.command("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]).args(arguments);
    command
}

impl<'a> Server<'a> {
    fn new(lab: &'a Lab, number: u8) -> Self {
        let host = lab.host(number);
        let (name, ip) = (&host.name, &host.ip);
        lab.write(&format!("{name}/etc/rejoin/rejoin.toml"), shipped("deploy/rejoin.toml"));
        let consul = format!(
            r#"node_name = "{name}", data_dir = "/var/lib/consul", bind_addr = "{ip}"
            server = true, bootstrap_expect = 3, retry_join = {PEERS}, retry_interval = "1s"
            disable_update_check = true, performance {{ raft_multiplier = 2 }}"#
        );
        lab.write(&format!("{name}/etc/consul.d/consul.hcl"), consul);
        let nomad = format!(
            r#"name = "{name}", data_dir = "/var/lib/nomad", disable_update_check = true
            advertise {{ http = "{ip}", rpc = "{ip}", serf = "{ip}" }}
            {}
            {CLIENT}"#,
            QUICK.replace('{', "{ enabled = true, bootstrap_expect = 3,")
        );
        lab.write(&format!("{name}/etc/nomad.d/nomad.hcl"), nomad);
        lab.sh(&format!("mkdir {name}/lib; cp /etc/passwd /etc/group /etc/hosts {name}/etc"));
        let log = format!("rejoin.{name}");
        let rejoin =
            Rejoin::spawn(lab, &log, &mut on(&host, &[BINARY, "run"]), &format!("{ip}:4649"));
        let mut server = Self { lab, host, agents: Vec::new(), rejoin };
        server.start_agents();
        server
    }

    fn start_agents(&mut self) {
        // As an ordinary user, Nomad leaves the host's cgroups alone.
        let nomad = "unshare --map-user=1000 --map-group=1000 nomad agent -config /etc/nomad.d";
        let start = |name: &str, line: &str| {
            let command = &mut on(&self.host, &Vec::from_iter(line.split(' ')));
            self.lab.spawn(&format!("{name}.{}", self.host.name), command)
        };
        self.agents =
            vec![start("consul", "consul agent -config-dir /etc/consul.d"), start("nomad", nomad)];
    }

    /// Waits until both targets meet the condition.
    #[track_caller]
    fn await_both(&self, what: &str, condition: impl Fn(&Value) -> bool) {
        let status = || run(&mut on(&self.host, &[BINARY, "status", "--json"])).stdout;
        within(120, &format!("{} to be {what}", self.host.name), || {
            let text = self.lab.write(&format!("status.{}.log", self.host.name), status());
            let status: Value = serde_json::from_str(&std::fs::read_to_string(text).ok()?).ok()?;
            let targets = status["targets"].as_array()?;
            (targets.len() == 2 && targets.iter().all(&condition)).then_some(())
        });
    }

    #[track_caller]
    fn await_joined(&self) {
        self.await_both("joined", |target| target["state"] == "joined");
    }

    #[track_caller]
    fn await_cause(&self, reason: &str, words: &str) {
        self.await_both(reason, |target| {
            let message = target["problems"][0]["message"].as_str().unwrap_or_default();
            target["state"] == "not_joined"
                && reasons(target)[0] == reason
                && message.contains(words)
        });
    }
}

#[test]
#[ignore = "it needs root, and takes minutes"]
fn three_hosts_say_what_is_true_through_a_cut_and_a_lost_quorum_and_end_whole() {
    lab(&["root", "consul", "nomad", "nft", "nsenter"], |lab| {
        let mut servers = [1, 2, 3].map(|number| Server::new(lab, number));
        servers.iter().for_each(Server::await_joined);

        servers[0].host.partition();
        servers[0].await_cause("server_isolated", "10.77.0.2");
        servers[1..].iter().for_each(Server::await_joined);
        servers[1].await_both("warned", |it| it["warnings"].to_string().contains("quorum_at_risk"));

        // Its retry_join now succeeds against itself, and stops.
        servers[0].agents.clear();
        servers[0].await_cause("agent_unreachable", "");
        servers[0].start_agents();
        servers[0].await_cause("server_isolated", "10.77.0.3");
        servers[0].host.reappear();
        servers.iter().for_each(Server::await_joined);
        servers[1].await_both("whole", |it| !it["warnings"].to_string().contains("quorum_at_risk"));

        servers[1..].iter_mut().for_each(|server| server.agents.clear());
        servers[0].await_cause("no_leader", "1 of 3 servers answer");
        servers[1].await_cause("agent_unreachable", "");
        servers[1..].iter_mut().for_each(Server::start_agents);
        for server in &servers {
            server.await_joined();
            assert_eq!(server.rejoin.get("/health").code, 200);
        }
        let lists =
            "consul operator raft list-peers; nomad operator raft list-peers; nomad node status";
        within(60, "six voters and three ready nodes", || {
            let text = run(&mut on(&servers[0].host, &["sh", "-c", lists])).stdout;
            (text.matches(" true").count() == 6 && text.matches(" ready").count() == 3)
                .then_some(())
        });
    });
}
