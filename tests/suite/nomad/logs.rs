//! What rejoin puts in the client's log, and what it takes from there.

use super::AGENTS;
use crate::lab::consul::Consul;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{holds_for, lab, until};

#[test]
fn a_client_that_joined_without_our_list_stops_failing_on_the_exec_entry() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let _consul = Consul::start(lab);
        let _server = nomad.server("127.0.0.2");
        let rejoin = Rejoin::nomad(lab, "service = 'mistyped'");
        lab.await_drop_in(&[]);
        let _client = nomad.with(r#"client { servers = ["127.0.0.2"] }"#).client();
        rejoin.await_health(429, "nomad: degraded no_such_service");
        until("retry_join to end", || lab.read("client.log").contains("retry join completed"));
        let lines = || lab.read("client.log").matches("agent.joiner").count();
        let before = lines();
        holds_for(3, "the joiner is quiet", || lines() == before);
    });
}

#[test]
fn with_no_log_file_the_journal_says_why_nomad_exited() {
    lab(&[], |lab| {
        // There is no journal in the lab. This prints as `journalctl --reverse --output=cat` does.
        let script = "#!/bin/sh\necho \"$@\" > arguments\n\
            echo 'nomad.service: Main process exited, code=exited, status=1/FAILURE'\n\
            echo '==> Error loading configuration from a.hcl: unexpected keys clinet'\n\
            echo '==> Nomad agent started! Log data will stream in below:'\n";
        lab.write("bin/journalctl", script);
        lab.sh("chmod +x bin/journalctl; mkdir -p /run/systemd/system");
        lab.configure_nomad("");
        let mut command = lab.command(&["run"]);
        let path = format!("{}/bin:/usr/bin:/bin", lab.sh("pwd").trim());
        let rejoin = Rejoin::spawn(lab, "rejoin", command.env("PATH", path), "127.0.0.1:4649");
        rejoin.await_problem("agent_unreachable", "unexpected keys clinet");
        assert!(lab.read("arguments").contains("--unit=nomad"));
    });
}
