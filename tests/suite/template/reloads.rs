//! Checks, reloads and probes.

use std::path::Path;

use super::list_api_server;
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, REPOSITORY, holds_for, lab, until, until_some};

/// The reload runs `reload.sh`, and then appends the file to `loaded`, as an agent would load it.
fn start(lab: &Lab, more: &str) -> Rejoin {
    lab.configure(&format!(
        r#"[template.t]
        service = "kube-apiserver"
        file = "out"
        contents = "{{{{ servers | map(attribute='host') | join(',') }}}}\n"
        reload = ["sh", "-ec", ". ./reload.sh; cat out >> loaded"]
        reload_min_interval = 0
        remove_after = 0
        {more}"#
    ));
    Rejoin::start(lab)
}

fn listing(lab: &Lab) -> Consul {
    let consul = Consul::start(lab);
    list_api_server(&consul, "a", "127.0.0.2");
    lab.write("reload.sh", "");
    consul
}

fn await_loaded(lab: &Lab, history: &str) {
    until(&format!("the agent to have loaded {history:?}"), || lab.read("loaded") == history);
}

const HANG: &str = "sleep 600 & echo $! > grandchild; wait";

#[test]
fn a_reload_that_fails_or_hangs_ends_up_applied() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        lab.write("reload.sh", "echo not today; exit 7");
        let rejoin = start(lab, "timeout = '3s'");
        rejoin.await_health(503, "t: not_joined reload_failed: `sh` failed (exit status: 7)");
        assert_eq!(rejoin.target()["problems"][0]["detail"], "not today");
        lab.write("reload.sh", "");
        rejoin.await_health(200, "t: joined");
        assert_eq!(
            rejoin.target()["evidence"],
            "the file is written and reloaded; there is no probe"
        );

        lab.write("reload.sh", HANG);
        list_api_server(&consul, "a", "127.0.0.3");
        let grandchild: u32 = until_some("the hang", || lab.read("grandchild").trim().parse().ok());
        rejoin.await_problem("reload_failed", "was killed after 3s");
        until("its whole group to end", || !Path::new(&format!("/proc/{grandchild}/cwd")).exists());
        lab.write("reload.sh", "");
        await_loaded(lab, "127.0.0.2\n127.0.0.3\n");
    });
}

#[test]
fn a_reload_cut_off_by_a_crash_is_made_up_and_a_finished_one_is_not_repeated() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let rejoin = start(lab, "");
        await_loaded(lab, "127.0.0.2\n");
        lab.write("reload.sh", HANG);
        list_api_server(&consul, "a", "127.0.0.3");
        until("the reload to start", || {
            lab.exists("grandchild") && lab.read("state/t.servers.json").contains("127.0.0.3")
        });
        drop((rejoin, consul));

        lab.write("reload.sh", "");
        let rejoin = start(lab, "");
        await_loaded(lab, "127.0.0.2\n127.0.0.3\n");
        until("the record", || lab.read("state/t.applied.json").contains("true"));
        drop(rejoin);
        start(lab, "").await_health(429, "t: degraded consul_unreachable");
        let _rejoin = start(lab, "mode = '0640'");
        holds_for(3, "there is no reload", || lab.read("loaded").lines().count() == 2);
        assert_eq!(lab.sh("stat -c %a out"), "640\n");

        // The agent may have loaded the edit, so undoing it takes a reload.
        lab.write("out", "edited");
        await_loaded(lab, "127.0.0.2\n127.0.0.3\n127.0.0.3\n");
    });
}

#[test]
fn a_hundred_kills_between_writes_and_reloads_lose_no_reload() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        drop(start(lab, ""));
        let mut rng = fastrand::Rng::with_seed(3);
        for round in 0..100 {
            // Two addresses by turns, so that an old record can match a new file.
            let ip = ["127.0.0.2", "127.0.0.3"][round % 2];
            list_api_server(&consul, "a", ip);
            let doomed = lab.spawn("rejoin", &mut lab.command(&["run"]));
            std::thread::sleep(std::time::Duration::from_micros(rng.u64(..60_000)));
            drop(doomed);
            if rng.bool() {
                until("orphaned reloads to end", || {
                    lab.sh("grep -l 'reload[.]sh' /proc/[0-9]*/cmdline 2>/dev/null | wc -l")
                        == "0\n"
                });
                lab.rejoin(&["once"]).expect_code(0);
                assert_eq!(lab.read("loaded").lines().last(), Some(ip));
            }
        }
    });
}

#[test]
fn a_record_in_format_1_opens_whole() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.sh(&format!("mkdir state; cp {REPOSITORY}/tests/fixtures/state-v1/t.applied.json state/; echo 127.0.0.2 > out"));
        start(lab, "").await_health(200, "t: joined");
        assert!(!lab.exists("loaded"));
    });
}

#[test]
fn a_failed_check_keeps_the_file_and_shows_its_message_without_the_secret() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        lab.write("secret", "hunter2");
        let check = r#"check = ["sh", "-c", "! grep 127.0.0.66 $0 || { env; echo is banned, hunter2; false; }", "{file}"]"#;
        let rejoin = start(lab, &format!("{check}\nvalues.v = {{ file = 'secret' }}"));
        await_loaded(lab, "127.0.0.2\n");
        list_api_server(&consul, "a", "127.0.0.66");
        rejoin.await_health(429, "t: degraded check_failed");
        until("the log line", || lab.read("rejoin.log").contains("[withheld"));
        lab.remove("out");
        until("the last good file to be restored", || lab.read("loaded").lines().count() == 2);
        drop(rejoin);
        lab.rejoin(&["doctor"]).expect_code(1).says("failed   check").says("is banned, [redacted]");
        lab.rejoin(&["once", "--dry-run"]).says("+127.0.0.66").says("check_failed");
        assert!(lab.read("out") == "127.0.0.2\n" && !lab.read("loaded").contains("66"));
        assert!(!lab.exists(".out.rejoin-trial") && !lab.read("rejoin.log").contains("hunter2"));
    });
}

#[test]
fn an_http_probe_decides_and_a_paused_target_owes_its_reload() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let rejoin =
            start(lab, "probe = 'http://127.0.0.1:8000/up?key=hunter2'\nprobe_interval = '500ms'");
        await_loaded(lab, "127.0.0.2\n");
        rejoin.await_health(503, "t: not_joined probe_failed");
        let agent = Fake::start("127.0.0.1:8000", |_, stream| reply(stream, 204, "", ""));
        rejoin.await_health(200, "t: joined");
        assert_eq!(agent.requests()[0].path(), "/up?key=hunter2");

        lab.rejoin(&["pause", "t"]).expect_code(0);
        list_api_server(&consul, "a", "127.0.0.3");
        agent.play(|_, stream| reply(stream, 500, "", "lost"));
        rejoin.await_problem("probe_failed", "HTTP 500");
        assert_eq!(lab.read("out"), "127.0.0.2\n");
        lab.rejoin(&["resume", "t"]).expect_code(0);
        await_loaded(lab, "127.0.0.2\n127.0.0.3\n");
        assert!(!lab.read("rejoin.log").contains("hunter2"));
    });
}

#[test]
fn an_observed_file_that_falls_behind_the_list_proves_nothing() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let rejoin = start(lab, "");
        until("the record", || lab.read("state/t.applied.json").contains("true"));
        drop(rejoin);
        let rejoin = start(lab, "observe_only = true");
        rejoin.await_health(200, "t: joined");
        list_api_server(&consul, "a", "127.0.0.3");
        rejoin.await_health(429, "t: unknown reload_failed: rejoin has not applied the file");
        assert_eq!([lab.read("out"), lab.read("loaded")], ["127.0.0.2\n"; 2]);
    });
}

#[test]
fn what_a_command_prints_is_withheld_whether_or_not_the_values_are_known() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let rejoin = start(
            lab,
            "values.v = { file = 'secret' }\nprobe = ['sh', '-c', 'echo hunter2; false']",
        );
        let detail = || rejoin.await_problem("probe_failed", "")["detail"].to_string();
        assert!(detail().contains("[withheld"));
        lab.write("secret", "hunter2");
        rejoin.await_end_of("value_missing");
        assert!(detail().contains("[withheld"));
        assert!(!lab.read("rejoin.log").contains("hunter2"));
    });
}
