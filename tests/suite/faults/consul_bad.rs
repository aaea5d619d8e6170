//! A Consul, or a proxy before it, that misbehaves in ways that only a fake can.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::Duration;

use crate::lab::fake::{Fake, Request, catalog, reply, steady};
use crate::lab::rejoin::{IP_FILE, Rejoin, reasons};
use crate::lab::{Lab, holds_for, lab, until};

fn watching(lab: &Lab) -> (Fake, Rejoin) {
    let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
    let rejoin = Rejoin::nomad(lab, "remove_after = 0");
    lab.await_drop_in(&["127.0.0.2"]);
    (consul, rejoin)
}

fn assert_at_most_40_requests_in_any_10_s(consul: &Fake) {
    let requests = consul.requests();
    assert!(requests.windows(41).all(|run| run[40].at - run[0].at > Duration::from_secs(10)));
}

/// Sends a gigabyte, or as much as the peer will take.
fn endless(stream: &mut TcpStream) {
    let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n[");
    let _ = (0..1024).try_for_each(|_| stream.write_all(&vec![b' '; 1 << 20]));
}

#[test]
fn each_bad_reply_has_its_reason_and_the_list_is_held() {
    lab(&[], |lab| {
        let (consul, rejoin) = watching(lab);
        let endure = |reason, words, script: Box<dyn Fn(&mut TcpStream) + Send + Sync>| {
            consul.play(move |_, stream| script(stream));
            rejoin.await_problem(reason, words);
            assert_eq!(lab.drop_in_servers(), ["127.0.0.2:4647"], "{words}");
            consul.play(steady(catalog(["127.0.0.2"])));
            rejoin.await_end_of(reason);
        };
        let other = catalog(["127.0.0.66"]);
        let too_many = format!("[{}]", vec![r#"{"Node":{},"Service":{}}"#; 50_001].join(","));
        let too_deep = format!(r#"[{{"Node":{{}},"Service":{{}},"X":{}"#, "[".repeat(1 << 20));
        let canned = [
            ("consul_denied", "HTTP 403", 403, "", "ACL not found"),
            ("consul_unreachable", "limiting requests", 429, "", "rate limit exceeded"),
            ("consul_unreachable", "HTTP 500", 500, "", "rpc error"),
            ("consul_bad_reply", "HTML page", 502, "", "<html>Bad Gateway</html>"),
            ("consul_bad_reply", "HTML, not JSON", 200, "", "\n<!DOCTYPE html>"),
            ("consul_bad_reply", "HTTP 302", 302, "Location: /\r\n", ""),
            ("consul_bad_reply", "not JSON", 200, "", &other[..40]),
            ("consul_bad_reply", "unexpected shape", 200, "", "{}"),
            ("consul_bad_reply", "more than 50000 instances", 200, "", &too_many),
            ("consul_bad_reply", "64 levels", 200, "", &too_deep),
            ("consul_stale", "no leader", 200, "X-Consul-KnownLeader: false\r\n", &other),
            ("consul_stale", "max_stale", 200, "X-Consul-LastContact: 11000\r\n", &other),
        ];
        for (reason, words, code, headers, body) in canned {
            let body = body.to_owned();
            endure(reason, words, Box::new(move |stream| reply(stream, code, headers, &body)));
        }
        endure("consul_bad_reply", "64 MiB", Box::new(endless));
        endure(
            "consul_bad_reply",
            "not HTTP",
            Box::new(|stream| drop(stream.write_all(b"SSH-2.0-x\r\n"))),
        );
        endure("consul_unreachable", "closed", Box::new(|_| {}));
        let stall = |stream: &mut TcpStream| {
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n[");
            sleep(Duration::from_secs(60));
        };
        endure("consul_bad_reply", "stalled", Box::new(stall));
        assert_at_most_40_requests_in_any_10_s(&consul);
    });
}

/// Whatever the index does, changes arrive, no problem is reported, and the rate stays bounded.
fn keeps_up(
    lab: &Lab,
    headers: impl Fn(&Request) -> Option<String> + Clone + Send + Sync + 'static,
) {
    let (consul, rejoin) = watching(lab);
    for server in ["127.0.0.3", "127.0.0.4"] {
        let headers = headers.clone();
        consul.play(move |request, stream| {
            if let Some(headers) = headers(request) {
                reply(stream, 200, &headers, catalog([server]));
            }
        });
        lab.await_drop_in(&[server]);
        holds_for(6, "Consul gets no blame", || reasons(&rejoin.target()) == ["agent_unreachable"]);
    }
    assert_at_most_40_requests_in_any_10_s(&consul);
    assert!(!consul.requests().iter().any(|request| request.path().contains("index=0")));
}

fn index(number: u64) -> Option<String> {
    Some(format!("X-Consul-Index: {number}\r\n"))
}

static COUNTER: AtomicU64 = AtomicU64::new(0);

#[test]
fn the_index_is_missing_or_zero() {
    lab(&[], |lab| {
        let by_turns = ["", "X-Consul-Index: 0\r\n", "X-Consul-Index: soon\r\n"];
        keeps_up(lab, move |_| {
            Some(by_turns[COUNTER.fetch_add(1, Ordering::Relaxed) as usize % 3].into())
        });
    });
}

#[test]
fn the_index_always_falls() {
    lab(&[], |lab| keeps_up(lab, |_| index(u64::MAX - COUNTER.fetch_add(1, Ordering::Relaxed))));
}

#[test]
fn the_index_always_rises() {
    lab(&[], |lab| keeps_up(lab, |_| index(9 + COUNTER.fetch_add(1, Ordering::Relaxed))));
}

#[test]
fn long_polls_are_cut_short() {
    lab(&[], |lab| keeps_up(lab, |request| index(9).filter(|_| !request.blocks())));
}

#[test]
fn a_streaming_backends_leader_headers_are_ignored() {
    let headers =
        "X-Consul-Index: 9\r\nX-Consul-Query-Backend: streaming\r\nX-Consul-KnownLeader: false\r\n";
    lab(&[], |lab| keeps_up(lab, move |_| Some(headers.into())));
}

#[test]
fn a_reply_of_40_mib_with_10_000_instances_is_used() {
    lab(&[], |lab| {
        let servers = catalog((0..10_000).map(|n| format!("127.1.{}.{}", n / 250, n % 250 + 1)));
        let check = format!(r#""Checks":[{{"Status":"passing","Output":"{}"}}]"#, "x".repeat(4200));
        let body = servers.replace(r#""Checks":[]"#, &check);
        assert!(body.len() > 40 << 20);
        let _consul = Fake::start("127.0.0.1:8500", steady(body));
        lab.configure_nomad("");
        lab.rejoin(&["once"]).says("and 9995 more");
        assert_eq!(lab.read(IP_FILE).lines().count(), 10_000);
    });
}

#[test]
fn an_endless_listing_is_dropped_and_only_the_hint_is_lost() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", |request, stream| match request.path() {
            "/v1/catalog/services" => endless(stream),
            _ => steady("[]".into())(request, stream),
        });
        let rejoin = Rejoin::nomad(lab, "");
        rejoin.await_problem("no_such_service", "");
        until("the listing", || {
            consul.requests().iter().any(|request| request.path().contains("catalog"))
        });
        // Not a measure of thrift: the limit is 64 MiB, and the body is 1024.
        assert!(rejoin.process.memory("VmHWM") < 200 << 10);
    });
}
