//! The programs that turn a catalog into a file, and how to weigh them.

use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::lab::consul::{Consul, nomad_service};
use crate::lab::rejoin::DROP_IN;
use crate::lab::{Lab, Process, obstacle, until};

#[derive(Clone, Copy, PartialEq)]
pub enum Watcher {
    Rejoin,
    RejoinTemplate,
    ConsulWatch,
    ConsulTemplate,
}

impl Watcher {
    pub fn available() -> Vec<Self> {
        let template = obstacle(&["consul-template"]).is_none().then_some(Self::ConsulTemplate);
        [Self::Rejoin, Self::ConsulWatch].into_iter().chain(template).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejoin | Self::RejoinTemplate => "rejoin",
            Self::ConsulWatch => "consul watch",
            Self::ConsulTemplate => "consul-template",
        }
    }

    pub fn file(self) -> &'static str {
        match self {
            Self::Rejoin => DROP_IN,
            Self::ConsulWatch => "watch/out",
            Self::RejoinTemplate | Self::ConsulTemplate => "template/out",
        }
    }

    /// Returns when it has written its file.
    pub fn start(self, lab: &Lab) -> Process {
        lab.sh(&format!("mkdir -p watch template; rm -f {}", self.file()));
        let mut command = match self {
            Self::Rejoin => {
                lab.sh("rm -rf state");
                // Like its peers, it then drops a server at once.
                lab.configure_nomad("remove_after = 0");
                lab.command(&["run"])
            }
            Self::RejoinTemplate => {
                lab.sh("rm -rf state");
                lab.configure(
                    "[template.list]\nservice = 'nomad'\nfile = 'template/out'\nremove_after = 0
                    contents = '{% for s in servers %}{{ s.address }} {% endfor %}'",
                );
                lab.command(&["run"])
            }
            Self::ConsulWatch => {
                // The cheapest handler there is: it neither parses nor syncs.
                let mut command = Command::new("consul");
                command.args([
                    "watch",
                    "-type=service",
                    "-service=nomad",
                    "-tag=rpc",
                    "cat > watch/new; mv watch/new watch/out",
                ]);
                command
            }
            Self::ConsulTemplate => {
                lab.write(
                    "list.tmpl",
                    "{{ range service \"rpc.nomad\" }}{{ .Address }}:{{ .Port }}\n{{ end }}",
                );
                let mut command = Command::new("consul-template");
                command.arg("-template=list.tmpl:template/out");
                command
            }
        };
        let process = lab.spawn(self.name(), &mut command);
        until("the first file", || lab.read(self.file()).contains("4647"));
        process
    }
}

/// One server with its Raft log on disk, as in production. It keeps its state over a restart.
pub fn durable_consul(lab: &Lab) -> Consul {
    let flags = ["-server", "-bootstrap-expect=1", "-data-dir", &lab.path("consul")];
    Consul::launch(lab, "127.0.0.1", &flags, "limits { http_max_conns_per_client = 10000 }").ready()
}

/// Registers these of the service's instances, each on its own node with one check.
pub fn populate(consul: &Consul, numbers: std::ops::Range<usize>) {
    let instance = |number: &usize| {
        let (node, ip) =
            (format!("n{number}"), format!("127.1.{}.{}", number / 250, number % 250 + 1));
        let mut service = nomad_service(&ip);
        service["ID"] = "nomad".into();
        let check = json!({"Node": node, "CheckID": "c", "Name": "c", "Status": "passing"});
        [
            json!({"Node": {"Verb": "set", "Node": {"Node": node, "Address": ip}}}),
            json!({"Service": {"Verb": "set", "Node": node, "Service": service}}),
            json!({"Check": {"Verb": "set", "Check": check}}),
        ]
    };
    for batch in numbers.collect::<Vec<_>>().chunks(20) {
        consul.put("txn", &batch.iter().flat_map(instance).collect::<Value>());
    }
}

/// Sends a bare query for the service.
pub fn ask(query: &str) -> TcpStream {
    let mut consul = TcpStream::connect("127.0.0.1:8500").unwrap();
    write!(consul, "GET /v1/health/service/nomad?stale{query} HTTP/1.0\r\n\r\n").unwrap();
    consul
}

pub fn reply_to(query: TcpStream) -> String {
    io::read_to_string(query).unwrap()
}

pub fn index_of(reply: &str) -> &str {
    reply.lines().find_map(|line| line.strip_prefix("X-Consul-Index: ")).unwrap()
}

pub fn megabytes(process: &Process, field: &str) -> f64 {
    process.memory(field) as f64 * 1024.0 / 1e6
}

/// Of all its threads, living or not.
pub fn cpu_time(process: &Process) -> Duration {
    ClockId::pid_cpu_clock_id(Pid::from_raw(process.id() as i32)).unwrap().now().unwrap().into()
}
