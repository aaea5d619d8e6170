//! The stored formats.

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

#[test]
fn keys_and_history_in_format_1_open_whole() {
    let fixture = |name| {
        std::fs::read_to_string(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let cluster: records::Cluster =
        records::decode(&Secret::new(fixture("kv-v1/cluster"))).unwrap();
    assert_eq!((cluster.id.as_str(), cluster.managers.len()), ("c1", 2));
    let record: records::NodeRecord = records::decode(&Secret::new(fixture("kv-v1/node"))).unwrap();
    assert_eq!((record.cluster.as_str(), record.state), ("c1", records::NodeState::Removed));
    assert_eq!(JoinToken::parse(&fixture("kv-v1/worker-token"), "it").unwrap(), token('0', '0'));
    let folder =
        StateDir::new(format!("{}/tests/fixtures/state-v1", env!("CARGO_MANIFEST_DIR")).into());
    let history = NodeHistory {
        started_join: true,
        was_manager: true,
        removed_as: Some("n1".into()),
        made_manager_as: Some("n2".into()),
        ..NodeHistory::default()
    };
    assert_eq!(StateFile::new(&folder, "swarm").load(), Some(history));
}
