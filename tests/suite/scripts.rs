//! `make demo`, and how it and `make test` get their agents.

use std::process::Command;

use rustix::process::Signal;

use crate::lab::fake::{Fake, reply};
use crate::lab::rejoin::BINARY;
use crate::lab::{Lab, Output, REPOSITORY, lab, run, until};

fn demo(lab: &Lab) -> Command {
    let mut command = Command::new(format!("{REPOSITORY}/scripts/demo"));
    command.arg(BINARY).env("TMPDIR", lab.path(""));
    command
}

fn is_clean(lab: &Lab) -> bool {
    let agents =
        lab.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -xE 'consul|nomad|rejoin' || true");
    agents.is_empty() && !lab.list("").iter().any(|name| name.starts_with("rejoin-demo"))
}

#[test]
fn the_demo_shows_a_recovery_and_cleans_up() {
    lab(&["consul", "nomad", "curl"], |lab| {
        // With an nft that fails, as it does for a user without the rights.
        lab.sh("mkdir path; ln -s /bin/false path/nft");
        let path = format!("{}:{}", lab.path("path"), std::env::var("PATH").unwrap());
        run(demo(lab).env("PATH", path))
            .expect_code(0)
            .says("Skipped: ")
            .says("rejoin says: nomad: not_joined")
            .says("ms after the new server had a leader");
        until("the demo to leave nothing", || is_clean(lab));
    });
}

#[test]
#[ignore = "takes a minute, and races the servers' grace: make test-system"]
fn the_demo_shows_that_a_silent_server_costs_nothing() {
    lab(&["consul", "nomad", "curl", "nft", "ss"], |lab| {
        let shown = run(&mut demo(lab)).expect_code(0).says("The node stayed ready").stdout;
        // The same allocation runs before and after, and that is rejoin's doing.
        let running = shown.lines().filter(|line| line.contains(" running "));
        let ids: Vec<_> = running.filter_map(|line| line.split(' ').next()).collect();
        assert!(matches!(ids[..], [before, after] if before == after), "{shown}");
        let closed = shown.lines().find(|line| line.starts_with("rejoin_connections_closed"));
        assert!(closed.is_some_and(|line| !line.ends_with(" 0")), "{shown}");
    });
}

#[test]
fn an_interrupted_demo_cleans_up() {
    lab(&["consul", "nomad", "curl"], |lab| {
        let mut demo = lab.spawn("demo", &mut demo(lab));
        until("the agents to run", || lab.read("demo.log").contains("Starting three Nomad"));
        assert!(!is_clean(lab));
        demo.signal(Signal::INT);
        assert_eq!(demo.exit_code(), Some(130));
        until("the demo to leave nothing", || is_clean(lab));
    });
}

/// Runs the script with a PATH that has its tools, and neither an agent nor micromamba.
fn get_consul(lab: &Lab) -> Output {
    lab.sh(
        "mkdir -p path; for tool in bash mkdir uname curl awk sha256sum rm unzip ln realpath; do
        ln -sf \"$(command -v $tool)\" path/; done",
    );
    let mut command = Command::new(format!("{REPOSITORY}/scripts/get-agents"));
    run(command
        .args(["tools", "consul"])
        .env("PATH", lab.path("path"))
        .env("HASHICORP_RELEASES", "http://127.0.0.1:8000"))
}

#[test]
fn agents_come_from_path_or_from_an_archive_whose_checksum_matches() {
    lab(&["curl", "zip", "unzip"], |lab| {
        lab.sh("mkdir site; printf '#!/bin/sh\\necho archive\\n' > consul; chmod +x consul
            zip -q site/consul_1.7.3_linux_amd64.zip consul; cd site
            cp consul_1.7.3_linux_amd64.zip consul_1.7.3_linux_arm64.zip
            sha256sum *.zip > ../sums; sed 's/^..../0000/' ../sums > consul_1.7.3_SHA256SUMS");
        let site = lab.path("site");
        let _releases = Fake::start("127.0.0.1:8000", move |request, stream| {
            match std::fs::read(request.path().replace("/consul/1.7.3", &site)) {
                Ok(file) => reply(stream, 200, "", file),
                Err(_) => reply(stream, 404, "", ""),
            }
        });
        get_consul(lab)
            .expect_code(1)
            .says("does not match its published checksum")
            .says("ln -sf /path/to/consul ");
        assert!(!lab.exists("tools/bin/consul"));

        lab.sh("cp sums site/consul_1.7.3_SHA256SUMS");
        get_consul(lab).expect_code(0);
        assert_eq!(lab.sh("tools/bin/consul"), "archive\n");

        lab.sh("sed s/archive/path/ consul > path/consul; chmod +x path/consul");
        get_consul(lab).expect_code(0);
        assert_eq!(lab.sh("tools/bin/consul"), "path\n");
    });
}
