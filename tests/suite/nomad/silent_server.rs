//! When rejoin closes the client's connection to a server, and when it must not. The benchmark has
//! the races against the servers' grace.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rejoin::system::sockets;
use rustix::process::Signal;

use crate::lab::consul::Consul;
use crate::lab::fleet::{Fleet, Host};
use crate::lab::rejoin::{BINARY, Rejoin};
use crate::lab::{Lab, Process, container, holds_for, lab, run, until, until_some};

const SERVERS: &[&str] = &["127.0.0.2", "127.0.0.3", "127.0.0.4"];
const CLOSED: &str = "rejoin_connections_closed_total";
/// The client then never gives up on a connection by itself.
const PATIENT: &str = r#"rpc { keep_alive_interval = "1h" }"#;
const WITHOUT_THE_CAPABILITY: &[&str] = &["--bounding-set=-net_admin"];
/// As under the shipped unit.
const CONFINED: &[&str] = &["--bounding-set=-all,+chown,+dac_override,+net_admin"];
const NET_ADMIN: u64 = 1 << 12;

/// How much the client has sent on its connection to each server.
fn bytes_sent(lab: &Lab, client: &Process) -> BTreeMap<String, u64> {
    let sockets = lab.sh("ss -HOtinp state established dport = :4647");
    let own = sockets.lines().filter(|line| line.contains(&format!("pid={},", client.id())));
    let entry = |line: &str| {
        let ip = line.split_whitespace().nth(3)?.strip_suffix(":4647")?;
        let sent = line.split_whitespace().find_map(|word| word.strip_prefix("bytes_sent:"))?;
        Some((ip.to_owned(), sent.parse().ok()?))
    };
    own.filter_map(entry).collect()
}

/// The server that gets the client's next three calls.
fn server_in_use(lab: &Lab, client: &Process) -> String {
    let (mut before, mut calls) = (bytes_sent(lab, client), Vec::new());
    until_some("three calls to one server", || {
        let now = bytes_sent(lab, client);
        let grown = now.iter().filter(|(ip, sent)| before.get(*ip) != Some(sent));
        calls.extend(grown.map(|(ip, _)| ip.clone()));
        before = now;
        let [one, two, three] = calls.last_chunk()?;
        (one == two && two == three).then(|| one.clone())
    })
}

fn under(limits: &[&str], lab: &Lab, name: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("setpriv");
    command.args(limits).arg(BINARY).args(arguments);
    command.env("REJOIN_CONFIG", lab.path(&format!("{name}.toml")));
    command
}

/// One of several sidecars for one client, each with files of its own.
fn sidecar(lab: &Lab, port: u16, limits: &[&str], more: &str) -> Rejoin {
    let (name, listen) = (format!("rejoin-{port}"), format!("127.0.0.1:{port}"));
    lab.write(&format!("{name}.d/.keep"), "");
    let nomad = format!("[nomad]\nfile = '{name}.d/00-rejoin.hcl'\nagent_config = []\n{more}");
    lab.write(
        &format!("{name}.toml"),
        format!("listen = '{listen}'\nstate_dir = '{name}'\n{nomad}"),
    );
    Rejoin::spawn(lab, &name, &mut under(limits, lab, &name, &["run"]), &listen)
}

#[track_caller]
fn await_new_heartbeat(rejoin: &Rejoin) {
    until("a close", || rejoin.metric(CLOSED) > 0.0);
    until("a heartbeat in time", || {
        rejoin.get("/ready").code == 200
            && rejoin.metric("rejoin_heartbeat_age") < rejoin.metric("rejoin_heartbeat_ttl")
    });
}

slowly_on_fleets!(only_a_sidecar_that_may_act_closes_and_only_to_the_dead_server: plain);
fn only_a_sidecar_that_may_act_closes_and_only_to_the_dead_server(fleet: &Fleet) {
    let lab = fleet.lab;
    let mut servers = fleet.servers(SERVERS, "");
    let Host { rejoin, client } = fleet.host(PATIENT);
    rejoin.await_health(200, "nomad: joined\n");
    drop(rejoin);
    // Running a command must not cost rejoin itself the capability.
    let with_a_command = "[template.t]\nservice = 'nomad'\nsource = 't.j2'\nfile = 't'\n\
                          reload = ['touch', 'reloaded']";
    lab.write("t.j2", "{{ servers | length }}");
    let paused = sidecar(lab, 5001, CONFINED, with_a_command);
    let others = [
        sidecar(lab, 5002, &[], "observe_only = true"),
        sidecar(lab, 5003, &[], "close_dead_connections = false"),
        sidecar(lab, 5004, WITHOUT_THE_CAPABILITY, ""),
    ];
    let all = || others.iter().chain([&paused]);
    all().for_each(|rejoin| rejoin.await_health(200, "nomad: joined\n"));
    until("the command to run", || lab.exists("reloaded"));
    run(&mut under(&[], lab, "rejoin-5001", &["pause"])).expect_code(0);

    let dead = server_in_use(lab, &client);
    let live = SERVERS.iter().find(|ip| **ip != dead).unwrap();
    let bystanders = [format!("{dead}:4646"), format!("{live}:4647")];
    let bystanders = bystanders.map(|address| TcpStream::connect(address).unwrap());
    lab.black_hole(&dead);
    // Its own dials come from 127.0.0.1, so a leader would go on leading from inside the hole.
    servers.processes.remove(SERVERS.iter().position(|ip| *ip == dead).unwrap());
    until("the heartbeat to be overdue", || all().all(|rejoin| rejoin.has("heartbeat_stale")));
    holds_for(4, "the connection stays", || bytes_sent(lab, &client).contains_key(&dead));
    assert!(all().all(|rejoin| rejoin.metric(CLOSED) == 0.0));

    run(&mut under(&[], lab, "rejoin-5001", &["resume"])).expect_code(0);
    await_new_heartbeat(&paused);
    assert!(!bytes_sent(lab, &client).contains_key(&dead));
    for bystander in bystanders {
        assert!(bystander.take_error().unwrap().is_none(), "{bystander:?}");
    }
    until("a log line for each close", || {
        let log = lab.read("rejoin-5001.log");
        let lines = log.lines().filter(|line| line.contains("to a dead server"));
        lines.filter(|line| line.contains(&format!("{dead}:4647"))).count() as f64
            == paused.metric(CLOSED)
    });
}

slowly_on_fleets!(a_server_that_stays_frozen_is_dead_too_and_consul_is_not_needed: locked);
fn a_server_that_stays_frozen_is_dead_too_and_consul_is_not_needed(fleet: &Fleet) {
    let servers = fleet.servers(SERVERS, "");
    let host = fleet.host(PATIENT);
    host.await_joined();
    fleet
        .lab
        .sh("nft add table ip t; nft add chain ip t c '{ type filter hook input priority 0; }'
         nft add rule ip t c ip daddr 127.0.0.1 tcp dport 8500 reject with tcp reset");
    let frozen = server_in_use(fleet.lab, &host.client);
    servers.processes[SERVERS.iter().position(|ip| *ip == frozen).unwrap()].signal(Signal::STOP);
    await_new_heartbeat(&host.rejoin);
    assert_ne!(server_in_use(fleet.lab, &host.client), frozen);
}

slowly_on_fleets!(a_live_server_of_another_cluster_is_no_reason_to_close: plain);
fn a_live_server_of_another_cluster_is_no_reason_to_close(fleet: &Fleet) {
    let _servers = fleet.servers(&SERVERS[..1], "");
    let host = fleet.host(PATIENT);
    until("rejoin to know the cluster", || {
        fleet.lab.read("state/nomad.cluster.json").contains("keys")
    });
    let _stray = fleet.cluster("stray", "global", &["127.0.0.9"], "");
    fleet.lab.await_drop_in(&SERVERS[..1]);
    until("rejoin to know the stray", || {
        fleet.lab.read("state/nomad.cluster.json").contains(".9:")
    });
    fleet.lab.black_hole(SERVERS[0]);
    host.rejoin.await_problem("heartbeat_stale", "");
    holds_for(4, "nothing is closed", || host.rejoin.metric(CLOSED) == 0.0);
    assert!(bytes_sent(fleet.lab, &host.client).contains_key(SERVERS[0]));
}

#[test]
#[ignore = "needs root: make test-system"]
fn only_the_connections_of_the_service_that_listens_are_closed() {
    lab(&["root"], |lab| {
        let [server, api] =
            ["127.0.0.2:4647", "127.0.0.1:4646"].map(|it| TcpListener::bind(it).unwrap());
        let cgroup = container::new_cgroup(lab);
        let connect = |name: &str, first: &str| {
            let script = format!("{first}; exec 3<>/dev/tcp/127.0.0.2/4647; exec cat <&3");
            let process = lab.spawn(name, Command::new("bash").args(["-c", &script]));
            (process, server.accept().unwrap())
        };
        let (mut own, _one) = connect("own", "true");
        let (mut other, _two) = connect("other", &format!("echo $$ > {cgroup}/cgroup.procs"));

        let listener = sockets::listener(&api.local_addr().unwrap().to_string().parse().unwrap());
        let mut closed = 0;
        sockets::close_all_to(&[server.local_addr().unwrap()], listener.as_ref(), |_, _| {
            closed += 1
        })
        .unwrap();
        until("our own to end", || !own.is_running());
        let is_spared = other.is_running();
        other.kill();
        until("the cgroup to go", || std::fs::remove_dir(&cgroup).is_ok());
        assert_eq!((closed, is_spared), (1, true));
    });
}

#[test]
fn without_the_capability_rejoin_warns_and_names_the_settings_that_help() {
    lab(&[], |lab| {
        let unable = sidecar(lab, 5001, WITHOUT_THE_CAPABILITY, "");
        let warning = until_some("the warning", || unable.warning("slow_rescue"));
        assert!(warning.ends_with("lacks CAP_NET_ADMIN"), "{warning}");
        run(&mut under(WITHOUT_THE_CAPABILITY, lab, "rejoin-5001", &["doctor"]))
            .says("slow_rescue")
            .says("keep_alive_interval")
            .says("token_ttl");

        let able = sidecar(lab, 5002, CONFINED, "");
        let content = sidecar(lab, 5003, WITHOUT_THE_CAPABILITY, "close_dead_connections = false");
        for rejoin in [able, content] {
            rejoin.await_problem("agent_unreachable", "");
            assert_eq!(rejoin.warning("slow_rescue"), None);
        }
    });
}

#[test]
fn a_command_gets_the_capability_only_from_a_root_that_nothing_confines() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        lab.write("t.j2", "{{ servers | length }}");
        lab.configure(
            "[template.t]\nservice = 'nomad'\nsource = 't.j2'\nfile = 't'\n\
             reload = ['sh', '-c', 'grep ^Cap /proc/self/status > capabilities']",
        );
        let ambient = ["--inh-caps=+net_admin", "--ambient-caps=+net_admin", CONFINED[0]];
        for (limits, is_inherited) in [(CONFINED, false), (&ambient, false), (&[], true)] {
            lab.sh("rm -rf t capabilities state");
            run(&mut under(limits, lab, "rejoin", &["once"])).expect_code(0);
            let has = |set: &str| {
                let sets = lab.read("capabilities");
                let bits = sets.lines().find_map(|line| line.strip_prefix(set)).unwrap();
                u64::from_str_radix(bits.trim(), 16).unwrap() & NET_ADMIN != 0
            };
            assert_eq!([has("CapPrm:"), has("CapEff:")], [is_inherited; 2], "{limits:?}");
            assert!(!has("CapInh:") && !has("CapAmb:"), "{limits:?}");
        }

        // A target that starts after a command has run still finds the capability.
        lab.sh("rm -rf t capabilities state; mkdir nomad.d");
        let mut daemon = under(CONFINED, lab, "rejoin", &["run"]);
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut daemon, "127.0.0.1:4649");
        until("the command to run", || lab.exists("capabilities"));
        lab.configure_nomad("");
        rejoin.process.signal(Signal::HUP);
        rejoin.await_problem("agent_unreachable", "");
        assert_eq!(rejoin.warning("slow_rescue"), None);
    });
}
