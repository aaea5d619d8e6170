//! Commands, flags and exit codes, and the routes' codes for each state.

use rustix::process::Signal;

use super::{TEMPLATE, fake_consul};
use crate::lab::http::request;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Output, lab};

const COMMANDS: &str = "run, once --dry-run, validate, status --json, wait --timeout 5m, \
    doctor --json, fleet --json --service s --datacenter d, pause t, resume t, completions bash";
const FLAGS: &str = "--config c, -c c, --listen 127.0.0.1:1, --state-dir s, --log-format text, \
    --log-format json, --log-level error, --log-level warn, --log-level info, --log-level debug, \
    --log-level trace, -h";

#[track_caller]
fn exits(lab: &Lab, code: i32, line: &str) -> Output {
    let output = lab.rejoin(&line.split(' ').collect::<Vec<_>>());
    assert_eq!(output.code, Some(code), "rejoin {line}: {output:?}");
    output
}

#[test]
fn every_command_takes_its_flags() {
    lab(&[], |lab| {
        for command in COMMANDS.split(", ") {
            // What comes before `--help` is parsed, and nothing runs.
            exits(lab, 2, &format!("{command} --no-such-flag --help"));
            for flag in FLAGS.split(", ") {
                exits(lab, 0, &format!("{command} {flag} --help"));
            }
        }
        for line in ["--version", "-V", "--help", "-h", "help run"] {
            exits(lab, 0, line).says("rejoin");
        }
        for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
            exits(lab, 0, &format!("completions {shell}")).says("doctor");
        }
    });
}

#[test]
fn a_failure_is_exit_1_and_bad_usage_or_config_is_exit_2() {
    lab(&[], |lab| {
        lab.configure(TEMPLATE);
        lab.write("bad", "not TOML");
        for command in "run once validate status wait doctor fleet pause resume".split(' ') {
            exits(lab, 2, &format!("{command} --config bad"));
            exits(lab, 2, &format!("{command} -c absent"));
        }
        for line in ["no-such-command", "pause no-such-target"] {
            exits(lab, 2, line);
        }
        for line in ["status", "wait --timeout 0", "doctor", "fleet", "pause --state-dir bad"] {
            exits(lab, 1, line);
        }
        for (line, is_paused) in [("pause", true), ("resume t", false)] {
            exits(lab, 0, line);
            assert_eq!(lab.exists("state/t.paused"), is_paused);
        }
        let _rejoin = Rejoin::start(lab);
        for line in ["run --state-dir other", "run --listen 127.0.0.1:4650", "once"] {
            exits(lab, 1, line);
        }
    });
}

#[test]
fn each_state_has_its_status_codes_and_exit_code() {
    lab(&[], |lab| {
        let _consul = fake_consul();
        // The order matters: the first needs no file yet, and the third needs a saved list.
        for (state, setting, health, ready, exit) in [
            ("unknown", "observe_only = true", 429, 503, 1),
            ("joined", "", 200, 200, 0),
            ("degraded", "min_servers = 2", 429, 200, 0),
            ("not_joined", "probe = ['false']", 503, 503, 1),
        ] {
            lab.configure(&format!("{TEMPLATE}{setting}"));
            let mut rejoin = Rejoin::start(lab);
            rejoin.await_health(health, &format!("t: {state}"));
            let by_state = [("health", health), ("health/t", health), ("ready", ready)];
            let fixed = [("live", 200), ("status", 200), ("metrics", 200), ("health/other", 404)];
            for (route, code) in by_state.into_iter().chain(fixed) {
                let ask = |method| request(method, &format!("127.0.0.1:4649/{route}"), None, "");
                assert_eq!([ask("GET").code, ask("HEAD").code], [code; 2], "/{route}, {state}");
            }
            assert_eq!(request("POST", "127.0.0.1:4649/health", None, "").code, 405);
            assert_eq!(exits(lab, exit, "status --json").json()["targets"][0]["state"], state);
            exits(lab, exit, if exit == 0 { "wait" } else { "wait --timeout 0" });
            exits(lab, exit, "once --dry-run");
            rejoin.process.signal(Signal::TERM);
            assert_eq!(rejoin.process.exit_code(), Some(0));
        }
    });
}
