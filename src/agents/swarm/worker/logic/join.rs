//! Joins a node that is in no swarm, and clears a join of ours that got stuck.

use std::time::{Duration, Instant};

use super::manager_picker::ManagerPicker;
use super::{Action, LeavePurpose};
use crate::agents::swarm::logic::{
    JoinToken, LocalState, ManagerData, Node, NodeHistory, NodeMonitor, NodeReading,
};
use crate::engine::{Job, Persisted, ServerView};
use crate::model::Problem;
use crate::model::time::{Backoff, Clock, millis, secs};

const RETRY: Backoff = Backoff { first: millis(250), max: secs(30) };
/// A join that we find under way may be about to succeed.
const TIME_TO_FINISH: Duration = secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Ends when there is a token and a manager that answers, or when a join of ours is stuck.
    #[default]
    Idle,
    /// Ends when the history says that we started a join, or could not be saved. After a crash,
    /// that is how we know that a half-done join is ours to clear.
    SavingIntent,
    /// Ends when Docker answers.
    Joining,
    /// Ends with a new reading of the node, which must still show the stuck join.
    ConfirmingStuck,
    /// Ends in the same turn, with the call to Docker or, during a pause, without it.
    ConfirmedStuck,
    /// Ends when Docker answers.
    Clearing,
}

/// The rest of the worker, on which a join depends.
pub struct Situation<'a> {
    pub monitor: &'a mut NodeMonitor,
    pub picker: &'a mut ManagerPicker,
    pub view: &'a ServerView,
    /// Absent unless it can be used.
    pub token: Option<&'a JoinToken>,
    pub may_act: bool,
}

#[derive(Debug, Default)]
pub struct Join {
    phase: Phase,
    splay: Duration,
    job: Job,
    /// The token and the view's revision at the last attempt. Something new is tried at once.
    tried: Option<(JoinToken, u64)>,
    /// When a join that is stuck may be cleared.
    clear_at: Option<Instant>,
    pub problem: Option<Problem>,
}

impl Join {
    pub fn new(splay: Duration) -> Self {
        Self { splay, ..Self::default() }
    }

    pub fn may_run(&self) -> bool {
        matches!(self.phase, Phase::SavingIntent | Phase::Joining)
    }

    pub fn is_joining(&self) -> bool {
        self.phase == Phase::Joining
    }

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    pub fn plan(&mut self, situation: Situation, clock: &mut Clock) -> Option<Action> {
        let Situation { monitor, picker, view, token, may_act } = situation;
        match self.phase {
            Phase::ConfirmedStuck if may_act => {
                self.phase = Phase::Clearing;
                return Some(Action::Leave { purpose: LeavePurpose::ClearJoin, node_id: None });
            }
            // Each turn decides again whether to join.
            Phase::ConfirmedStuck | Phase::SavingIntent => self.phase = Phase::Idle,
            _ => {}
        }
        let node = monitor.node()?;
        // Docker clears its swarm folder when a join fails, and that may hold a restored backup.
        let can_join =
            node.state == LocalState::Inactive && node.manager_data != ManagerData::Present;
        match token {
            Some(token) if may_act && can_join => {
                self.plan_join(token, view, picker, &mut monitor.history, clock)
            }
            _ if may_act && node.is_unfinished_join() => {
                self.plan_clearing(node, monitor.history.get(), clock)
            }
            _ => {
                (self.tried, self.clear_at, self.problem) = (None, None, None);
                None
            }
        }
    }

    fn plan_join(
        &mut self,
        token: &JoinToken,
        view: &ServerView,
        picker: &mut ManagerPicker,
        history: &mut Persisted<NodeHistory>,
        clock: &mut Clock,
    ) -> Option<Action> {
        self.clear_at = None;
        let attempt = (token.clone(), view.revision);
        if self.tried.as_ref() != Some(&attempt) {
            self.job.run_within(self.splay, clock);
            if self.tried.as_ref().is_some_and(|(last, _)| last != token) {
                self.problem = None;
            }
            self.tried = Some(attempt);
        }
        if self.phase != Phase::Idle || !self.job.is_due(clock) {
            return None;
        }
        let Some(manager) = picker.manager(clock.now).cloned() else {
            return picker.plan(view, clock);
        };
        history.update(|history| history.started_join = true, clock);
        if !history.is_settled() {
            self.phase = Phase::SavingIntent;
            return None;
        }
        self.phase = Phase::Joining;
        self.job.start(clock);
        picker.mark_tried();
        Some(Action::Join { manager, token: token.clone() })
    }

    fn plan_clearing(
        &mut self,
        node: &Node,
        history: &NodeHistory,
        clock: &mut Clock,
    ) -> Option<Action> {
        let clear_at = *self.clear_at.get_or_insert(clock.now + TIME_TO_FINISH);
        let is_ours = history.started_join && is_safe_to_clear(node);
        if self.phase != Phase::Idle || !is_ours || !clock.reached(clear_at) {
            return None;
        }
        self.phase = Phase::ConfirmingStuck;
        Some(Action::ReadBeforeLeave(LeavePurpose::ClearJoin))
    }

    pub fn joined(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.phase = Phase::Idle;
        self.job.retry(RETRY, Duration::ZERO, clock);
        self.problem = outcome.err();
    }

    pub fn read_before_clearing(&mut self, reading: &NodeReading, now: Instant) {
        if reading.node().is_some_and(is_safe_to_clear) {
            self.phase = Phase::ConfirmedStuck;
        } else {
            self.cleared(Ok(()), now);
        }
    }

    pub fn cleared(&mut self, outcome: Result<(), Problem>, now: Instant) {
        self.phase = Phase::Idle;
        self.clear_at = Some(now + TIME_TO_FINISH);
        self.problem = outcome.err().or(self.problem.take());
    }
}

fn is_safe_to_clear(node: &Node) -> bool {
    node.is_unfinished_join() && node.is_surely_a_worker()
}
