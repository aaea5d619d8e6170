//! The requests that one host's rescue brings the servers.
//!
//! They are sent from here because a real rejoin and client for each would leave the servers no
//! processor time.

use std::io::{self, BufRead, Read, Write};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::dialer::{Connection, Dialer};
use super::rpc::Session;

/// As in `src/agents/nomad/io/probe.rs`.
const PROBE_PATHS: [&str; 4] = [LEADER, KEYS, "/v1/status/peers?stale", "/v1/regions"];
const LEADER: &str = "/v1/status/leader?stale";
const KEYS: &str = "/.well-known/jwks.json?stale";

pub struct Node {
    id: String,
    /// Its identity, or its secret where Nomad is too old to issue one.
    token: String,
}

impl Node {
    pub fn register(session: &mut Session, number: usize) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "SignedIdentity")]
            identity: Option<String>,
        }
        let [id, secret] = [1, 2].map(|kind| format!("{number:08}-0000-0000-0000-{kind:012}"));
        let node = json!({
            "ID": id, "SecretID": secret, "Name": format!("node-{number}"), "Status": "ready",
            "Datacenter": "dc1", "NodePool": "default", "Attributes": {"nomad.version": "1.11.3"},
        });
        let reply: Reply =
            session.call("Node.Register", &json!({"Region": "global", "Node": node}))?;
        Ok(Self { id, token: reply.identity.unwrap_or(secret) })
    }

    /// The client pings the pushed server, forwards the waking call to it, and heartbeats there.
    pub fn push_and_wake(&self, dialer: &Dialer, ip: &str) -> io::Result<()> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "HeartbeatTTL")]
            ttl: u64,
        }
        let query = json!({"Region": "global"});
        let mut session = Session::open(dialer.rpc(ip)?)?;
        session.call::<IgnoredAny>("Status.Ping", &query)?;
        session.call::<IgnoredAny>("Status.Leader", &query)?;
        let heartbeat = json!({
            "Region": "global", "NodeID": self.id, "Status": "ready", "AuthToken": self.token,
        });
        let reply: Reply = session.call("Node.UpdateStatus", &heartbeat)?;
        assert!(reply.ttl > 0, "the leader did not take it as a heartbeat");
        Ok(())
    }
}

pub fn probe(dialer: &Dialer, ip: &str) -> io::Result<()> {
    drop(dialer.rpc(ip)?);
    let mut connection = dialer.http(ip)?;
    PROBE_PATHS.iter().try_for_each(|path| get(&mut connection, path).map(drop))
}

/// A restarted server knows the leader first. It then lists no keys, and then fails to list them,
/// until it has loaded them.
pub fn is_ready(dialer: &Dialer, ip: &str) -> io::Result<bool> {
    let mut connection = dialer.http(ip)?;
    Ok(get(&mut connection, LEADER)?.contains(":4647")
        && get(&mut connection, KEYS)?.contains("\"kid\""))
}

fn get(connection: &mut Connection, path: &str) -> io::Result<String> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: nomad\r\n\r\n");
    connection.get_mut().write_all(request.as_bytes())?;
    let mut head = String::new();
    while connection.read_line(&mut head)? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    match length.filter(|_| head.starts_with("HTTP/1.1 200")) {
        Some(length) => io::read_to_string(connection.take(length)),
        None => Err(io::Error::other(format!("{path}: {head}"))),
    }
}
