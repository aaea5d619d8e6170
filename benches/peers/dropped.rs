//! The cluster drops a host that still reaches it. How soon does rejoin name the cause, and what
//! does the agent's own health check say at that moment?

use std::time::Instant;

use serde_json::json;

use crate::figure::{Figure, Summary, Table};
use crate::lab::consul::{ACLS, Consul, node_name};
use crate::lab::nomad::{Nomad, own_health};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, shipped, until};
use crate::{Pace, Scenario};

macro_rules! scenario {
    ($stage:ident, $row:literal) => {
        Scenario {
            name: concat!("dropped-", stringify!($stage)),
            pace: Pace::WaitsAndCounts,
            run: |lab, is_short| measure(lab, is_short, $row, $stage),
        }
    };
}

pub const SCENARIOS: &[Scenario] = &[
    scenario!(name, "Consul: another agent has its name"),
    scenario!(gossip, "Consul: its gossip port is blocked"),
    scenario!(token, "Consul: the servers do not know its token"),
    scenario!(rebuilt, "Nomad: the cluster was rebuilt"),
    scenario!(certificate, "Nomad: a new certificate was not loaded"),
];

const SERVER: &str = "127.0.0.2";
const HOST: &str = "127.0.0.1";

struct Trial {
    seconds: f64,
    agent_says_ok: bool,
}

fn measure(lab: &Lab, is_short: bool, row: &str, stage: fn(&Lab) -> Trial) -> Vec<Figure> {
    let trial = |_| {
        lab.sh("rm -rf state consul.d nomad.d client server other");
        stage(lab)
    };
    let trials: Vec<Trial> = (0..if is_short { 1 } else { 3 }).map(trial).collect();
    let seconds: Vec<_> = trials.iter().map(|it| it.seconds).collect();
    let passes = trials.iter().map(|it| vec![f64::from(it.agent_says_ok)]).collect();
    let row = Table::Dropped.row(row);
    vec![
        row.median("rejoin names it after", " s", &seconds),
        row.figure("The agent's own check passes", Summary::Share, passes),
    ]
}

fn consul_server(lab: &Lab, hcl: &str) -> Consul {
    Consul::launch(lab, SERVER, &["-server", "-bootstrap", "-data-dir", "server"], hcl).ready()
}

fn consul_client(lab: &Lab, hcl: &str) -> Consul {
    Consul::launch_client(lab, HOST, &["-data-dir", "client", "-retry-join", SERVER], hcl)
}

fn consul_sidecar(lab: &Lab) -> Rejoin {
    lab.write("consul.d/consul.hcl", "");
    lab.configure("[consul_agent]\nfile = 'consul.d/00-rejoin.hcl'\n");
    Rejoin::start(lab)
}

/// Consul has no health route, so its usual check asks for the leader.
fn consul_trial(rejoin: &Rejoin, agent: &Consul, reason: &str) -> Trial {
    let start = Instant::now();
    rejoin.await_problem(reason, "");
    let seconds = start.elapsed().as_secs_f64();
    Trial { seconds, agent_says_ok: agent.call("GET", "status/leader", "").body.contains(SERVER) }
}

fn name(lab: &Lab) -> Trial {
    let (server, taken) = (consul_server(lab, ""), node_name(HOST));
    let flags = ["-data-dir", "other", "-retry-join", SERVER, "-node", &taken];
    let _other = Consul::launch(lab, "127.0.0.3", &flags, "");
    until("the name to be taken", || server.call("GET", "catalog/nodes", "").body.contains(&taken));
    let rejoin = consul_sidecar(lab);
    consul_trial(&rejoin, &consul_client(lab, ""), "duplicate_node")
}

fn gossip(lab: &Lab) -> Trial {
    let (_server, agent) = (consul_server(lab, ""), consul_client(lab, ""));
    let rejoin = consul_sidecar(lab);
    rejoin.await_health(200, "consul_agent: joined");
    lab.sh("nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; \
        add rule ip wall in ip daddr 127.0.0.1 th dport 8301 drop'");
    let trial = consul_trial(&rejoin, &agent, "node_failed");
    lab.sh("nft delete table ip wall");
    trial
}

fn token(lab: &Lab) -> Trial {
    let primary = r#"primary_datacenter = "dc1""#;
    let server = consul_server(lab, &format!("{ACLS}\n{primary}"));
    until("ACLs", || server.call("GET", "acl/policies", "").code == 200);
    lab.write("consul-token", server.token(&shipped("deploy/policies/consul-host.hcl")).secret);
    lab.write("consul-agent-token", "recovery");
    let rejoin = consul_sidecar(lab);
    let unknown = "bbbbbbbb-1111-2222-3333-444444444444";
    let hcl = format!(
        r#"{primary}, services {{ name = "web", port = 80 }}
        acl {{ enabled = true, default_policy = "deny",
        tokens {{ agent_master = "recovery", agent = {unknown:?}, default = {unknown:?} }} }}"#
    );
    consul_trial(&rejoin, &consul_client(lab, &hcl), "sync_failed")
}

fn nomad_trial(await_cause: impl FnOnce()) -> Trial {
    let start = Instant::now();
    await_cause();
    Trial { seconds: start.elapsed().as_secs_f64(), agent_says_ok: own_health().code == 200 }
}

fn rebuilt(lab: &Lab) -> Trial {
    let (nomad, _consul) = (Nomad { hcl: String::new(), ..Nomad::new(lab) }, Consul::start(lab));
    let server = nomad.server(SERVER);
    // The old cluster needs a longer history than the new one.
    for number in 0..200 {
        let variable = json!({"Items": {"number": number.to_string()}}).to_string();
        until("a write", || server.call("PUT", "var/history", &variable).code == 200);
    }
    let _client = nomad.with(&format!("client {{ servers = [{SERVER:?}] }}")).client();
    server.run_job(lab);
    let rejoin = Rejoin::nomad(lab, "");
    rejoin.await_health(200, "nomad: joined");
    until("the cluster to be known", || lab.exists("state/nomad.cluster.json"));
    drop(server);
    lab.sh("rm -r server");
    let _new = nomad.server(SERVER);
    // The new cluster may also refuse the node.
    let is_named = || rejoin.has("restart_needed") || rejoin.has("node_rejected");
    nomad_trial(|| until("the cause", is_named))
}

fn certificate(lab: &Lab) -> Trial {
    let tls = |name: &str| {
        let [ca, cert, key] =
            ["ca.crt", &format!("{name}.crt"), &format!("{name}.key")].map(|it| lab.path(it));
        format!("tls {{ rpc = true, ca_file = {ca:?}, cert_file = {cert:?}, key_file = {key:?} }}")
    };
    lab.make_ca("ca");
    lab.make_nomad_cert("server", "ca", "server.global", -1..90);
    lab.make_nomad_cert("client", "ca", "client.global", -1..1);
    let (nomad, consul) = (Nomad::new(lab), Consul::start(lab));
    let _server = nomad.with(&tls("server")).server(SERVER);
    consul.list_server(SERVER, "passing");
    let _client = nomad.with(&tls("client")).client();
    let rejoin = Rejoin::nomad(lab, "");
    rejoin.await_health(200, "nomad: joined");
    let warning = || rejoin.warning("certificate_expiring");
    until("the warning", || warning().is_some());
    lab.make_nomad_cert("client", "ca", "client.global", -1..90);
    nomad_trial(|| until("the advice", || warning().unwrap().contains("reload Nomad")))
}
