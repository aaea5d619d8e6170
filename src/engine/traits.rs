//! What a kind of agent must supply.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Inspection, Plan, ServerView, ServiceWatch, TargetSettings, Verdict};
use crate::consul::{Observation, kv};
use crate::model::time::{Clock, secs};
use crate::model::{Catalog, Problem, Reason, Repair, ServerSet};

/// What a reconciler is told on every turn.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub view: &'a ServerView,
    /// False while paused, stopping or only observing. The [`Plan`] withholds the changes then.
    /// This is for saying so in a verdict, and for not beginning work that would only prepare one.
    pub may_act: bool,
    pub state_file: StateFileStatus,
}

/// A state file is kept up to date during a pause too, because that changes nothing for the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateFileStatus {
    Present,
    /// It was never written, or has been deleted under us.
    Missing,
    /// We are only observing.
    Off,
}

/// Decides what to do. It does no I/O: time and chance come in through the clock, and actions go
/// out as values.
pub trait Reconciler: Send + Sync + 'static {
    type Action: Describe + Send + 'static;
    /// How an action ended. Its text goes to the debug log, so it must hold no secret.
    type Event: fmt::Display + Send + 'static;

    /// Takes in how an action ended. `plan` follows in the same turn.
    fn observe(&mut self, event: Self::Event, clock: &mut Clock);

    /// Whether the event ends a [`Repair`] that did not work.
    fn is_failed_repair(_event: &Self::Event) -> bool {
        false
    }

    /// The Consul keys to watch.
    fn keys(&self, _view: &ServerView) -> Vec<kv::Key> {
        Vec::new()
    }

    /// Takes in a change to one of those keys.
    fn observe_key(&mut self, _key: &str, _observation: &Observation<kv::Value>) {}

    /// The services to watch besides the target's own.
    fn services(&self) -> Vec<ServiceWatch> {
        Vec::new()
    }

    /// Takes in a change to one of those services.
    fn observe_service(&mut self, _: &ServiceWatch, _: &Observation<Catalog>, _: &Clock) {}

    /// Takes in the operator's word for one of the verdict's offers. If that offer still stands, it
    /// is accepted, and then leaves the verdict.
    fn adopt(&mut self, _offer: &str, _clock: &mut Clock) {}

    /// Starts the actions that are due. Each runs alongside the others, and ends in one event.
    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Self::Action>, clock: &mut Clock);

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict;
}

/// Carries out a reconciler's actions, and decides nothing.
pub trait Executor<R: Reconciler>: Send + Sync + 'static {
    fn execute(self: Arc<Self>, action: R::Action) -> impl Future<Output = R::Event> + Send;

    /// What to show a person at the end of a pass that changed nothing.
    fn inspect(
        self: Arc<Self>,
        target: &TargetSettings,
        reconciler: &R,
        view: &ServerView,
    ) -> impl Future<Output = Inspection> + Send;

    /// The servers in the agent's own file. It may block.
    fn written_servers(&self) -> ServerSet {
        ServerSet::default()
    }

    /// For a kind that has [`Persisted`](super::Persisted) state of its own. It may block.
    fn has_state_file(&self) -> bool {
        true
    }
}

pub trait Describe {
    fn info(&self) -> ActionInfo;

    /// What the history says of it, if it changes the agent.
    fn repair(&self) -> Option<Repair> {
        None
    }
}

/// How long work on a local file may take before it is reported.
pub const FILE_WORK: Duration = secs(5);
/// How long a `restart` command may run.
pub const RESTART_TIMEOUT: Duration = secs(180);
/// How long [`Executor::inspect`] may spend on the network. It is what is left of `doctor`'s time.
pub const INSPECT_TIMEOUT: Duration = secs(3);

/// What the engine needs to know about an action.
#[derive(Clone, Copy, Debug)]
pub struct ActionInfo {
    pub name: &'static str,
    pub deadline: Deadline,
    pub effect: Effect,
    /// It also runs every few seconds on a healthy host, so it is logged only at trace level.
    pub is_routine: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    /// It has a time-out of its own, or its reconciler notices that it hangs.
    Own,
    /// It cannot be cancelled. After this long, the target has a problem with this reason.
    Problem(Duration, Reason),
    /// The same, for an action on which the proof of the join rests. The proof then lapses too.
    Proof(Duration, Reason),
}

/// What an action does to the world. Every action must say, so that none escapes a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// It writes only rejoin's own state. It goes on during a pause, and a stop waits for it.
    SavesState,
    /// It touches the agent or its folder, but leaves no change. A pause withholds it.
    Nudges,
    /// It changes the agent or Consul. A pause withholds it, and waits for one that has begun.
    Changes,
    /// The same, and cutting it short could do harm. So a stop or a reload waits for it too.
    MustFinish,
}

impl Effect {
    pub fn is_a_change(self) -> bool {
        !matches!(self, Self::Reads | Self::SavesState)
    }

    pub fn holds_up_a_pause(self) -> bool {
        matches!(self, Self::Changes | Self::MustFinish)
    }

    pub fn holds_up_a_stop(self) -> bool {
        matches!(self, Self::SavesState | Self::MustFinish)
    }
}

impl ActionInfo {
    pub const fn new(name: &'static str, effect: Effect, deadline: Deadline) -> Self {
        Self { name, deadline, effect, is_routine: false }
    }

    /// For a call that has a time-out of its own, or whose reconciler notices that it hangs.
    pub const fn call(name: &'static str, effect: Effect) -> Self {
        Self::new(name, effect, Deadline::Own)
    }

    pub const fn file_work(name: &'static str, effect: Effect) -> Self {
        Self::new(name, effect, Deadline::Problem(FILE_WORK, Reason::WriteFailed))
    }

    /// For the operator's `restart` command, and the file work before it.
    pub const fn restart(name: &'static str) -> Self {
        let limit = RESTART_TIMEOUT.saturating_add(FILE_WORK).saturating_add(FILE_WORK);
        Self::new(name, Effect::MustFinish, Deadline::Problem(limit, Reason::ReloadFailed))
    }

    pub const fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }
}

/// For the `Display` of an event that only succeeds or fails.
pub fn write_outcome<T>(outcome: &Result<T, Problem>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match outcome {
        Ok(_) => f.write_str("done"),
        Err(problem) => write!(f, "{problem}"),
    }
}
