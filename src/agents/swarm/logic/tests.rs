//! The stored formats.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{JoinToken, NodeHistory, records};
use crate::model::Secret;
use crate::system::files::{StateDir, StateFile};

pub fn token(ca: char, secret: char) -> JoinToken {
    let text = format!("SWMTKN-1-{}-{}", ca.to_string().repeat(50), secret.to_string().repeat(25));
    JoinToken::parse(&format!(" {text}\r\n"), "it").unwrap()
}

pub fn record(cluster: &str, state: &str) -> Secret {
    Secret::new(format!(r#"{{"version":1,"cluster":"{cluster}","state":"{state}"}}"#))
}

fn fixtures(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(fixtures(name)).unwrap()
}

/// Nothing is lost if it is written again as it was read.
fn assert_whole<T: Serialize + DeserializeOwned>(name: &str) {
    let value = Secret::new(fixture(&format!("kv-v1/{name}")));
    assert_eq!(records::encode(&records::decode::<T>(&value).unwrap()).expose(), value.expose());
}

#[test]
fn the_keys_and_the_history_of_a_manager_open_whole() {
    assert_whole::<records::RosterEntry>("lock");
    assert_whole::<records::RosterEntry>("roster-entry");
    assert_whole::<records::NodeRecord>("node-pruned");
    assert_whole::<records::NodeRecord>("node-cloned");
    let folder = StateDir::new(fixtures("state-v1-manager").into());
    let history: NodeHistory = StateFile::new(&folder, "swarm").load().unwrap();
    assert_eq!(history.manager.as_ref().unwrap().cluster, "c2");
    assert_eq!(history.name_of("s").unwrap().owner.id, "c1");
    let folder = StateDir::new(fixtures("state-v1-manager-address").into());
    let history: NodeHistory = StateFile::new(&folder, "swarm").load().unwrap();
    assert_eq!(history.restarted_with, Some(7));
    assert_eq!(history.manager.unwrap().address, "10.0.0.2:2377".parse().ok());
}

#[test]
fn keys_and_history_in_format_1_open_whole() {
    let cluster: records::Cluster =
        records::decode(&Secret::new(fixture("kv-v1/cluster"))).unwrap();
    assert_eq!((cluster.id.as_str(), cluster.managers.len()), ("c1", 2));
    let record: records::NodeRecord = records::decode(&Secret::new(fixture("kv-v1/node"))).unwrap();
    assert_eq!((record.cluster.as_str(), record.state), ("c1", records::NodeState::Removed));
    assert_eq!(JoinToken::parse(&fixture("kv-v1/worker-token"), "it").unwrap(), token('0', '0'));
    let folder = StateDir::new(fixtures("state-v1").into());
    let history = NodeHistory {
        started_join: true,
        was_manager: true,
        removed_as: Some("n1".into()),
        made_manager_as: Some("n2".into()),
        ..NodeHistory::default()
    };
    assert_eq!(StateFile::new(&folder, "swarm").load(), Some(history));
}
