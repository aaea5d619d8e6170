//! What a publisher writes, and whom it prunes.

use std::time::Instant;

use super::clones::Clones;
use super::keys::KvSnapshot;
use super::pruner::Pruner;
use super::token_guard::TokenGuard;
use super::{Action, TokenKey};
use crate::agents::swarm::logic::tests::{record, token};
use crate::agents::swarm::logic::{ListedManager, ListedNode, Swarm, records};
use crate::consul::{KeyAccess, KvEntry, KvWrite};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason, Secret};

fn entry(key: &str, value: Secret) -> KvEntry {
    KvEntry { key: format!("rejoin/s/{key}"), value, flags: 1, index: 7 }
}

fn set(key: &str, value: Secret, index: i64) -> KvWrite {
    KvWrite::Set { key: format!("rejoin/s/{key}"), value, flags: 1, unless_changed_since: index }
}

fn node(id: &str, is_ready: Option<bool>) -> ListedNode {
    ListedNode {
        id: id.into(),
        is_ready,
        hostname: format!("{id}.example"),
        ..ListedNode::default()
    }
}

fn manager(id: &str, is_reachable: bool) -> ListedNode {
    let manager = Some(ListedManager { address: None, is_reachable, is_leader: false });
    ListedNode { is_promoted: true, manager, ..node(id, Some(is_reachable)) }
}

#[test]
fn a_publisher_writes_only_what_differs_and_in_the_released_bytes() {
    let entries = [
        entry("nodes/same", record("c", "ready")),
        entry("nodes/fell", record("c", "ready")),
        entry("nodes/unheard", record("c", "ready")),
        entry("nodes/gone", record("c", "down")),
        entry("nodes/earlier", record("b", "ready")),
        entry("nodes/earlierGone", record("b", "removed")),
    ];
    let nodes =
        [("same", Some(true)), ("fell", Some(false)), ("unheard", None), ("new", Some(true))];
    let nodes = nodes.map(|(id, is_ready)| node(id, is_ready));
    let swarm = Swarm { id: "c".into(), worker_token: token('c', 'w') };
    let keys = KvSnapshot::new("s", &entries).unwrap();
    let cluster = Secret::new(r#"{"version":1,"id":"c","managers":[]}"#);
    assert_eq!(keys.claim(&swarm, &nodes), Some(set("cluster", cluster, 0)));
    assert_eq!(
        keys.node_changes("c", &nodes, |_| None),
        [
            set("nodes/fell", record("c", "down"), 7),
            set("nodes/new", record("c", "ready"), 0),
            KvWrite::Delete { key: "rejoin/s/nodes/earlier".into() },
            set("nodes/gone", record("c", "removed"), 7),
        ]
    );
    assert!(KvSnapshot::new("s", &[KvEntry { flags: 2, ..entries[0].clone() }]).is_err());
}

#[test]
fn a_prune_is_recorded_even_after_a_released_manager_has_called_it_a_removal() {
    let entries = [entry("nodes/n", record("c", "removed")), entry("pruned/n", Secret::new("{}"))];
    let pruned = Secret::new(r#"{"version":1,"cluster":"c","state":"removed","pruned":true}"#);
    assert_eq!(
        KvSnapshot::new("s", &entries).unwrap().node_changes("c", &[], |_| None),
        [set("nodes/n", pruned, 7), KvWrite::Delete { key: records::pruning_key("s", "n") }]
    );
}

/// The step for the node "x", which is marked already, after Consul has listed `live` for `seconds`.
fn step(nodes: &[ListedNode], live: &[&str], seconds: u64) -> Option<Action> {
    let (mut pruner, start, mut rng) =
        (Pruner::new(Some(secs(60))), Instant::now(), fastrand::Rng::new());
    pruner.learn(nodes);
    for at in [start, start + secs(seconds)] {
        let hosts = live.iter().map(|&name| name.to_owned()).collect();
        pruner.hosts_read(Ok(hosts), &mut Clock::new(at, &mut rng));
    }
    let entries = [entry("pruned/x", Secret::new(r#"{"version":1}"#))];
    pruner.next_step(nodes, &KvSnapshot::new("s", &entries).unwrap(), start + secs(seconds))
}

#[test]
fn only_a_node_that_is_down_and_gone_for_long_enough_is_pruned() {
    let spared = Some(Action::WriteKeys(vec![KvWrite::Delete { key: "rejoin/s/pruned/x".into() }]));
    let down = [node("x", Some(false))];
    assert_eq!(step(&down, &["other"], 60), Some(Action::Remove("x".into())));
    assert_eq!(step(&down, &["other"], 59), spared);
    assert_eq!(step(&down, &["other", "X"], 60), spared);
    assert_eq!(step(&down, &[], 60), spared);
    assert_eq!(step(&[node("x", None)], &["other"], 60), spared);
}

#[test]
fn a_manager_is_demoted_first_and_never_at_the_cost_of_quorum() {
    let (a, b, x) = (manager("a", true), manager("b", true), manager("x", false));
    assert_eq!(step(&[a.clone(), b, x.clone()], &["a", "b"], 60), Some(Action::Demote("x".into())));
    assert_eq!(step(&[a, manager("b", false), x], &["a", "b"], 60), None);
}

#[test]
fn a_rebuilt_hosts_old_node_is_pruned_at_once_and_a_drained_node_never() {
    let spared = Some(Action::WriteKeys(vec![KvWrite::Delete { key: "rejoin/s/pruned/x".into() }]));
    let old =
        ListedNode { is_ready: Some(false), address: "10.0.0.1".into(), ..manager("x", true) };
    let new = ListedNode { id: "y".into(), is_ready: Some(true), ..old.clone() };
    let namesake = ListedNode { address: "10.0.0.2".into(), ..new.clone() };
    let drained = ListedNode { is_drained: true, ..old.clone() };
    let beside = |old, new, live| step(&[manager("a", true), old, new], &[live], 60);
    assert_eq!(beside(old.clone(), new.clone(), "x"), Some(Action::Demote("x".into())));
    assert_eq!(beside(old, namesake, "x"), spared);
    assert_eq!(beside(drained, new, "a"), spared);
}

#[test]
fn a_node_is_shared_while_its_host_keeps_changing() {
    let (mut clones, start) = (Clones::default(), Instant::now());
    let mut after = |seconds, hostname: &str| {
        let listed =
            ListedNode { hostname: hostname.into(), address: "ip".into(), ..node("n", Some(true)) };
        clones.learn(&[listed], start + secs(seconds));
        clones.hosts_of("n", start + secs(seconds))
    };
    assert_eq!([after(0, "a"), after(5, "b"), after(15, "a")], [None, None, None]);
    assert_eq!(after(20, "b").unwrap(), ["a at ip", "b at ip"]);
    assert_eq!([after(59, "b").unwrap().len(), after(60, "b").unwrap().len()], [2, 0]);
    assert_eq!(after(500, "c"), None);
}

#[test]
fn a_token_is_neither_published_nor_withdrawn_on_a_guess() {
    let key = TokenKey { name: "k".into(), role: "worker", is_needed: true };
    let (mut guard, mut rng) = (TokenGuard::new(vec![key.clone()]), fastrand::Rng::new());
    let mut now = Instant::now();
    let mut round = |outcome, is_ours| {
        now += secs(60);
        let clock = &mut Clock::new(now, &mut rng);
        assert_eq!(guard.plan(is_ours, clock), Some(Action::CheckTokenKeys(vec![key.clone()])));
        guard.checked(outcome, clock);
        let withdraws =
            guard.plan(is_ours, clock) == Some(Action::WithdrawTokens(vec![key.clone()]));
        if withdraws {
            guard.withdrawn(Ok(()), clock);
        }
        (guard.may_publish("k"), withdraws)
    };
    let no_answer = || Err(Problem::new(Reason::ConsulUnreachable, "no answer in time"));
    assert_eq!(round(Ok(vec![KeyAccess::Private]), true), (true, false));
    assert_eq!(round(no_answer(), true), (false, false));
    assert_eq!(round(Ok(vec![KeyAccess::Exposed]), false), (false, false));
    assert_eq!(round(no_answer(), true), (false, false));
    assert_eq!(round(Ok(vec![KeyAccess::Exposed]), true), (false, true));
    assert_eq!(round(Ok(vec![KeyAccess::Public]), true), (false, false));
}
