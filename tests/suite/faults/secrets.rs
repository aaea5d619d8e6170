//! Ways for a secret to get out.

use rustix::process::Signal;

use super::rig::{SECRET, VALUE, assert_lacks, await_reason, configure, listing, section, stop};
use crate::lab::fake::{Fake, reply};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, until};

const CHECK: &str = "check = ['sh', 'complain.sh', '{file}']";

/// All that the daemon shows, once its log has this reason.
fn shown(lab: &Lab, rejoin: &Rejoin, reason: &str) -> String {
    until("the log line", || lab.read("rejoin.log").contains(reason));
    let routes = ["/health", "/ready", "/status", "/metrics"].map(|path| rejoin.get(path).body);
    lab.read("rejoin.log") + &routes.concat()
}

#[test]
fn a_file_that_gains_a_value_is_closed_to_others_unless_mode_says_so() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2");
        for (before, more, after) in
            [("644", "", "640"), ("600", "", "600"), ("644", "mode = '0644'", "644")]
        {
            configure(lab, "plain\n", "");
            lab.rejoin(&["once"]).expect_code(0);
            lab.sh(&format!("chmod {before} out"));
            configure(lab, SECRET, &format!("{VALUE}\n{more}"));
            lab.rejoin(&["once"]).expect_code(0);
            assert_eq!(lab.read("out"), "hunter2\n");
            assert_eq!(lab.sh("stat -c %a out").trim(), after, "from {before} with {more:?}");
        }
    });
}

#[test]
fn a_render_error_names_the_line_and_the_expression_and_no_plain_text() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let lines = [
            ("braces", r#"{"password": "hunter2", "z": {{ servers[0].meta.zone }} }"#),
            ("between", "{{ servers[0].host }} password hunter2 {{ servers[0].meta.zone }}"),
        ];
        let on_line_7 = |(name, line)| section(name, name, &format!("\n\n\n\n\n\n{line}\n"), "");
        lab.configure(&lines.map(on_line_7).concat());
        let rejoin = Rejoin::start(lab);
        for (name, _) in lines {
            let message = await_reason(&rejoin, name, "render_failed");
            assert!(message.contains(":7") && message.contains("meta.zone"), "{message}");
        }
        // The output of Consul's check is a copy of /health.
        let shown = shown(lab, &rejoin, "render_failed");
        assert_lacks(&shown, "hunter2");
        assert_lacks(&shown, "password");
    });
}

/// With this key, something fails and says "complaint" and a secret that starts with "hunter".
/// The daemon shows neither, and each of `commands` shows the complaint.
fn only_a_person_sees_the_output(lab: &Lab, key: &str, reason: &str, commands: &[&str]) {
    configure(lab, SECRET, &format!("{VALUE}\n{key}"));
    let rejoin = Rejoin::start(lab);
    // A probe can run before the value is read. A failing check leaves no file to wait for.
    until("the value to be read", || key == CHECK || lab.exists("out"));
    await_reason(&rejoin, "t", reason);
    holds_for(1, "the output is not shown", || {
        let shown = shown(lab, &rejoin, reason);
        assert_lacks(&shown, "hunter");
        assert_lacks(&shown, "complaint");
        true
    });
    stop(rejoin);
    for command in commands {
        // On a busy machine, `doctor` may give up on a command as too slow.
        until(&format!("{command} to show the output"), || {
            lab.rejoin(&[command]).stdout.contains("complaint")
        });
    }
}

#[test]
fn a_check_that_prints_part_of_a_value_is_shown_only_to_a_person() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2-and-the-rest");
        lab.write("complain.sh", "echo complaint; cut -c 1-10 $1; false");
        only_a_person_sees_the_output(lab, CHECK, "check_failed", &["doctor", "once"]);
    });
}

#[test]
fn a_check_that_prints_a_value_of_over_16_kib_is_shown_only_to_a_person() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2".repeat(3000));
        lab.write("complain.sh", "echo complaint; cat $1; false");
        only_a_person_sees_the_output(lab, CHECK, "check_failed", &["doctor", "once"]);
    });
}

#[test]
fn a_check_that_prints_the_value_before_a_rotation_is_shown_only_to_a_person() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2");
        configure(lab, SECRET, VALUE);
        lab.rejoin(&["once"]).expect_code(0);
        lab.write("secret", "rotated");
        lab.write("complain.sh", "echo complaint; cat out; false");
        only_a_person_sees_the_output(lab, CHECK, "check_failed", &["doctor", "once"]);
    });
}

#[test]
fn a_reload_that_prints_part_of_a_value_is_shown_only_to_a_person() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2-and-the-rest");
        let reload = "reload = ['sh', '-c', 'echo complaint; cut -c 1-10 out; false']";
        only_a_person_sees_the_output(lab, reload, "reload_failed", &["once"]);
    });
}

#[test]
fn a_probes_body_with_part_of_a_value_is_shown_only_to_a_person() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2-and-the-rest");
        let _agent =
            Fake::start("127.0.0.1:8000", |_, stream| reply(stream, 500, "", "complaint hunter2"));
        let probe = "probe = 'http://127.0.0.1:8000/'\nprobe_interval = '200ms'";
        only_a_person_sees_the_output(lab, probe, "probe_failed", &["doctor"]);
    });
}

/// Takes over the operator's file as the target `old`, and then calls that target `new`.
fn rename(lab: &Lab, take_up_the_config: impl FnOnce(Rejoin) -> Rejoin) {
    let _consul = listing(lab);
    lab.write("secret", "hunter2");
    lab.write("out", "the operator's own\n");
    lab.configure(&section("old", "out", SECRET, VALUE));
    let rejoin = Rejoin::start(lab);
    rejoin.await_health(200, "old: joined");
    lab.configure(&section("new", "out", SECRET, VALUE));
    let rejoin = take_up_the_config(rejoin);
    rejoin.await_health(200, "new: joined");
    stop(rejoin);
    assert_eq!(lab.sh("grep -rl hunter2 state || true"), "");
    assert!(lab.sh("cat state/*.original").contains("the operator's own"));
}

#[test]
fn a_target_renamed_by_a_reload_leaves_no_secret_in_the_state_folder() {
    lab(&["consul"], |lab| {
        rename(lab, |rejoin| {
            rejoin.process.signal(Signal::HUP);
            rejoin
        });
    });
}

#[test]
fn a_target_renamed_by_a_restart_leaves_no_secret_in_the_state_folder() {
    lab(&["consul"], |lab| {
        rename(lab, |rejoin| {
            stop(rejoin);
            Rejoin::start(lab)
        });
    });
}

#[test]
fn a_dry_run_hides_the_old_secret_after_values_is_removed() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2");
        configure(lab, SECRET, VALUE);
        lab.rejoin(&["once"]).expect_code(0);
        configure(lab, "plain\n", "");
        let output = lab.rejoin(&["once", "--dry-run"]).says("+++");
        assert_lacks(&(output.stdout + &output.stderr), "hunter2");
    });
}
