//! What the routes tell a caller that is not on loopback.

use rustix::process::Signal;

use super::rig::{A, HOSTS, assert_lacks, await_reason, listing, section};
use crate::lab::http::get;
use crate::lab::rejoin::{Rejoin, reasons};
use crate::lab::{Lab, lab, until};

/// A connection to this address comes from it too.
const OUTSIDE: &str = "10.77.0.1";

fn configure(lab: &Lab, top: &str) {
    let check = "check = ['sh', '-c', 'echo password hunter2; false', '{file}']";
    lab.configure(&format!("{top}\n{}", section("t", "out", HOSTS, check)));
}

#[test]
fn another_host_gets_states_reasons_and_metrics_until_remote_details_is_set() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.sh(&format!("ip address add {OUTSIDE}/32 dev lo"));
        let listen = "listen = '0.0.0.0:4649'";
        configure(lab, listen);
        let rejoin = Rejoin::start(lab);
        let message = await_reason(&rejoin, "t", "check_failed");
        lab.write("rejoin.toml", "[template.misspelt]");
        rejoin.process.signal(Signal::HUP);
        until("the refusal", || rejoin.get("/status").body.contains("misspelt"));

        let remote = |route: &str| get(&format!("{OUTSIDE}:4649{route}"));
        let private = [A, "hunter2", "misspelt", "rejoin.toml", &message];
        assert!(private.iter().all(|text| rejoin.get("/status").body.contains(text)));
        for route in ["/status", "/health", "/health/t", "/ready", "/live", "/metrics"] {
            let answer = remote(route);
            assert_eq!(answer.code, rejoin.get(route).code, "{route}");
            private.iter().for_each(|text| assert_lacks(&answer.body, text));
        }
        assert!(remote("/health").body.starts_with("t: not_joined check_failed: "));
        assert_eq!(reasons(&remote("/status").json()["targets"][0]), reasons(&rejoin.target()));
        assert!(remote("/metrics").body.contains("rejoin_servers{target=\"t\"} 1\n"));

        configure(lab, &format!("{listen}\nremote_details = true"));
        rejoin.process.signal(Signal::HUP);
        until("the details", || remote("/status").body.contains("hunter2"));
    });
}

#[test]
fn the_commands_get_the_details_from_a_daemon_that_does_not_listen_on_loopback() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.sh(&format!("ip address add {OUTSIDE}/32 dev lo"));
        let address = format!("{OUTSIDE}:4649");
        configure(lab, &format!("listen = '{address}'"));
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut lab.command(&["run"]), &address);
        await_reason(&rejoin, "t", "check_failed");
        assert_lacks(&rejoin.get("/status").body, "hunter2");
        lab.rejoin(&["status"]).expect_code(1).says("hunter2").says(A);
    });
}
