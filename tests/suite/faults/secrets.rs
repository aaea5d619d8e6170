//! Ways for a secret to get out.

use rustix::process::Signal;

use super::rig::{
    A, SECRET, VALUE, assert_lacks, await_reason, configure, listing, replace, section, stop,
};
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply};
use crate::lab::rejoin::{DROP_IN, Rejoin};
use crate::lab::{Lab, holds_for, lab, until};

const CHECK: &str = "check = ['sh', 'complain.sh', '{file}']";

/// All that the daemon shows, once its log has this reason.
fn shown(lab: &Lab, rejoin: &Rejoin, reason: &str) -> String {
    until("the log line", || lab.read("rejoin.log").contains(reason));
    let routes = ["/health", "/ready", "/status", "/metrics"].map(|path| rejoin.get(path).body);
    lab.read("rejoin.log") + &routes.concat()
}

fn mode(lab: &Lab, file: &str) -> String {
    lab.sh(&format!("stat -c %a {file}")).trim().to_owned()
}

#[test]
fn a_file_that_gains_a_secret_keeps_its_mode_unless_mode_says_otherwise() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2");
        let plain = "values.w = { file = 'secret', secret = false }";
        for (before, source, more, after) in [
            ("600", SECRET, VALUE, "600"),
            ("661", SECRET, VALUE, "661"),
            ("644", SECRET, &format!("{VALUE}\nmode = '0640'"), "640"),
            ("644", SECRET, &format!("{VALUE}\nmode = '0644'"), "644"),
            ("644", "{{ values.w }}\n", plain, "644"),
        ] {
            lab.sh(&format!("echo plain > out; chmod {before} out"));
            configure(lab, source, more);
            lab.rejoin(&["once"]).expect_code(0);
            assert_eq!(lab.read("out"), "hunter2\n");
            assert_eq!(mode(lab, "out"), after, "from {before} with {more:?}");
        }
    });
}

#[test]
fn a_file_that_every_user_can_read_is_held_and_gets_no_secret() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("secret", "hunter2");
        configure(lab, SECRET, VALUE);
        // The second file has the secret already, which the operator must hear of too.
        for old in ["hunter2\n", "plain\n"] {
            lab.write("out", old);
            lab.sh("chmod 644 out");
            for command in [&["once", "--dry-run"][..], &["doctor"], &["once"]] {
                let output = lab.rejoin(command).expect_code(1).says("write_failed");
                let output = output.says("mode 0644").says("secret = false");
                assert_lacks(&(output.stdout + &output.stderr), "hunter2");
            }
            assert_eq!((lab.read("out"), mode(lab, "out")), (old.into(), "644".into()));
        }
        let rejoin = Rejoin::start(lab);
        assert!(await_reason(&rejoin, "t", "write_failed").contains("every user"));
        lab.sh("chmod 640 out");
        rejoin.await_health(200, "t: joined");
        assert_eq!((lab.read("out"), mode(lab, "out")), ("hunter2\n".into(), "640".into()));
    });
}

#[test]
fn a_credential_in_fallback_goes_only_into_a_private_drop_in() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let fallback =
            "fallback = ['provider=aws secret_access_key=hunter2', 'provider=gce tag_value=n']";
        let run = |more: &str, is_left_out: bool| {
            lab.configure_nomad(&format!("{fallback}\n{more}"));
            for command in [&["once", "--dry-run"][..], &["doctor"], &["once"]] {
                let output = lab.rejoin(command);
                assert_eq!(output.stdout.contains("write_failed"), is_left_out, "{output:?}");
                assert_lacks(&(output.stdout + &output.stderr), "hunter2");
            }
            let text = lab.read(DROP_IN);
            assert!(text.contains("127.0.0.2:4647") && text.contains("provider=gce"), "{text}");
            assert_eq!(text.contains("hunter2"), !is_left_out, "{more}");
            mode(lab, DROP_IN)
        };
        assert_eq!(run("", true), "644");
        assert_eq!(run("mode = '0644'", true), "644");
        assert_eq!(run("mode = '0640'", false), "640");
        assert_eq!(run("", false), "640");
        lab.sh(&format!("chmod 644 {DROP_IN}"));
        assert_eq!(run("", true), "644");
    });
}

#[test]
fn no_command_shows_a_line_that_rejoin_did_not_write() {
    lab(&["consul"], |lab| {
        // rejoin writes no drop-in for a Consul server.
        let consul = Consul::launch(lab, "127.0.0.9", &["-dev"], "").ready();
        consul.list_server(A, "passing");
        let flags = ["-data-dir", "client-data", "-retry-join", "127.0.0.9"];
        let _client = Consul::launch_client(lab, "127.0.0.1", &flags, "").ready();
        let template = section("t", "t.hcl", "{{ servers[0].host }}\n", "");
        let consul_agent = "[consul_agent]\nfile = 'c.hcl'\nservice = 'nomad'";
        let files = ["n.hcl", "c.hcl", "t.hcl"];
        lab.configure(&format!("[nomad]\nfile = 'n.hcl'\n{consul_agent}\n{template}"));
        let assert_hidden = || {
            for command in [&["once", "--dry-run"][..], &["doctor"], &["validate"]] {
                let output = lab.rejoin(command);
                assert_lacks(&(output.stdout + &output.stderr), "hunter");
            }
            let diff = lab.rejoin(&["once", "--dry-run"]).stdout;
            assert_eq!(diff.matches("-[hidden: old line]\n").count(), 6, "{diff}");
        };
        // Each could pass for an address.
        let by_hand = "auth = \"hunter:2\"\n\"hunter2\",\n";
        for file in files {
            lab.write(file, by_hand);
        }
        assert_hidden();

        lab.rejoin(&["once"]);
        let written = files.map(|file| lab.read(file));
        for (file, text) in files.iter().zip(&written) {
            lab.write(file, format!("{by_hand}{text}"));
        }
        assert_hidden();

        lab.rejoin(&["once"]);
        replace(&consul, "127.0.0.3");
        let diff = lab.rejoin(&["once", "--dry-run"]).stdout;
        for (sign, host) in [('-', "127.0.0.2"), ('+', "127.0.0.3")] {
            let lines = diff.lines().filter(|line| line.starts_with(sign) && line.contains(host));
            // Nomad has its IP file too, and Consul's drop-in is empty.
            assert_eq!(lines.count(), 3, "{diff}");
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
    lab.sh("chmod 600 out");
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
