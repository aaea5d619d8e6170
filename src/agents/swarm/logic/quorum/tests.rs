use std::sync::Arc;

use super::*;
use crate::agents::swarm::logic::listing::{ManagerState, Meta};
use crate::agents::swarm::logic::tests::token;
use crate::agents::swarm::logic::{ListedManager, Swarm};
use crate::engine::Proof;
use crate::model::{Endpoint, Selection, Server, ServerSet};

/// The verdict on the node "1" of the swarm "c". Consul lists node N at 10.0.0.N in its state.
fn judge(control: Control, states: &[ManagerState]) -> Verdict {
    let listed = |is_passing: bool| {
        let servers =
            (1..).zip(states).filter(|(_, it)| (**it == ManagerState::Quorum) == is_passing);
        let server = |(number, state): (u8, &ManagerState)| {
            let meta =
                Meta { cluster: "c", node: &number.to_string(), state: *state, ..Meta::default() }
                    .pairs();
            let address: Endpoint = format!("10.0.0.{number}:2377").parse().unwrap();
            Arc::new(Server { meta, ..address.into() })
        };
        ServerSet::from(servers.map(server).collect::<Vec<_>>())
    };
    let found = Selection { healthy: listed(true), failing: listed(false), ..Selection::default() };
    let node = Node { id: Some("1".into()), cluster: Some("c".into()), ..Node::default() };
    verdict(&node, &control, &ServerView { current: Some(found), ..ServerView::default() })
}

/// Whether each manager is reachable, and whether it is ready.
fn with_quorum(managers: &[(bool, bool)]) -> Control {
    let listed = |(number, (is_reachable, is_ready)): (u8, &(bool, bool))| ListedNode {
        id: number.to_string(),
        is_ready: Some(*is_ready),
        manager: Some(ListedManager {
            address: None,
            is_reachable: *is_reachable,
            is_leader: false,
        }),
        ..ListedNode::default()
    };
    Control {
        advertised: None,
        swarm: Ok(Swarm { id: "c".into(), worker_token: token('c', 'w') }),
        managers: (1..).zip(managers).map(listed).collect(),
        is_unreached: false,
    }
}

#[test]
fn a_manager_without_a_leader_is_told_the_cause_and_never_to_force_a_new_cluster() {
    use ManagerState::*;
    for (states, reason, words) in [
        ([NoQuorum, Quorum, Quorum], Reason::ServerIsolated, "from 10.0.0.2:2377, 10.0.0.3:2377"),
        ([NoQuorum, Locked, Locked], Reason::SwarmLocked, "locked: 10.0.0.2:2377, 10.0.0.3:2377"),
        // Its own check passes for a moment more.
        ([Quorum, Unavailable, Unavailable], Reason::NoLeader, "has no quorum"),
    ] {
        let control = Control { swarm: Err(String::new()), ..with_quorum(&[]) };
        let Verdict { proof, problems, .. } = judge(control, &states);
        assert_eq!((proof, problems[0].reason), (Proof::NotJoined, reason));
        assert!(
            problems[0].message.contains(words) && !problems[0].hint.contains("force"),
            "{problems:?}"
        );
    }
}

#[test]
fn a_quorum_proves_nothing_of_a_manager_that_nobody_reaches() {
    let moved = Control { is_unreached: true, ..with_quorum(&[(true, true)]) };
    for control in [moved, with_quorum(&[(false, true), (true, true), (true, true)])] {
        assert_eq!(judge(control, &[]).proof, Proof::NotJoined);
    }
}

#[test]
fn a_manager_that_is_down_counts_against_the_quorum_even_if_docker_calls_it_reachable() {
    let (up, rebuilt) = ((true, true), (true, false));
    let warning = |managers: &[_]| judge(with_quorum(managers), &[]).warnings.pop();
    assert_eq!(warning(&[up, up, up]), None);
    let (four, five) = ([up, rebuilt, up, up], [up, rebuilt, up, up, up]);
    let at_risk = warning(&four).unwrap();
    assert!(at_risk.message.ends_with("3 of 4 are left, so one more loss would end the quorum"));
    assert!(at_risk.hint.ends_with("docker node rm --force 2"));
    assert!(warning(&five).unwrap().message.ends_with("4 of 5 are left"));
}
