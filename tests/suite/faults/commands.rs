//! The operator's commands, and what signals and pauses do to them.

use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use super::rig::{
    A, B, Client, HOSTS, LOADS, assert_lacks, await_file, await_reason, configure, fake_client,
    hold_fifo, is_reading, joined, listing, message, replace, section, stop,
};
use crate::lab::fake::Fake;
use crate::lab::rejoin::{BINARY, Rejoin};
use crate::lab::{Lab, holds_for, lab, run, until, until_some, within};

/// A reload that leaves the agent stopped if it is cut short.
const SLOW_RELOAD: &str = "reload_min_interval = 0
    reload = ['sh', '-c', 'echo stop >> steps; sleep 2; echo start >> steps']";

/// Starts the daemon, and returns when its first reload has stopped the agent.
fn during_a_reload(lab: &Lab) -> Rejoin {
    configure(lab, HOSTS, SLOW_RELOAD);
    let rejoin = Rejoin::start(lab);
    until("the reload to begin", || lab.read("steps").starts_with("stop"));
    rejoin
}

/// The id of a live or unreaped process with this name and, if given, this parent.
fn find_process(lab: &Lab, name: &str, parent: Option<u32>) -> Option<u32> {
    let mut ids = lab.list("/proc").into_iter().filter_map(|entry| entry.parse().ok());
    ids.find(|id| {
        let status = lab.read(&format!("/proc/{id}/status"));
        status.starts_with(&format!("Name:\t{name}\n"))
            && parent.is_none_or(|parent| status.contains(&format!("PPid:\t{parent}\n")))
    })
}

#[test]
fn sigterm_lets_a_reload_finish_but_only_within_its_time_out() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        stop(during_a_reload(lab));
        await_file(lab, "steps", "stop\nstart");

        configure(lab, "new\n", "reload = ['tail', '-f', '/dev/null']\ntimeout = '3s'");
        let rejoin = Rejoin::start(lab);
        until("the endless reload", || find_process(lab, "tail", None).is_some());
        stop(rejoin);
        // An orphan that has ended stays listed here, but has no working folder.
        until("the endless reload to be killed", || {
            find_process(lab, "tail", None).is_none_or(|id| !lab.exists(&format!("/proc/{id}/cwd")))
        });
    });
}

#[test]
fn a_changed_section_lets_a_reload_finish_before_the_next_begins() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let rejoin = during_a_reload(lab);
        configure(lab, "new\n", SLOW_RELOAD);
        rejoin.process.signal(Signal::HUP);
        until("both reloads", || {
            let steps = lab.read("steps");
            assert_lacks(&steps, "stop\nstop");
            steps.starts_with("stop\nstart\nstop\nstart\n")
        });
        assert_eq!(lab.read("out"), "new\n");
    });
}

#[test]
#[ignore = "slow: make test-system"]
fn a_restart_of_nomad_finishes_through_sighup_and_sigterm() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let _client = fake_client(Client::LockedOut);
        // The exec= entry cannot name this port, so only a restart helps.
        let _server = Fake::start(&format!("{A}:5647"), |_, _| {});
        let script = "echo stop >> steps; until test -e go; do sleep 0.1; done; sleep 2; \
            echo start >> steps";
        let keys = format!("port = 5647\nrestart = ['sh', '-c', '{script}']");
        let rejoin = Rejoin::nomad(lab, &keys);
        within(150, "the restart to begin", || lab.exists("steps").then_some(()));
        lab.configure_nomad(&format!("{keys}\nfallback = '127.0.0.9'"));
        rejoin.process.signal(Signal::HUP);
        // The new section may wait for the restart, so this does not wait for the section.
        holds_for(1, "the restart goes on", || !lab.read("steps").contains("start"));
        lab.write("go", "");
        stop(rejoin);
        await_file(lab, "steps", "stop\nstart");
    });
}

#[test]
fn a_daemon_that_a_reload_started_can_print_after_rejoin_has_stopped() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let agent = "until test -e go; do sleep 0.1; done; echo out && echo err >&2 && touch lived";
        stop(joined(lab, HOSTS, &format!("reload = ['sh', '-c', '({agent}) &']")));
        lab.write("go", "");
        until("the agent to outlive its own output", || lab.exists("lived"));
    });
}

#[test]
fn an_edit_after_a_pause_is_not_overwritten_by_a_check_that_was_under_way() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let script = format!("if grep -q {B} $0; then touch checking; sleep 2; fi");
        let check = format!("check = ['sh', '-c', '{script}', '{{file}}']");
        let more = format!("{check}\n{LOADS}\nremove_after = 0\nreload_min_interval = 0");
        let _rejoin = joined(lab, HOSTS, &more);
        replace(&consul, B);
        until("the check to begin", || lab.exists("checking"));
        lab.rejoin(&["pause"]).expect_code(0);
        let loaded = lab.read("loaded");
        lab.write("out", "edited");
        holds_for(4, "nothing is changed", || {
            lab.read("out") == "edited" && lab.read("loaded") == loaded
        });
        lab.rejoin(&["resume"]).expect_code(0);
        await_file(lab, "out", B);
    });
}

#[test]
fn pause_returns_only_when_a_reload_has_ended() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let _rejoin = during_a_reload(lab);
        lab.rejoin(&["pause"]).expect_code(0);
        assert_eq!(lab.read("steps"), "stop\nstart\n");
    });
}

/// Pauses a daemon with two targets, after `spoil` has had its config.
fn pauses_despite(lab: &Lab, spoil: impl FnOnce(String) -> String, arguments: &[&str]) {
    let _consul = listing(lab);
    let names = ["one", "two"];
    lab.configure(&names.map(|name| section(name, name, HOSTS, "")).concat());
    let rejoin = Rejoin::start(lab);
    rejoin.await_health(200, "one: joined");
    let good = lab.read("rejoin.toml");
    lab.write("rejoin.toml", spoil(good.clone()));
    lab.rejoin(&["validate"]).expect_code(2);
    lab.rejoin(arguments).expect_code(0);
    for name in names {
        await_reason(&rejoin, name, "paused");
    }
    lab.write("rejoin.toml", good);
    lab.rejoin(&["resume"]).expect_code(0);
    rejoin.await_health(200, "one: joined");
}

#[test]
fn pause_works_while_the_config_has_an_unknown_key() {
    lab(&["consul"], |lab| pauses_despite(lab, |good| good + "relaod = 1\n", &["pause"]));
}

#[test]
fn pause_works_while_the_config_is_not_toml_after_its_state_dir() {
    lab(&["consul"], |lab| {
        pauses_despite(lab, |_| "state_dir = 'state'\n[template.on".into(), &["pause"]);
    });
}

#[test]
fn pause_works_with_a_state_dir_flag_while_the_config_is_not_toml_at_all() {
    lab(&["consul"], |lab| {
        pauses_despite(lab, |_| "<<<<<<< HEAD\n".into(), &["pause", "--state-dir", "state"]);
    });
}

#[test]
fn once_probes_until_the_agent_has_come_up() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let reload = "reload = ['sh', '-c', '(sleep 1; touch up) > /dev/null 2>&1 &']";
        configure(lab, HOSTS, &format!("{reload}\nprobe = ['test', '-e', 'up']"));
        lab.rejoin(&["once"]).expect_code(0).says("t: joined");
    });
}

#[test]
fn a_check_that_edits_the_candidate_fails() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, HOSTS, "check = ['sh', '-c', 'echo edited >> $0', '{file}']");
        let rejoin = Rejoin::start(lab);
        await_reason(&rejoin, "t", "check_failed");
        assert!(!lab.exists("out"));
    });
}

#[test]
fn a_relative_command_is_found_from_the_configs_folder() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("hook.sh", format!("#!/bin/sh\necho $1 >> {}\n", lab.path("ran")));
        lab.sh("chmod +x hook.sh; mkdir elsewhere");
        let once = || run(lab.command(&["once"]).current_dir(lab.path("elsewhere")));
        configure(lab, HOSTS, "reload = ['./hook.sh', 'reload']");
        once().expect_code(0);
        assert_eq!(lab.read("ran"), "reload\n");

        let others = "check = ['./hook.sh', 'check', '{file}']\nprobe = ['./hook.sh', 'probe']";
        configure(lab, "new\n", others);
        once().expect_code(0);
        assert!(lab.read("ran").contains("check") && lab.read("ran").contains("probe"));
    });
}

#[test]
fn a_process_that_is_younger_than_its_pid_file_is_not_signalled() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let mut stranger = lab.spawn("stranger", Command::new("sleep").arg("600"));
        lab.write("pid", stranger.id().to_string());
        lab.sh("touch -d '10 minutes ago' pid");
        configure(lab, HOSTS, "reload = { signal = 'TERM', pid_file = 'pid' }");
        let rejoin = Rejoin::start(lab);
        until("the reload to fail", || {
            assert!(stranger.is_running(), "the stranger was signalled");
            message(&rejoin, "t", "reload_failed").is_some()
        });

        // An agent writes its pid file a moment after it starts.
        let mut agent =
            lab.spawn("agent", Command::new("sh").args(["-c", "echo $$ > pid; exec sleep 600"]));
        until("the agent to get its signal", || !agent.is_running());
        rejoin.await_health(200, "t: joined");
        assert!(stranger.is_running());
    });
}

#[test]
fn as_pid_1_the_daemon_reaps_orphans_and_obeys_sigterm() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, HOSTS, "reload = ['sh', '-c', 'sleep 600 &']");
        let mut command = Command::new("unshare");
        command.args(["--pid", "--kill-child", "--mount-proc", BINARY]);
        command.args(["run", "--config", "rejoin.toml"]);
        let mut rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        rejoin.await_health(200, "t: joined");
        let init = find_process(lab, "rejoin", Some(rejoin.process.id())).unwrap();
        let orphan = until_some("the orphan", || find_process(lab, "sleep", Some(init)));
        lab.sh(&format!("kill {orphan}"));
        until("the orphan to be reaped", || !lab.exists(&format!("/proc/{orphan}")));
        lab.sh(&format!("kill {init}"));
        assert_eq!(rejoin.process.exit_code(), Some(0));
    });
}

#[test]
fn a_sighup_during_start_up_does_not_end_the_daemon() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, HOSTS, "");
        let config = lab.read("rejoin.toml");
        // The daemon stays in its start-up until the config comes through this pipe.
        let mut pipe = hold_fifo(lab, "rejoin.toml");
        let process = lab.spawn("rejoin", &mut lab.command(&["run"]));
        until("the config to be opened", || is_reading(&process, &lab.path("rejoin.toml")));
        process.signal(Signal::HUP);
        pipe.write_all(config.as_bytes()).unwrap();
        // The reload that the signal asks for finds a real file.
        lab.write("rejoin.toml", config);
        drop(pipe);
        let mut rejoin = Rejoin { process, address: "127.0.0.1:4649".into() };
        until("the daemon to join", || {
            assert!(rejoin.process.is_running(), "the signal ended it");
            rejoin.get("/health").code == 200
        });
    });
}
