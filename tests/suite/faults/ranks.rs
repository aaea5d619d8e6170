//! Which servers a stranded Nomad client is given, when some are slow to answer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use super::rig::{A, B, Client, fake_client, listing};
use crate::lab::fake::{Fake, Request, reply};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, lab, until_some};

fn asks_for_keys(request: &Request) -> bool {
    request.path().contains("jwks")
}

/// What a Nomad server with a leader replies.
fn answer(ip: &str, request: &Request) -> String {
    match request.path() {
        path if path.contains("leader") => format!(r#""{ip}:4647""#),
        path if path.contains("regions") => r#"["global"]"#.to_owned(),
        _ => r#"{"keys": [{"kid": "k"}]}"#.to_owned(),
    }
}

/// The RPC and HTTP ports of a Nomad server that takes `delay` over each call.
fn fake_server(ip: &'static str, delay: Duration) -> [Fake; 2] {
    let http = Fake::start(&format!("{ip}:4646"), move |request, stream| {
        sleep(delay);
        reply(stream, 200, "", answer(ip, request));
    });
    [Fake::start(&format!("{ip}:4647"), |_, _| {}), http]
}

fn first_push(client: &Fake) -> Request {
    until_some("a push", || {
        client.requests().into_iter().find(|request| request.head.starts_with("PUT"))
    })
}

/// How often rejoin asks for the keys before it pushes, when the first calls fail with HTTP 500.
/// A real server fails so for a moment after a restart, which is too short for a test to hit.
fn key_calls_before_the_push(lab: &Lab, failures: usize) -> usize {
    let _consul = listing(lab);
    let ([_rpc, http], calls) = (fake_server(A, Duration::ZERO), AtomicUsize::new(0));
    http.play(move |request, stream| {
        if asks_for_keys(request) && calls.fetch_add(1, Ordering::Relaxed) < failures {
            reply(stream, 500, "", r#"no such key "k" in keyring"#);
        } else {
            reply(stream, 200, "", answer(A, request));
        }
    });
    let client = fake_client(Client::Stranded);
    let _rejoin = Rejoin::nomad(lab, "");
    let push = first_push(&client);
    http.requests().iter().filter(|it| asks_for_keys(it) && it.at < push.at).count()
}

#[test]
fn a_server_that_is_loading_its_keys_is_pushed_once_it_has_them() {
    lab(&["consul"], |lab| {
        let calls = key_calls_before_the_push(lab, 5);
        assert!(calls > 5, "pushed after {calls} calls");
    });
}

#[test]
fn a_server_that_never_loads_its_keys_is_pushed_in_the_end() {
    lab(&["consul"], |lab| {
        let calls = key_calls_before_the_push(lab, usize::MAX);
        assert!(calls > 5, "pushed after {calls} calls");
    });
}

#[test]
fn a_passing_server_is_pushed_though_a_failing_one_answers_sooner() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        consul.list_server(B, "critical");
        let _servers = [fake_server(A, Duration::from_millis(20)), fake_server(B, Duration::ZERO)];
        let client = fake_client(Client::Stranded);
        let _rejoin = Rejoin::nomad(lab, "");
        let push = first_push(&client);
        assert_eq!(push.path().replace("%3A", ":"), format!("/v1/agent/servers?address={A}:4647"));
    });
}
