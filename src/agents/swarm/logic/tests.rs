//! What a publisher writes, and the stored formats.

use super::records::KvSnapshot;
use super::{JoinToken, ListedNode, NodeHistory, Swarm, records};
use crate::consul::{KvEntry, KvWrite};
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
fn a_publisher_writes_only_what_differs() {
    let entry =
        |id: &str, value| KvEntry { key: records::node_key("s", id), value, flags: 1, index: 7 };
    let entries = [
        entry("same", record("c", "ready")),
        entry("fell", record("c", "ready")),
        entry("unheard", record("c", "ready")),
        entry("gone", record("c", "down")),
        entry("earlier", record("b", "ready")),
        entry("earlierGone", record("b", "removed")),
    ];
    let listed =
        |(id, is_ready): (&str, _)| ListedNode { id: id.into(), is_ready, manager_address: None };
    let nodes =
        [("same", Some(true)), ("fell", Some(false)), ("unheard", None), ("new", Some(true))]
            .map(listed);
    let swarm = Swarm { id: "c".into(), worker_token: token('c', 'w') };
    let set = |key: &str, value, index| KvWrite::Set {
        key: key.into(),
        value,
        flags: 1,
        unless_changed_since: index,
    };
    assert_eq!(
        KvSnapshot::new("s", &entries).unwrap().changes("t", &swarm, &nodes),
        [
            set("rejoin/s/cluster", Secret::new(r#"{"version":1,"id":"c","managers":[]}"#), 0),
            set("t", swarm.worker_token.secret.clone(), 0),
            set("rejoin/s/nodes/fell", record("c", "down"), 7),
            set("rejoin/s/nodes/new", record("c", "ready"), 0),
            KvWrite::Delete { key: "rejoin/s/nodes/earlier".into() },
            set("rejoin/s/nodes/gone", record("c", "removed"), 7),
        ]
    );
    assert!(KvSnapshot::new("s", &[KvEntry { flags: 2, ..entries[0].clone() }]).is_err());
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
    };
    assert_eq!(StateFile::new(&folder, "swarm").load(), Some(history));
}
