//! Joins a node that is in no swarm. The token decides whether it becomes a worker or a manager.

use std::fmt;
use std::time::Duration;

use super::{JoinToken, LocalState, ManagerPicker, ManagerProbe, NodeMonitor, ProbeResult};
use crate::engine::{ActionInfo, Describe, Effect, Job, ServerView, write_outcome};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason};

const RETRY: Backoff = Backoff { first: millis(250), max: secs(60) };
/// Each join of a manager that its peers cannot reach leaves a dead node in the swarm.
const MAX_UNREACHED_JOINS: u8 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum JoinAction {
    ProbeListedManagers(ManagerProbe),
    Join { manager: Endpoint, token: JoinToken },
}

#[derive(Clone, Debug)]
pub enum JoinEvent {
    ListedManagersProbed(ProbeResult),
    Joined(Result<(), Problem>),
}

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
    pub may_act: bool,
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

    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Idle
    }

    pub fn problem(&self) -> Option<Problem> {
        let problem = self.last_failure.clone().or(self.picker.problem())?;
        let hint = format!("{} rejoin has stopped trying, so restart it afterwards.", problem.hint);
        Some(if self.has_given_up() { problem.hint(hint) } else { problem })
    }

    fn has_given_up(&self) -> bool {
        self.unreached_joins >= MAX_UNREACHED_JOINS
    }

    pub fn plan(&mut self, situation: Situation, clock: &mut Clock) -> Option<JoinAction> {
        let Situation { monitor, view, token, may_act, has_turn } = situation;
        if self.is_joining() {
            return None;
        }
        self.phase = Phase::Idle;
        let node = monitor.node()?;
        let can_join = node.state == LocalState::Inactive && node.why_untouchable().is_none();
        // A join that fails passes through other states, so only success ends the backoff.
        if node.state == LocalState::Active {
            (self.tried, self.last_failure, self.unreached_joins) = (None, None, 0);
        }
        let token = token.filter(|_| may_act && can_join && !self.has_given_up())?;
        self.notice_news(token, view, clock);
        if !self.job.is_due(clock) {
            return None;
        }
        let Some(manager) = self.picker.manager(clock.now).cloned() else {
            return self.picker.plan(view, clock);
        };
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
        Some(JoinAction::Join { manager, token: token.clone() })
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

    pub fn observe(&mut self, event: JoinEvent, monitor: &mut NodeMonitor, clock: &mut Clock) {
        match event {
            JoinEvent::ListedManagersProbed(result) => self.picker.probed(result, clock),
            JoinEvent::Joined(outcome) => {
                monitor.changed(outcome.is_ok(), clock);
                self.phase = Phase::Idle;
                self.job.retry(RETRY, Duration::ZERO, clock);
                self.last_failure = outcome.err();
                let reason = self.last_failure.as_ref().map(|problem| problem.reason);
                self.unreached_joins += u8::from(reason == Some(Reason::ServerIsolated));
            }
        }
    }
}

impl Describe for JoinAction {
    fn info(&self) -> ActionInfo {
        match self {
            Self::ProbeListedManagers(_) => {
                ActionInfo::call("probe the listed managers", Effect::Reads)
            }
            Self::Join { .. } => ActionInfo::call("join the swarm", Effect::Changes),
        }
    }
}

impl fmt::Display for JoinEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ListedManagersProbed(result) => result.fmt(f),
            Self::Joined(outcome) => write_outcome(outcome, f),
        }
    }
}
