//! The rules that guard a leave, on simulated time.

use std::sync::Arc;
use std::time::Instant;

use super::{Action, Event, WorkerReconciler};
use crate::agents::swarm::logic::tests::{record, token};
use crate::agents::swarm::logic::{
    JoinToken, LocalState, ManagerData, ManagerProbe, MonitorAction, MonitorEvent, Node,
    NodeHistory, NodeReading, ProbeResult, records,
};
use crate::consul::{Observation, kv};
use crate::engine::{
    DisruptionBudget, Inputs, Reconciler, SecretSource, ServerView, StateFileStatus, TargetSettings,
};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason, Selection, Selector, Server, ServerSet};

/// A worker of the dead swarm "old", which may leave for the live swarm "new".
struct Case {
    node: Node,
    history: NodeHistory,
    view: ServerView,
    token: JoinToken,
    record: Observation<kv::Value>,
    allow_leave: bool,
    may_act: bool,
    old_managers_answer: bool,
    new_managers_answer: bool,
    recording: Result<(), Problem>,
    /// What the node has become just before the leave.
    last_reading: Option<Node>,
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
            history: NodeHistory::default(),
            view: ServerView { servers, current, ..ServerView::default() },
            token: token('n', 'w'),
            record: Observation::Fresh(None),
            allow_leave: true,
            may_act: true,
            old_managers_answer: false,
            new_managers_answer: true,
            recording: Ok(()),
            last_reading: None,
        }
    }

    /// The seconds at which it asks Docker to leave in the first hour. Docker never does.
    fn leaves(self) -> Vec<u64> {
        let target = TargetSettings::new("swarm", "swarm", Selector::new("s"));
        let budget = DisruptionBudget::new(self.allow_leave.then_some(secs(30 * 60)), None);
        let source = SecretSource::Key("token".into());
        let mut reconciler =
            WorkerReconciler::new(&target, source, budget, Some(self.history.clone()));
        let (start, mut rng, mut leaves) =
            (Instant::now(), fastrand::Rng::with_seed(1), Vec::new());
        for tick in 0..3600 * 4 {
            let clock = &mut Clock::new(start + millis(250 * tick), &mut rng);
            for key in reconciler.keys(&self.view) {
                let token = Observation::Fresh(Some(self.token.secret.clone()));
                reconciler.observe_key(
                    &key.name,
                    if key.name == "token" { &token } else { &self.record },
                );
            }
            let inputs = Inputs {
                view: &self.view,
                may_act: self.may_act,
                state_file: StateFileStatus::Present,
            };
            let mut actions = reconciler.plan(inputs, clock);
            while let Some(action) = actions.pop() {
                leaves.extend(matches!(action, Action::Leave { .. }).then_some(tick / 4));
                // The steps of one leave follow each other within a tick.
                let continues = matches!(action, Action::RecordLeave | Action::ReadBeforeLeave(_));
                reconciler.observe(self.outcome(action), clock);
                if continues {
                    actions.extend(reconciler.plan(inputs, clock));
                }
            }
        }
        leaves
    }

    fn outcome(&self, action: Action) -> Event {
        let reading = |node: &Node| NodeReading::Read(Box::new(node.clone()));
        let probed = |probe: ManagerProbe, answers: bool| match probe.managers.first() {
            Some(one) if answers => {
                ProbeResult::Reached { listed: one.clone(), by_ip: one.clone() }
            }
            _ => ProbeResult::Silent(String::new()),
        };
        match action {
            Action::Monitor(action) => Event::Monitor(match action {
                MonitorAction::ReadNode => MonitorEvent::NodeRead(reading(&self.node)),
                MonitorAction::SaveHistory(_) => MonitorEvent::HistorySaved(Ok(())),
                MonitorAction::ProbeOwnManagers(probe) => {
                    MonitorEvent::OwnManagersProbed(probed(probe, self.old_managers_answer))
                }
            }),
            Action::ProbeListedManagers(probe) => {
                Event::ListedManagersProbed(probed(probe, self.new_managers_answer))
            }
            Action::RecordLeave => Event::LeaveRecorded(self.recording.clone()),
            Action::ReadBeforeLeave(purpose) => Event::ReadBeforeLeave(
                purpose,
                reading(self.last_reading.as_ref().unwrap_or(&self.node)),
            ),
            Action::Leave { purpose, .. } => {
                Event::Left(purpose, Err(Problem::new(Reason::ReloadFailed, "no")))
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
        case.record = Observation::Fresh(Some(record("new", "down")));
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
        ("the leave cannot be recorded", Case::with(|case| case.recording = Err(down()))),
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
