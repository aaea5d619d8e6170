//! The environment variables that rejoin reads.

use std::os::unix::net::UnixDatagram;

use super::{TEMPLATE, fake_consul};
use crate::lab::fake::{Fake, reply};
use crate::lab::rejoin::BINARY;
use crate::lab::{Lab, lab, run, until};

fn command(lab: &Lab, variables: &str, subcommand: &str) -> std::process::Command {
    let mut command = lab.command(&[subcommand]);
    command.envs(variables.split(' ').map(|pair| pair.split_once('=').unwrap()));
    command
}

#[test]
fn validate_shows_that_each_variable_is_read() {
    lab(&[], |lab| {
        lab.configure_nomad("");
        let validate = |variables: &str| run(&mut command(lab, variables, "validate"));
        // Each variable shows in an exit code or an echoed value, because wording may change.
        for variable in ["REJOIN_CONFIG", "REJOIN_LOG_FORMAT", "REJOIN_LOG_LEVEL"] {
            validate(&format!("{variable}=bogus")).expect_code(2).says("bogus");
        }
        validate("CONSUL_HTTP_ADDR=127.0.0.1:8599 CONSUL_HTTP_SSL=true")
            .says("https://127.0.0.1:8599");
        validate("NOMAD_ADDR=::bogus::").expect_code(0);
        for variable in ["CONSUL_HTTP_SSL_VERIFY", "NOMAD_SKIP_VERIFY"] {
            validate(&format!("{variable}=bogus")).expect_code(0).says(variable);
        }
        for agent in ["CONSUL", "NOMAD"] {
            for ca in ["CACERT", "CAPATH"] {
                validate(&format!("CONSUL_HTTP_SSL=true {agent}_{ca}=bogus")).says("bogus");
            }
            validate(&format!("{agent}_CLIENT_CERT=f")).expect_code(2);
            validate(&format!("{agent}_CLIENT_CERT=f {agent}_CLIENT_KEY=f")).expect_code(0);
            validate(&format!("{agent}_TLS_SERVER_NAME=not/a/name")).expect_code(2);
        }
    });
}

#[test]
fn tokens_and_scopes_reach_the_agents() {
    lab(&[], |lab| {
        let consul = fake_consul();
        // The token is sent only once the health route has shown that this is a client.
        let nomad = Fake::start("127.0.0.1:4646", |_, stream| {
            reply(stream, 200, "", r#"{"client": {"ok": true, "message": "ok"}}"#);
        });
        lab.configure_nomad("");
        lab.write("token", "secret-1");
        lab.write("unit/consul-token", "secret-2");
        lab.write("unit/nomad-token", "secret-3");
        for (variable, agent, sent) in [
            ("CONSUL_HTTP_TOKEN_FILE=token", &consul, "secret-1"),
            ("CREDENTIALS_DIRECTORY=unit", &consul, "secret-2"),
            ("CREDENTIALS_DIRECTORY=unit", &nomad, "secret-3"),
            ("CONSUL_HTTP_TOKEN=secret-4", &consul, "secret-4"),
            ("NOMAD_TOKEN=secret-5", &nomad, "secret-5"),
            ("CONSUL_HTTP_AUTH=me:pw", &consul, "Basic bWU6cHc="),
            ("CONSUL_NAMESPACE=space", &consul, "ns=space"),
            ("CONSUL_PARTITION=part", &consul, "partition=part"),
        ] {
            let _rejoin = lab.spawn("rejoin", &mut command(lab, variable, "run"));
            until(variable, || agent.requests().iter().any(|one| one.head.contains(sent)));
        }
    });
}

#[test]
fn the_variables_of_systemd_and_the_terminal_are_read() {
    lab(&["script"], |lab| {
        lab.configure(TEMPLATE);
        let doctor = format!("script -qc '{BINARY} doctor -c rejoin.toml' /dev/null");
        let has_colour = |variables| lab.sh(&format!("{variables} {doctor}")).contains('\x1b');
        let terminals = ["TERM=xterm", "TERM=xterm NO_COLOR=1", "TERM=dumb"];
        assert_eq!(terminals.map(has_colour), [true, false, false]);

        let systemd = UnixDatagram::bind("notify").unwrap();
        systemd.set_nonblocking(true).unwrap();
        let log = lab.sh("touch rejoin.log; stat --printf %d:%i rejoin.log");
        let variables = format!("JOURNAL_STREAM={log} WATCHDOG_USEC=3000000");
        let mut daemon = command(lab, &variables, "run");
        let _rejoin = lab.spawn("rejoin", daemon.env("NOTIFY_SOCKET", lab.path("notify")));
        until("the watchdog to be fed", || {
            let mut message = [0; 4096];
            systemd.recv(&mut message).is_ok()
                && String::from_utf8_lossy(&message).contains("WATCHDOG=1")
        });
        until("a syslog priority", || lab.read("rejoin.log").contains("<6>"));
    });
}
