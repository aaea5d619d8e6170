//! The rules that guard a leave, and what a publisher writes, on simulated time.

use std::sync::Arc;
use std::time::Instant;

use super::action::{Action, Errand, Event};
use super::contact::Contact;
use super::leave::Leave;
use super::memory::Memory;
use super::node::{Listed, LocalState, Look, ManagerData, Node, Swarm};
use super::reconciler::SwarmReconciler;
use super::records::{self, Ledger};
use super::token::JoinToken;
use crate::consul::{KvEntry, KvWrite, Observation, kv};
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, millis, secs};
use crate::servers::{Endpoint, Policy, Selection, Selector, Server, ServerSet, View};
use crate::target::{Ration, Reconciler, Scene};
use crate::transport::Secret;

fn token(ca: char, secret: char) -> JoinToken {
    let text = format!("SWMTKN-1-{}-{}", ca.to_string().repeat(50), secret.to_string().repeat(25));
    JoinToken::parse(&format!(" {text}\r\n"), "it").unwrap()
}

fn word(cluster: &str, state: &str) -> Secret {
    Secret::new(format!(r#"{{"version":1,"cluster":"{cluster}","state":"{state}"}}"#))
}

/// A worker of the dead swarm "old", which may leave for the live swarm "new".
struct Case {
    node: Node,
    memory: Memory,
    view: View,
    token: JoinToken,
    word: Observation<kv::Value>,
    allow_leave: bool,
    may_act: bool,
    old_managers_answer: bool,
    new_managers_answer: bool,
}

impl Case {
    fn new() -> Self {
        let meta = records::meta("new", true, Some(&token('n', 'w')));
        let manager = Server { meta, .."10.0.0.2:2377".parse::<Endpoint>().unwrap().into() };
        let servers = ServerSet::from(vec![Arc::new(manager)]);
        let current = Some(Selection { healthy: servers.clone(), ..Selection::default() });
        Self {
            node: Node {
                state: LocalState::Active,
                id: Some("me".into()),
                cluster: Some("old".into()),
                known_managers: vec!["10.0.0.1:2377".parse().unwrap()],
                manager_data: ManagerData::None,
                ..Node::default()
            },
            memory: Memory::default(),
            view: View { servers, current, ..View::default() },
            token: token('n', 'w'),
            word: Observation::Fresh(None),
            allow_leave: true,
            may_act: true,
            old_managers_answer: false,
            new_managers_answer: true,
        }
    }

    /// The seconds at which it asks Docker to leave in the first hour. Docker never does.
    fn leaves(self) -> Vec<u64> {
        let config = crate::config::Config::parse(
            "[swarm]",
            &crate::config::Origin::Defaults,
            &Default::default(),
            &Default::default(),
        );
        let crate::target::Kind::Swarm(settings) = &config.unwrap().targets[0].kind else {
            unreachable!()
        };
        let policy = Policy {
            selector: Selector::new("s"),
            datacenters: Vec::new(),
            remove_after: secs(30),
        };
        let interval = self.allow_leave.then_some(settings.leave_min_interval);
        let leave = Leave::new(Ration::new(interval, None));
        let mut reconciler =
            SwarmReconciler::new(settings, &policy, secs(0), self.memory.clone(), leave);
        let (start, mut rng, mut leaves) =
            (Instant::now(), fastrand::Rng::with_seed(1), Vec::new());
        for tick in 0..3600 * 4 {
            let clock = &mut Clock::new(start + millis(250 * tick), &mut rng);
            for key in reconciler.keys(&self.view) {
                let token = Observation::Fresh(Some(self.token.secret.clone()));
                reconciler.hear(
                    &key.name,
                    if key.name == settings.token_key { &token } else { &self.word },
                );
            }
            for action in reconciler.plan(Scene { view: &self.view, may_act: self.may_act }, clock)
            {
                leaves.extend(matches!(action, Action::Leave { .. }).then_some(tick / 4));
                reconciler.observe(self.outcome(action), clock);
            }
        }
        leaves
    }

    fn outcome(&self, action: Action) -> Event {
        let refused = Err(Problem::new(Reason::ReloadFailed, "no"));
        match action {
            Action::Look => Event::Looked(Look::Seen(Box::new(self.node.clone()))),
            Action::Save(memory) => Event::Saved(Ok(memory)),
            Action::Leave { node_id: None } => Event::Cleared(refused),
            Action::Leave { .. } => Event::Left(refused),
            Action::Reach { errand, managers, .. } => {
                let answers = if errand == Errand::Known {
                    self.old_managers_answer
                } else {
                    self.new_managers_answer
                };
                let reached =
                    |one: &Endpoint| Contact::Reached { listed: one.clone(), by_ip: one.clone() };
                Event::Reached(
                    errand,
                    managers
                        .first()
                        .filter(|_| answers)
                        .map_or(Contact::Silent(String::new()), reached),
                )
            }
            other => panic!("unexpected {other:?}"),
        }
    }

    fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut case = Self::new();
        change(&mut case);
        case
    }
}

#[test]
fn a_leave_waits_for_remove_after_and_is_rate_limited() {
    assert_eq!(Case::new().leaves(), [30, 1831]);
    let all_managers_replaced = Case::with(|case| {
        case.node.cluster = Some("new".into());
        case.word = Observation::Fresh(Some(word("new", "down")));
    });
    assert_eq!(all_managers_replaced.leaves().len(), 2);
}

#[test]
fn each_guard_alone_prevents_a_leave() {
    let down = || Problem::new(Reason::ConsulUnreachable, "down");
    let guarded = [
        ("not allowed", Case::with(|case| case.allow_leave = false)),
        ("paused", Case::with(|case| case.may_act = false)),
        ("has manager data", Case::with(|case| case.node.manager_data = ManagerData::Present)),
        ("may be a manager", Case::with(|case| case.node.manager_data = ManagerData::Unknown)),
        ("was a manager", Case::with(|case| case.memory.was_manager = true)),
        ("was removed", Case::with(|case| case.memory.removed_as = Some("me".into()))),
        (
            "hears of a removal",
            Case::with(|case| case.word = Observation::Fresh(Some(word("old", "removed")))),
        ),
        ("cannot hear", Case::with(|case| case.word = Observation::Failed(down()))),
        (
            "Consul is down",
            Case::with(|case| (case.view.current, case.view.problem) = (None, Some(down()))),
        ),
        ("its own swarm lives", Case::with(|case| case.old_managers_answer = true)),
        ("no live manager", Case::with(|case| case.new_managers_answer = false)),
        ("a rotated token", Case::with(|case| case.token = token('n', 'x'))),
        ("the old swarm's token", Case::with(|case| case.token = token('o', 'w'))),
        (
            "Docker lists no managers",
            Case::with(|case| {
                (case.node.cluster, case.node.known_managers) = (Some("new".into()), Vec::new());
                case.word = Observation::Fresh(Some(word("new", "down")));
            }),
        ),
        (
            "inactive on a manager's data",
            Case::with(|case| {
                (case.node.state, case.node.manager_data) =
                    (LocalState::Inactive, ManagerData::Present)
            }),
        ),
        ("locked", Case::with(|case| case.node.state = LocalState::Locked)),
    ];
    for (guard, case) in guarded {
        assert!(case.leaves().is_empty(), "{guard}");
    }
}

#[test]
fn only_our_own_unfinished_join_is_cleared() {
    let is_cleared = |started_join, id: Option<&str>, manager_data| {
        let case = Case::with(|case| {
            case.node = Node {
                state: LocalState::Pending,
                id: id.map(Into::into),
                manager_data,
                ..case.node.clone()
            };
            (case.memory.started_join, case.allow_leave) = (started_join, false);
        });
        !case.leaves().is_empty()
    };
    assert!(is_cleared(true, None, ManagerData::None));
    assert!(!is_cleared(false, None, ManagerData::None));
    assert!(!is_cleared(true, Some("me"), ManagerData::None));
    assert!(!is_cleared(true, None, ManagerData::Present));
}

#[test]
fn a_publisher_writes_only_what_differs() {
    let entry =
        |id: &str, value| KvEntry { key: records::node_key("s", id), value, flags: 1, index: 7 };
    let entries = [
        entry("same", word("c", "ready")),
        entry("fell", word("c", "ready")),
        entry("unheard", word("c", "ready")),
        entry("gone", word("c", "down")),
        entry("earlier", word("b", "ready")),
        entry("earlierGone", word("b", "removed")),
    ];
    let listed =
        |(id, is_ready): (&str, _)| Listed { id: id.into(), is_ready, manager_address: None };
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
        Ledger::new("s", &entries).unwrap().changes("t", &swarm, &nodes),
        [
            set("rejoin/s/cluster", Secret::new(r#"{"version":1,"id":"c","managers":[]}"#), 0),
            set("t", swarm.worker_token.secret.clone(), 0),
            set("rejoin/s/nodes/fell", word("c", "down"), 7),
            set("rejoin/s/nodes/new", word("c", "ready"), 0),
            KvWrite::Delete { key: "rejoin/s/nodes/earlier".into() },
            set("rejoin/s/nodes/gone", word("c", "removed"), 7),
        ]
    );
    assert!(Ledger::new("s", &[KvEntry { flags: 2, ..entries[0].clone() }]).is_err());
}

#[test]
fn keys_and_memory_in_format_1_open_whole() {
    let fixture = |name| {
        std::fs::read_to_string(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    let cluster: records::Cluster =
        records::decode(&Secret::new(fixture("kv-v1/cluster"))).unwrap();
    assert_eq!((cluster.id.as_str(), cluster.managers.len()), ("c1", 2));
    let word: records::Word = records::decode(&Secret::new(fixture("kv-v1/node"))).unwrap();
    assert_eq!((word.cluster.as_str(), word.state), ("c1", records::NodeState::Removed));
    assert_eq!(JoinToken::parse(&fixture("kv-v1/worker-token"), "it").unwrap(), token('0', '0'));
    let folder = crate::disk::StateDir::new(
        format!("{}/tests/fixtures/state-v1", env!("CARGO_MANIFEST_DIR")).into(),
    );
    let memory = Memory {
        started_join: true,
        was_manager: true,
        removed_as: Some("n1".into()),
        made_manager_as: Some("n2".into()),
    };
    assert_eq!(crate::disk::Store::new(&folder, "swarm").load(), Some(memory));
}
