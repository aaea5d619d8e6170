//! Work that never ends. It becomes a problem, and holds up neither the routes nor a signal.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::rig::{
    A, B, Client, HOSTS, LOADS, SECRET, VALUE, await_file, await_reason, await_saved, configure,
    fake_client, hold_fifo, is_reading, joined, listing, listing_50_000, make_fifo, replace,
    section, stop,
};
use crate::lab::rejoin::{BINARY, Rejoin, strings};
use crate::lab::{Lab, Process, lab, until};

/// Mounts a filesystem that nobody serves. Every call on it waits until its holder ends.
fn hang(lab: &Lab, folder: &str) -> Process {
    let mount = format!(
        "exec 3<>/dev/fuse
        mount -cin -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung $PWD/{folder}
        touch mounted; exec sleep 600"
    );
    let holder = lab.spawn("fuse", Command::new("sh").args(["-ec", &mount]));
    until("the mount", || lab.exists("mounted"));
    holder
}

#[test]
#[ignore = "needs root: make test-system"]
fn while_the_state_folder_hangs_targets_follow_the_catalog_and_a_pause_holds() {
    lab(&["root", "consul"], |lab| {
        let consul = listing(lab);
        let template = section("t", "out", HOSTS, &format!("remove_after = 0\n{LOADS}"));
        let paused = section("p", "paused", HOSTS, "remove_after = 0");
        let rejoin = Rejoin::nomad(lab, &format!("remove_after = 0\n{template}{paused}"));
        lab.await_drop_in(&[A]);
        await_file(lab, "loaded", A);
        await_file(lab, "paused", A);
        lab.rejoin(&["pause", "p"]).expect_code(0);
        await_reason(&rejoin, "p", "paused");

        let holder = hang(lab, "state");
        for ip in [B, "127.0.0.4", "127.0.0.5"] {
            replace(&consul, ip);
            until("the reload", || lab.read("loaded").ends_with(&format!("{ip}\n")));
            lab.await_drop_in(&[ip]);
        }
        assert!(await_reason(&rejoin, "t", "write_failed").contains("state folder"));
        assert_eq!((rejoin.get("/live").code, lab.read("paused").trim()), (200, A));

        drop(holder);
        lab.sh("umount -cil $PWD/state");
        until("the target to join", || rejoin.get("/health/t").code == 200);
        await_saved(lab, "t", "127.0.0.5");
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_folder_that_hangs_is_a_failed_write_until_it_returns() {
    lab(&["root", "consul"], |lab| {
        let consul = listing(lab);
        let template = section("t", "nomad.d/out", HOSTS, "remove_after = 0");
        let rejoin = Rejoin::nomad(lab, &format!("remove_after = 0\n{template}"));
        lab.await_drop_in(&[A]);
        await_file(lab, "nomad.d/out", A);
        let holder = hang(lab, "nomad.d");
        replace(&consul, B);
        await_reason(&rejoin, "t", "write_failed");
        await_reason(&rejoin, "nomad", "write_failed");

        drop(holder);
        lab.sh("umount -cil $PWD/nomad.d");
        lab.await_drop_in(&[B]);
        await_file(lab, "nomad.d/out", B);
        until("the target to join", || rejoin.get("/health/t").code == 200);
        rejoin.await_end_of("write_failed");
    });
}

#[test]
fn a_value_file_that_is_a_fifo_is_missing_until_it_is_replaced() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        lab.write("secret", "old");
        let rejoin =
            joined(lab, &format!("{SECRET}{HOSTS}"), &format!("{VALUE}\nremove_after = 0"));
        make_fifo(lab, "secret");
        await_reason(&rejoin, "t", "value_missing");
        // The first read never returns, and must not keep the next from starting.
        lab.write("secret", "new");
        replace(&consul, B);
        await_file(lab, "out", &format!("new\n{B}"));
        rejoin.await_health(200, "t: joined");
    });
}

#[test]
#[ignore = "slow: make test-system"]
fn a_render_that_never_ends_fails_at_its_limit() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        // With a second server, one step compares two trees of 2^60 leaves that take no memory.
        let endless = "{% if servers[1] is defined %}{% set ns = namespace(a=[1], b=[1]) %}\
            {% for _ in range(60) %}{% set ns.a = [ns.a, ns.a] %}{% set ns.b = [ns.b, ns.b] %}\
            {% endfor %}{{ ns.a == ns.b }}{% endif %}";
        let rejoin = joined(lab, &format!("{endless}{HOSTS}"), "remove_after = 0");
        consul.list_server(B, "passing");
        rejoin.await_problem("render_failed", "limit");
        assert_ne!(rejoin.target()["state"], "joined");
        assert_eq!(lab.read("out").trim(), A);
        consul.deregister(B);
        rejoin.await_health(200, "t: joined");
    });
}

/// With a FIFO as the file `fifo`, the daemon reports `reason` and obeys SIGTERM. Another joins
/// once that file holds `contents`.
fn outlasts_a_fifo(lab: &Lab, name: &str, reason: &str, contents: &str) {
    make_fifo(lab, "fifo");
    let start = || {
        let rejoin = Rejoin::start(lab);
        await_reason(&rejoin, name, reason);
        rejoin
    };
    stop(start());
    let rejoin = start();
    lab.write("fifo", contents);
    rejoin.await_health(200, &format!("{name}: joined"));
}

#[test]
fn a_fifo_as_consuls_token_file_is_a_denial_until_it_is_replaced() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, HOSTS, "[consul]\ntoken_file = 'fifo'");
        outlasts_a_fifo(lab, "t", "consul_denied", "hunter2");
    });
}

#[test]
fn a_fifo_as_nomads_token_file_is_a_denial_until_it_is_replaced() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let _client = fake_client(Client::Joined("hunter2"));
        lab.configure_nomad("token_file = 'fifo'");
        outlasts_a_fifo(lab, "nomad", "agent_denied", "hunter2");
    });
}

#[test]
fn a_fifo_as_the_pid_file_is_a_failed_reload_until_it_is_replaced() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let mut agent = lab.spawn("agent", Command::new("sleep").arg("600"));
        configure(lab, HOSTS, "reload = { signal = 'TERM', pid_file = 'fifo' }");
        outlasts_a_fifo(lab, "t", "reload_failed", &agent.id().to_string());
        until("the agent to get its signal", || !agent.is_running());
    });
}

#[test]
fn a_config_through_a_pipe_works_if_it_arrives_and_is_an_error_if_not() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("piped.toml", section("t", &lab.path("out"), HOSTS, ""));
        let once = format!("{BINARY} once --state-dir state --config <(sleep 1; cat piped.toml)");
        lab.sh(&format!("bash -c '{once}'"));
        assert_eq!(lab.read("out").trim(), A);

        make_fifo(lab, "rejoin.toml");
        assert_eq!(lab.spawn("rejoin", &mut lab.command(&["run"])).exit_code(), Some(2));
        assert!(lab.read("rejoin.log").contains("rejoin.toml"));
    });
}

fn has_refused_a_reload(rejoin: &Rejoin) -> bool {
    rejoin.get("/status").ok().json()["config_error"].is_string()
}

#[test]
fn a_reload_from_a_fifo_is_refused_and_the_next_one_works() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let rejoin = joined(lab, HOSTS, "");
        make_fifo(lab, "rejoin.toml");
        rejoin.process.signal(Signal::HUP);
        until("the reload to be refused", || has_refused_a_reload(&rejoin));
        configure(lab, "new\n", "");
        rejoin.process.signal(Signal::HUP);
        await_file(lab, "out", "new");
        assert!(!has_refused_a_reload(&rejoin));
    });
}

#[test]
fn sigterm_is_obeyed_during_a_reload_from_a_fifo() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let rejoin = joined(lab, HOSTS, "");
        let _fifo = hold_fifo(lab, "rejoin.toml");
        rejoin.process.signal(Signal::HUP);
        until("the reload to begin", || {
            is_reading(&rejoin.process, &lab.path("rejoin.toml")) || has_refused_a_reload(&rejoin)
        });
        stop(rejoin);
    });
}

#[test]
fn doctor_ends_when_the_token_file_is_a_fifo() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, HOSTS, "[consul]\ntoken_file = 'token'");
        make_fifo(lab, "token");
        assert_eq!(lab.spawn("doctor", &mut lab.command(&["doctor"])).exit_code(), Some(1));
    });
}

#[test]
fn doctor_ends_when_the_config_is_a_fifo() {
    lab(&[], |lab| {
        make_fifo(lab, "rejoin.toml");
        assert_eq!(lab.spawn("doctor", &mut lab.command(&["doctor"])).exit_code(), Some(2));
    });
}

#[test]
fn a_log_pipe_that_nobody_reads_holds_nothing_up() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        configure(lab, HOSTS, "remove_after = 0");
        let mut pipe = hold_fifo(lab, "pipe");
        while pipe.write(&[b'\n'; 4096]).is_ok() {}
        let process = Process::start(&mut lab.command(&["run"]), &lab.path("pipe"));
        let rejoin = Rejoin { process, address: "127.0.0.1:4649".into() };
        rejoin.await_health(200, "t: joined");
        replace(&consul, B);
        await_file(lab, "out", B);
        stop(rejoin);
    });
}

fn time_health(rejoin: &Rejoin) -> Duration {
    let start = Instant::now();
    let is_answered = rejoin.get("/health").code != 0;
    if is_answered { start.elapsed() } else { Duration::MAX }
}

/// A busy machine can delay any one answer, so the tests below ask only for one good round.
const PROMPTLY: Duration = Duration::from_secs(1);

#[test]
#[ignore = "slow: make test-system"]
fn health_does_not_wait_behind_128_requests_for_a_huge_status() {
    lab(&[], |lab| {
        let _consul = listing_50_000();
        let rejoin = Rejoin::nomad(lab, "observe_only = true");
        until("the list", || {
            strings(&rejoin.get("/status").json()["targets"][0]["servers"]).len() == 50_000
        });
        until("/health to answer promptly behind the crowd", || {
            let ask = |_| {
                let mut client = TcpStream::connect(&rejoin.address).unwrap();
                let _ = client.write_all(b"GET /status HTTP/1.1\r\nHost: x\r\n\r\n");
                client
            };
            // Stopped, the daemon finds the whole crowd waiting at once.
            rejoin.process.signal(Signal::STOP);
            let _crowd: Vec<_> = (0..128).map(ask).collect();
            rejoin.process.signal(Signal::CONT);
            time_health(&rejoin) < PROMPTLY
        });
    });
}

#[test]
fn health_does_not_wait_while_a_target_with_a_1_mb_value_fails_its_probe() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        // Each word of a value is a secret to look for in the output.
        lab.write("secret", (0..140_000).map(|n| format!("w{n:05x} ")).collect::<String>());
        lab.write("complaint", "w".repeat(16 << 10));
        let probe = "probe = ['sh', '-c', 'echo >> probes; cat complaint; false']";
        configure(lab, HOSTS, &format!("{VALUE}\n{probe}\nprobe_interval = '200ms'"));
        let rejoin = Rejoin::start(lab);
        await_file(lab, "out", A);
        until("/health to answer promptly throughout three probes", || {
            let (before, mut longest) = (lab.read("probes").len(), Duration::ZERO);
            until("three probes", || {
                longest = longest.max(time_health(&rejoin));
                longest >= PROMPTLY || lab.read("probes").len() >= before + 3
            });
            longest < PROMPTLY
        });
    });
}
