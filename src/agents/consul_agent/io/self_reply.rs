//! Parses `/v1/agent/self`.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::agents::consul_agent::logic::{AgentInfo, JoinAddress};
use crate::model::Endpoint;
use crate::model::text::one_line;
use crate::system::http::Location;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AgentSelf {
    config: Config,
    member: Member,
    /// Consul does not promise to keep these settings, and has moved several.
    #[serde(default)]
    debug_config: Value,
    #[serde(default)]
    stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    datacenter: String,
    #[serde(default, rename = "NodeID")]
    node_id: String,
    server: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    name: String,
    addr: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stats {
    serf_lan: HashMap<String, String>,
}

impl AgentSelf {
    /// The setting at the first of these paths that has one.
    fn text(&self, paths: &[&str]) -> Option<&str> {
        let mut found = paths.iter().filter_map(|path| self.debug_config.pointer(path)?.as_str());
        found.find(|text| !text.is_empty())
    }

    pub fn info(&self) -> AgentInfo {
        let Self { config, member, debug_config: debug, stats } = self;
        let port = |key: &str| NonZeroU16::new(debug[key].as_u64()?.try_into().ok()?);
        let retry_join =
            debug["RetryJoinLAN"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let entries = retry_join.clone().filter_map(|entry| entry.parse::<JoinAddress>().ok());
        let count = |key: &str| stats.serf_lan.get(key)?.parse().ok();
        AgentInfo {
            node_id: Some(one_line(&config.node_id, 64)).filter(|id| !id.is_empty()),
            node_name: member.name.clone(),
            address: one_line(&member.addr, 64),
            datacenter: one_line(&config.datacenter, 200),
            is_server: config.server,
            members: count("members").unwrap_or(1),
            failed: count("failed").unwrap_or(0),
            left: count("left").unwrap_or(0),
            retry_join: retry_join.collect(),
            gossip_port: port("SerfPortLAN"),
            servers_gossip_port: entries.rev().find_map(|entry| entry.port),
            rpc_port: port("ServerPort"),
            has_retry_max: debug["RetryJoinMaxAttemptsLAN"].as_i64() > Some(0),
            has_acls: debug["ACLsEnabled"] == true,
            uses_auto_encrypt: debug["AutoEncryptTLS"] == true,
            needs_recovery_token: false,
            certificate: None,
        }
    }

    /// The certificate that it shows to the servers.
    pub fn certificate_file(&self) -> Option<PathBuf> {
        let file = self.text(&["/TLS/InternalRPC/CertFile", "/CertFile"]);
        file.map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Where it serves that same certificate, if anywhere.
    pub fn https_address(&self) -> Option<Endpoint> {
        let is_same =
            self.text(&["/TLS/HTTPS/CertFile"]) == self.text(&["/TLS/InternalRPC/CertFile"]);
        let address = self.text(&["/HTTPSAddrs/0"])?.strip_prefix("tcp://").filter(|_| is_same)?;
        Location::parse(address, 0, true).ok()?.endpoint().cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn agent(debug: Value) -> AgentSelf {
        let config = json!({"Datacenter": "dc1", "Server": false});
        let member = json!({"Name": "n", "Addr": "10.0.0.9"});
        serde_json::from_value(json!({"Config": config, "Member": member, "DebugConfig": debug}))
            .unwrap()
    }

    #[test]
    fn the_settings_are_found_where_a_current_consul_has_them() {
        let tls =
            |https| json!({"InternalRPC": {"CertFile": "/rpc.pem"}, "HTTPS": {"CertFile": https}});
        let debug = |https| json!({"TLS": tls(https), "HTTPSAddrs": ["tcp://0.0.0.0:8501"]});
        let current = agent(debug("/rpc.pem"));
        assert_eq!(current.certificate_file(), Some("/rpc.pem".into()));
        assert_eq!(current.https_address(), "127.0.0.1:8501".parse().ok());
        assert_eq!(agent(debug("/web.pem")).https_address(), None);
    }

    #[test]
    fn the_servers_port_is_the_last_that_retry_join_names() {
        let info =
            agent(json!({"SerfPortLAN": 9301, "RetryJoinLAN": ["a:7301", "b:8301", "c"]})).info();
        assert_eq!(
            (info.own_port().get(), info.servers_gossip_port),
            (9301, NonZeroU16::new(8301))
        );
    }
}
