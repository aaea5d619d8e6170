//! The rules that guard a leave, on simulated time.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use super::{Action, Event, Options, SwarmReconciler};
use crate::agents::swarm::logic::listing::Meta;
use crate::agents::swarm::logic::tests::{record, token};
use crate::agents::swarm::logic::{
    Departure, JoinToken, LocalState, ManagerData, ManagerProbe, Node, NodeCertificate,
    NodeHistory, NodeReading, ProbeResult,
};
use crate::consul::{Observation, kv};
use crate::engine::{
    Attempt, Budget, Inputs, Plan, Reconciler, SecretSource, ServerView, StateFileStatus,
    TargetSettings,
};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason, Secret, Selection, Selector, Server, ServerSet};

/// A worker of the dead swarm "old", which may leave for the live swarm "new".
struct Case {
    node: Node,
    history: NodeHistory,
    view: ServerView,
    token: JoinToken,
    record: Observation<kv::Value>,
    allow_leave: bool,
    may_restart: bool,
    leaving: Attempt,
    restarting: Attempt,
    join_fails_with: Reason,
    may_act: bool,
    old_managers_answer: bool,
    new_managers_answer: bool,
    /// What the node has become just before the leave.
    last_reading: Option<Node>,
    /// What it has become after the leave. Without it, the node never changes.
    after_leave: Option<Node>,
    has_left: Cell<bool>,
}

impl Case {
    fn new() -> Self {
        let meta =
            Meta { cluster: "new", token: Some(&token('n', 'w')), ..Meta::default() }.pairs();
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
            history: NodeHistory::default(),
            view: ServerView { servers, current, ..ServerView::default() },
            token: token('n', 'w'),
            record: Observation::Fresh(None),
            allow_leave: true,
            may_restart: false,
            leaving: Attempt::Done,
            restarting: Attempt::Done,
            join_fails_with: Reason::ServersUnreachable,
            may_act: true,
            old_managers_answer: false,
            new_managers_answer: true,
            last_reading: None,
            after_leave: None,
            has_left: Cell::default(),
        }
    }

    /// The seconds at which it asks Docker to leave in the first hour.
    fn leaves(self) -> Vec<u64> {
        self.times_of(
            |action| matches!(action, Action::Leave(it, _) | Action::Reset(it) if self.confirms(it)),
        )
    }

    fn node(&self) -> &Node {
        self.after_leave.as_ref().filter(|_| self.has_left.get()).unwrap_or(&self.node)
    }

    fn confirms(&self, departure: &Departure) -> bool {
        let node = self.last_reading.as_ref().unwrap_or(self.node());
        departure.is_still_right(&NodeReading::of(node.clone()))
    }

    fn times_of(&self, is_counted: impl Fn(&Action) -> bool) -> Vec<u64> {
        let mut target = TargetSettings::new("swarm", "swarm", Selector::new("s"));
        target.splay = Some(secs(0));
        let budget = |is_allowed: bool| Budget {
            min_interval: is_allowed.then_some(secs(30 * 60)),
            not_before: None,
        };
        let options = Options {
            worker_token: SecretSource::Key("token".into()),
            manager: None,
            dead_after: secs(15 * 60),
            leaves: budget(self.allow_leave),
            restarts: budget(self.may_restart),
            history: Some(self.history.clone()),
        };
        let mut reconciler = SwarmReconciler::new(&target, options);
        let (start, mut rng, mut leaves) =
            (Instant::now(), fastrand::Rng::with_seed(1), Vec::new());
        for tick in 0..3600 * 4 {
            let clock = &mut Clock::new(start + millis(250 * tick), &mut rng);
            for key in reconciler.keys(&self.view) {
                let value = match key.name.as_str() {
                    "token" => Observation::Fresh(Some(self.token.secret.clone())),
                    _ => self.record.clone(),
                };
                reconciler.observe_key(&key.name, &value);
            }
            let inputs = Inputs {
                view: &self.view,
                may_act: self.may_act,
                state_file: StateFileStatus::Present,
            };
            let mut plan = Plan::new(self.may_act);
            reconciler.plan(inputs, &mut plan, clock);
            for action in plan.into_actions() {
                leaves.extend(is_counted(&action).then_some(tick / 4));
                reconciler.observe(self.outcome(action), clock);
            }
        }
        leaves
    }

    fn outcome(&self, action: Action) -> Event {
        let probed = |probe: ManagerProbe, answers: bool| match probe.managers.first() {
            Some(one) if answers => {
                ProbeResult::Reached { listed: one.clone(), by_ip: one.clone() }
            }
            _ => ProbeResult::Silent(String::new()),
        };
        let reading = NodeReading::of(self.node().clone());
        self.has_left.set(self.has_left.get() || matches!(action, Action::Leave { .. }));
        match action {
            Action::ReadNode => Event::NodeRead(reading),
            Action::SaveHistory(_) => Event::HistorySaved(Ok(())),
            Action::ProbeOwnManagers(probe) => {
                Event::OwnManagersProbed(probed(probe, self.old_managers_answer))
            }
            Action::ProbeListedManagers(probe) => {
                Event::ListedManagersProbed(probed(probe, self.new_managers_answer))
            }
            Action::Leave { .. } => Event::Left(self.leaving.clone()),
            Action::Reset(_) => Event::Reset(Attempt::Done),
            Action::Join { .. } => Event::Joined(Err(Problem::new(self.join_fails_with, "no"))),
            Action::RestartDocker { .. } => Event::DockerRestarted(self.restarting.clone()),
            other => panic!("unexpected {other:?}"),
        }
    }

    fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut case = Self::new();
        change(&mut case);
        case
    }
}

fn all_managers_replaced(case: &mut Case) {
    case.node.cluster = Some("new".into());
    case.record = Observation::Fresh(Some(record("new", "down")));
}

#[test]
fn a_leave_waits_for_dead_after_and_is_not_repeated_in_vain() {
    assert_eq!(Case::new().leaves(), [900]);
    assert_eq!(Case::with(all_managers_replaced).leaves().len(), 1);
}

fn is_join(action: &Action) -> bool {
    matches!(action, Action::Join { .. })
}

#[test]
fn a_join_that_fails_backs_off_and_stops_if_each_attempt_leaves_a_node_behind() {
    let blank = Node { manager_data: ManagerData::None, ..Node::default() };
    let mut case = Case::with(|case| case.node = blank);
    let joins = case.times_of(is_join);
    assert!((60..120).contains(&joins.len()), "{joins:?}");
    case.join_fails_with = Reason::ServerIsolated;
    assert_eq!(case.times_of(is_join).len(), 3);
}

#[test]
fn a_docker_that_is_stopping_is_not_joined() {
    let stopping = Node {
        manager_data: ManagerData::None,
        certificate: NodeCertificate::Present,
        ..Node::default()
    };
    assert_eq!(Case::with(|case| case.node = stopping).times_of(is_join), [0; 0]);
}

#[test]
fn a_leave_that_did_not_happen_spends_no_budget() {
    let refused = Case::with(|case| {
        case.leaving = Attempt::NotStarted(Problem::new(Reason::ReloadFailed, "no"))
    });
    let leaves = refused.leaves();
    assert!(leaves.windows(2).all(|pair| (27..=32).contains(&(pair[1] - pair[0]))), "{leaves:?}");
    assert!(leaves.len() > 2);
}

#[test]
fn a_repair_is_preferred_to_a_leave_and_is_repeated_only_if_it_failed() {
    let is_repair = |action: &Action| matches!(action, Action::RestartDocker { .. });
    let mut case = Case::with(all_managers_replaced);
    case.may_restart = true;
    assert_eq!(case.times_of(is_repair), [10]);
    case.history.restarted_with = Some(case.view.servers.fingerprint());
    assert_eq!(case.times_of(is_repair), [0; 0]);
    case.history.restarted_with = None;
    case.restarting = Attempt::Failed(Problem::new(Reason::ReloadFailed, "no"));
    assert_eq!(case.times_of(is_repair), [10, 1811]);
    assert_eq!(case.leaves(), [0; 0]);
    let in_another_swarm = Case::with(|case| case.may_restart = true);
    assert_eq!(in_another_swarm.times_of(is_repair), [0; 0]);
}

#[test]
fn only_a_pruned_node_leaves_without_allow_leave() {
    let leaves = |json: &'static str| {
        let record = Observation::Fresh(Some(Secret::new(json)));
        !Case::with(|case| (case.record, case.allow_leave) = (record, false)).leaves().is_empty()
    };
    assert!(leaves(r#"{"version":1,"cluster":"new","state":"removed","pruned":true}"#));
    assert!(!leaves(r#"{"version":1,"cluster":"new","state":"removed"}"#));
    assert!(!leaves(r#"{"version":1,"cluster":"old","state":"removed","pruned":true}"#));
}

#[test]
fn a_missing_key_is_never_taken_for_a_removal() {
    let case = Case::with(|case| case.node.cluster = Some("new".into()));
    let saves_a_removal =
        |action: &Action| matches!(action, Action::SaveHistory(it) if it.removed_as.is_some());
    assert_eq!(case.times_of(saves_a_removal), [0; 0]);
}

#[test]
fn each_guard_alone_prevents_a_leave() {
    let down = || Problem::new(Reason::ConsulUnreachable, "down");
    let guarded = [
        ("not allowed", Case::with(|case| case.allow_leave = false)),
        ("paused", Case::with(|case| case.may_act = false)),
        ("has manager data", Case::with(|case| case.node.manager_data = ManagerData::Present)),
        ("may be a manager", Case::with(|case| case.node.manager_data = ManagerData::Unknown)),
        ("was a manager", Case::with(|case| case.history.was_manager = true)),
        ("was removed", Case::with(|case| case.history.removed_as = Some("me".into()))),
        (
            "hears of a removal",
            Case::with(|case| case.record = Observation::Fresh(Some(record("old", "removed")))),
        ),
        ("cannot hear", Case::with(|case| case.record = Observation::Failed(down()))),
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
                case.record = Observation::Fresh(Some(record("new", "down")));
            }),
        ),
        (
            "inactive on a manager's data",
            Case::with(|case| {
                (case.node.state, case.node.manager_data) =
                    (LocalState::Inactive, ManagerData::Present)
            }),
        ),
        (
            "promoted at the last moment",
            Case::with(|case| {
                case.last_reading =
                    Some(Node { manager_data: ManagerData::Present, ..case.node.clone() })
            }),
        ),
        (
            "moved at the last moment",
            Case::with(|case| {
                case.last_reading = Some(Node { id: Some("other".into()), ..case.node.clone() })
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
            (case.history.started_join, case.allow_leave) = (started_join, false);
        });
        !case.leaves().is_empty()
    };
    assert!(is_cleared(true, None, ManagerData::None));
    assert!(!is_cleared(false, None, ManagerData::None));
    assert!(!is_cleared(true, Some("me"), ManagerData::None));
    assert!(!is_cleared(true, None, ManagerData::Present));
}

#[test]
fn a_node_that_joined_another_dead_swarm_leaves_that_one_too() {
    let case = Case::with(|case| {
        case.after_leave = Some(Node { cluster: Some("second".into()), ..case.node.clone() });
    });
    assert_eq!(case.leaves().len(), 2);
}
