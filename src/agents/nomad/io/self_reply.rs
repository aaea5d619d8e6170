//! Parses `/v1/agent/self`.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::agents::nomad::logic::{ClientInfo, JoinConfig, NodeFacts};
use crate::model::{Endpoint, Secret};
use crate::system::http::json::{self, or_default};

#[derive(Deserialize)]
struct SelfReply {
    config: AgentConfig,
    stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AgentConfig {
    region: String,
    #[serde(default, deserialize_with = "or_default")]
    files: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    client: ClientConfig,
    #[serde(default)]
    data_dir: PathBuf,
    #[serde(default)]
    node_name: String,
    #[serde(default, deserialize_with = "or_default")]
    advertise_addrs: Advertised,
    #[serde(default, rename = "ACL", deserialize_with = "or_default")]
    acl: Acl,
    #[serde(default, rename = "TLSConfig")]
    tls: Option<Tls>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Advertised {
    #[serde(rename = "HTTP")]
    http: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Acl {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tls {
    #[serde(rename = "EnableRPC")]
    enable_rpc: bool,
    verify_server_hostname: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ClientConfig {
    #[serde(deserialize_with = "or_default")]
    servers: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    server_join: ServerJoin,
    state_dir: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ServerJoin {
    #[serde(deserialize_with = "or_default")]
    retry_join: Vec<String>,
    retry_max_attempts: u64,
}

#[derive(Deserialize)]
struct Stats {
    client: ClientStats,
    /// Present if the agent is a server too.
    raft: Option<RaftStats>,
}

#[derive(Deserialize)]
struct RaftStats {
    #[serde(default)]
    num_peers: String,
}

#[derive(Deserialize)]
struct ClientStats {
    heartbeat_ttl: String,
    last_heartbeat: String,
    known_servers: String,
    #[serde(default)]
    node_id: String,
    #[serde(default)]
    num_allocations: String,
}

pub fn client_info(body: &[u8]) -> Result<ClientInfo, &'static str> {
    let SelfReply { config, stats: Stats { client, raft } } = json::parse(body)?;
    let duration = |text| go_duration(text).ok_or("its heartbeat times are unreadable");
    let known = client.known_servers.split(',').filter_map(|address| address.parse().ok());
    let mut known_servers: Vec<Endpoint> = known.collect();
    known_servers.sort();
    let state_dir = match config.client.state_dir {
        unset if unset.as_os_str().is_empty() => config.data_dir.join("client"),
        set => set,
    };
    Ok(ClientInfo {
        heartbeat_age: duration(&client.last_heartbeat)?,
        heartbeat_ttl: duration(&client.heartbeat_ttl)?,
        known_servers,
        region: config.region,
        uses_rpc_tls: config.tls.as_ref().map(|tls| tls.enable_rpc),
        allocations: client.num_allocations.parse().unwrap_or(0),
        process: None,
        verifies_server_name: config.tls.is_some_and(|tls| tls.verify_server_hostname),
        has_acls: config.acl.enabled,
        is_server: raft.is_some(),
        is_own_only_server: raft.is_some_and(|raft| raft.num_peers == "0"),
        state_dir: Some(state_dir).filter(|path| path.is_absolute()),
        node: NodeFacts {
            id: client.node_id,
            name: config.node_name,
            http_address: config.advertise_addrs.http,
        },
        join: JoinConfig {
            files: config.files,
            config_paths: Vec::new(),
            has_exec_entry: config
                .client
                .server_join
                .retry_join
                .iter()
                .any(|entry| entry.ends_with("/nomad.ips")),
            retry_max: config.client.server_join.retry_max_attempts,
            retry_join: config.client.server_join.retry_join.into_iter().map(Secret::new).collect(),
            servers: config.client.servers,
        },
    })
}

/// Reads a duration as Go prints it, such as `1m30.1s` or `412µs`. A negative one is zero.
fn go_duration(text: &str) -> Option<Duration> {
    let (is_negative, mut rest) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "µs" | "us" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * scale;
        rest = tail;
        if rest.is_empty() {
            // The cast saturates, at a span that a clock can still add.
            return Some(Duration::from_nanos(if is_negative {
                0
            } else {
                nanoseconds.round() as u64
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn go_durations_are_read() {
        let nanoseconds = |text| go_duration(text).map(|span| span.as_nanos());
        assert_eq!(nanoseconds("0s"), Some(0));
        assert_eq!(nanoseconds("412µs"), Some(412_000));
        assert_eq!(nanoseconds("58.2ms"), Some(58_200_000));
        assert_eq!(nanoseconds("-3s"), Some(0));
        assert!(nanoseconds("2562047h47m16.854775807s").is_some());
        for text in ["", "5", "s", "1.2.3s", "1d", "1s2", "NaNs"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_go_duration_parses_back(hours in 0..99_u64, minutes in 0..60_u64, nanos in 0..60_000_000_000_u64) {
            let text = format!("{hours}h{minutes}m{}.{:09}s", nanos / 1_000_000_000, nanos % 1_000_000_000);
            let span = Duration::from_secs(hours * 3600 + minutes * 60) + Duration::from_nanos(nanos);
            prop_assert_eq!(go_duration(&text), Some(span));
        }
    }
}
