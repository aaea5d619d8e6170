use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::thread;

use serde_json::json;

use super::*;
use crate::consul::ConsulSettings;
use crate::system::http::Location;

#[derive(Clone, Copy, PartialEq)]
enum Agent {
    Stays,
    /// Its connection ends after the first reply, and another process takes the next one.
    Restarts,
    IsBehindAProxyThatCloses,
}

/// Whether the join reached an agent whose `retry_join` is `a.example`.
async fn gets_the_join(agent: Agent, expected: &str) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let (listener, (requests, received)) = (UnixListener::bind(&path).unwrap(), mpsc::channel());
    thread::spawn(move || {
        let body = json!({"Config": {"Datacenter": "", "Server": false},
            "Member": {"Name": "", "Addr": ""}, "DebugConfig": {"RetryJoinLAN": ["a.example"]}});
        let (body, closes) = (body.to_string(), agent == Agent::IsBehindAProxyThatCloses);
        let header = if closes { "Connection: close\r\n" } else { "" };
        let reply =
            format!("HTTP/1.1 200 OK\r\n{header}Content-Length: {}\r\n\r\n{body}", body.len());
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let most = if agent == Agent::Stays { usize::MAX } else { 1 };
            for request in lines.filter(|line| line.ends_with("HTTP/1.1")).take(most) {
                requests.send(request).unwrap();
                (&stream).write_all(reply.as_bytes()).unwrap();
            }
        }
    });
    let http = ClientSettings::from(Location::Unix(path));
    let consul = Consul::new(ConsulSettings {
        http: http.clone(),
        namespace: None,
        partition: None,
        wait: secs(1),
        max_stale: secs(1),
    });
    let (server, loaded) = ("10.0.0.1:8301".parse().unwrap(), RetryJoin::from_iter([expected]));
    let outcome = Api::new(consul.into(), http).join_unless_moved(&server, Some(loaded)).await;
    let has_arrived = received.try_iter().any(|it| it.starts_with("PUT /v1/agent/join/"));
    assert_eq!(outcome.is_ok(), has_arrived);
    has_arrived
}

#[tokio::test]
async fn only_the_process_that_shows_the_expected_retry_join_gets_a_join() {
    assert!(gets_the_join(Agent::Stays, "a.example").await);
    assert!(gets_the_join(Agent::IsBehindAProxyThatCloses, "a.example").await);
    assert!(!gets_the_join(Agent::Stays, "b.example").await);
    assert!(!gets_the_join(Agent::Restarts, "a.example").await);
}
