//! Joins a node that is in no swarm. The token decides whether it becomes a worker or a manager.

use std::time::Duration;

use super::{Action, JoinToken, LocalState, ManagerPicker, NodeMonitor};
use crate::engine::{Job, Plan, ServerView};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

const RETRY: Backoff = Backoff { first: millis(250), max: secs(60) };
/// Each join of a manager that its peers cannot reach leaves a dead node in the swarm.
const MAX_UNREACHED_JOINS: u8 = 3;

/// Each turn decides again whether to join, until the call has begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Ends when there is a token and a manager that answers.
    #[default]
    Idle,
    /// Managers join one at a time. Ends when it is this one's turn.
    AwaitingTurn,
    /// Ends when the history says that we started a join, or could not be saved. After a crash,
    /// that is how we know that a half-done join is ours to clear.
    SavingIntent,
    /// Ends when Docker answers.
    Joining,
}

/// The rest of the host, on which a join depends.
pub struct Situation<'a> {
    pub monitor: &'a mut NodeMonitor,
    pub view: &'a ServerView,
    /// Absent unless it can be used.
    pub token: Option<&'a JoinToken>,
    /// No other change to Docker is under way.
    pub is_free: bool,
    pub has_turn: bool,
}

#[derive(Debug, Default)]
pub struct Join {
    pub picker: ManagerPicker,
    phase: Phase,
    splay: Duration,
    job: Job,
    /// The token and the view's revision at the last attempt. Something new is tried at once.
    tried: Option<(JoinToken, u64)>,
    last_failure: Option<Problem>,
    unreached_joins: u8,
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

    pub fn awaits_its_turn(&self) -> bool {
        self.phase == Phase::AwaitingTurn
    }

    pub fn problem(&self) -> Option<Problem> {
        let problem = self.last_failure.clone().or(self.picker.problem())?;
        let hint = format!(
            "{} rejoin has stopped trying, so restart rejoin after you fix the cause.",
            problem.hint
        );
        Some(if self.has_given_up() { problem.hint(hint) } else { problem })
    }

    fn has_given_up(&self) -> bool {
        self.unreached_joins >= MAX_UNREACHED_JOINS
    }

    pub fn plan(
        &mut self,
        situation: Situation,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) -> Option<Action> {
        let Situation { monitor, view, token, is_free, has_turn } = situation;
        if self.is_joining() {
            return None;
        }
        self.phase = Phase::Idle;
        let node = monitor.current_node()?;
        // A join that fails passes through other states, so only success ends the backoff.
        if node.state == LocalState::Active {
            (self.tried, self.last_failure, self.unreached_joins) = (None, None, 0);
        }
        let token = token.filter(|_| is_free && node.is_blank() && !self.has_given_up())?;
        self.notice_news(token, view, clock);
        if !self.job.is_due(clock) {
            return None;
        }
        let Some(manager) = self.picker.manager(clock.now).cloned() else {
            return self.picker.plan(view, clock);
        };
        let join = Action::Join { manager, token: token.clone() };
        if !plan.allows(&join) {
            return None;
        }
        if !has_turn {
            self.phase = Phase::AwaitingTurn;
            return None;
        }
        monitor.history.update(|history| history.started_join = true, clock);
        if !monitor.history.is_settled() {
            self.phase = Phase::SavingIntent;
            return None;
        }
        self.phase = Phase::Joining;
        self.job.start(clock);
        self.picker.mark_tried();
        Some(join)
    }

    fn notice_news(&mut self, token: &JoinToken, view: &ServerView, clock: &mut Clock) {
        let attempt = (token.clone(), view.revision);
        if self.tried.as_ref() != Some(&attempt) {
            self.job.run_within(self.splay, clock);
            if self.tried.as_ref().is_some_and(|(last, _)| last != token) {
                self.last_failure = None;
            }
            self.tried = Some(attempt);
        }
    }

    pub fn ended(
        &mut self,
        outcome: Result<(), Problem>,
        monitor: &mut NodeMonitor,
        clock: &mut Clock,
    ) {
        monitor.changed(outcome.is_ok(), clock);
        self.job.retry(RETRY, Duration::ZERO, clock);
        (self.phase, self.last_failure) = (Phase::Idle, outcome.err());
        let reason = self.last_failure.as_ref().map(|problem| problem.reason);
        self.unreached_joins += u8::from(reason == Some(Reason::ServerIsolated));
    }
}
