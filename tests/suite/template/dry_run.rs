//! `once --dry-run`, as someone who moves from another tool would run it.

use std::process::Command;

use serde_json::json;

use super::{configure, list};
use crate::lab::consul::Consul;
use crate::lab::rejoin::BINARY;
use crate::lab::{Lab, Output, lab, run};

const HOSTS: &str = "{% for s in servers %}{{ s.host }}\n{% endfor %}";
const TARGET: &str = "service = 's'\nreload = ['touch', 'reloaded']";
const FAILED: &str = "The dry run failed for t: see above.";

#[track_caller]
fn dry_run(lab: &Lab, code: i32, last_line: &str) -> Output {
    let before = lab.read("out");
    let output = lab.rejoin(&["once", "--dry-run"]).expect_code(code);
    assert_eq!(output.stdout.lines().last(), Some(last_line), "{}", output.stdout);
    assert!(!output.stdout.contains("reload_failed"), "{}", output.stdout);
    assert_eq!(lab.read("out"), before);
    output
}

fn listing(lab: &Lab) -> Consul {
    let consul = Consul::start(lab);
    list(&consul, "s", 1, "passing", json!({}));
    consul
}

#[test]
fn a_file_that_is_already_right_passes_and_one_that_differs_shows_how() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, HOSTS, TARGET);
        lab.write("out", "127.0.1.1\n");
        dry_run(lab, 0, "No file would change.").says("will reload once");
        for (old, line) in
            [("127.0.1.9\n", "-[hidden: old line]\n"), ("127.0.1.1\r\n", "-127.0.1.1\\r\n")]
        {
            lab.write("out", old);
            dry_run(lab, 1, "1 file would change.").says(line).says("+127.0.1.1\n");
        }
        lab.write("out", "127.0.1.1\n");
        configure(lab, HOSTS, &format!("{TARGET}\nmode = '0600'"));
        dry_run(lab, 0, "1 file would change.").says("only its mode");
        assert!(!lab.exists("reloaded") && !lab.exists("state"));
    });
}

#[test]
fn a_file_that_cannot_be_made_fails_even_if_the_agent_is_joined() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("out", "old\n");
        for (source, more, cause) in [
            ("{{ servers[0].meta.zone }}", "", "render_failed"),
            (HOSTS, "values.v = { kv = 'absent' }", "value_missing"),
            (HOSTS, "services.db = {}", "no_such_service: services.db"),
            (HOSTS, "check = ['false', '{file}']", "check_failed"),
        ] {
            for probe in ["", "probe = ['true']"] {
                configure(lab, source, &format!("{TARGET}\n{more}\n{probe}"));
                dry_run(lab, 1, FAILED).says(cause);
            }
        }
    });
}

#[test]
fn it_shows_no_diff_that_a_real_run_would_not_make() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        configure(lab, HOSTS, TARGET);
        lab.rejoin(&["once"]).expect_code(0);

        // Without its capabilities, root cannot read this either.
        lab.sh("chmod 0 out");
        let mut confined = Command::new("setpriv");
        confined.args(["--bounding-set=-all", BINARY, "once", "--dry-run", "-c", "rejoin.toml"]);
        let output = run(&mut confined).expect_code(1).says("Cannot compare with").says(FAILED);
        assert!(!output.stdout.contains("+127.0.1.1"));

        // The saved list is now older than the file, which therefore stays.
        drop(consul);
        lab.sh("chmod 644 out; touch -d yesterday state/t.servers.json; echo newer > out");
        assert!(!dry_run(lab, 1, FAILED).stdout.contains("-newer"));
        lab.rejoin(&["once"]).expect_code(1);
        assert_eq!(lab.read("out"), "newer\n");
    });
}
