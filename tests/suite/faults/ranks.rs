//! Which servers a stranded Nomad client is given, when they answer at different speeds.

use std::thread::sleep;
use std::time::Duration;

use super::rig::{A, B, Client, fake_client, listing};
use crate::lab::fake::{Fake, reply};
use crate::lab::rejoin::Rejoin;
use crate::lab::{lab, until_some};

/// The RPC and HTTP ports of a Nomad server that has a leader, and takes `delay` over each call.
fn fake_server(ip: &'static str, delay: Duration) -> [Fake; 2] {
    let http = Fake::start(&format!("{ip}:4646"), move |request, stream| {
        sleep(delay);
        let body = match request.path() {
            path if path.contains("leader") => format!(r#""{ip}:4647""#),
            path if path.contains("regions") => r#"["global"]"#.to_owned(),
            _ => r#"{"keys": [{}]}"#.to_owned(),
        };
        reply(stream, 200, "", body);
    });
    [Fake::start(&format!("{ip}:4647"), |_, _| {}), http]
}

#[test]
fn a_passing_server_is_pushed_though_a_failing_one_answers_sooner() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        consul.list_server(B, "critical");
        let _servers = [fake_server(A, Duration::from_millis(20)), fake_server(B, Duration::ZERO)];
        let client = fake_client(Client::Stranded);
        let _rejoin = Rejoin::nomad(lab, "");
        let push = until_some("a push", || {
            client.requests().into_iter().find(|request| request.head.starts_with("PUT"))
        });
        assert_eq!(push.path().replace("%3A", ":"), format!("/v1/agent/servers?address={A}:4647"));
    });
}
