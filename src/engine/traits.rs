//! What a kind of agent must supply.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Inspection, ServerView, ServiceWatch, TargetSettings, Verdict};
use crate::consul::{Observation, kv};
use crate::model::time::{Clock, secs};
use crate::model::{Catalog, Problem, Reason, ServerSet};

/// What a reconciler is told on every turn.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub view: &'a ServerView,
    /// False while paused, stopping or only observing. No action may then change the agent or its
    /// files.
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

    /// The actions that are due. Each runs alongside the others, and ends in one event.
    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Self::Action>;

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict;
}

/// Carries out a reconciler's actions, and decides nothing.
pub trait Executor<R: Reconciler>: Send + Sync + 'static {
    fn execute(self: Arc<Self>, action: R::Action) -> impl Future<Output = R::Event> + Send;

    /// What to show a person at the end of a pass that changed nothing. It takes at most 3 s.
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
}

/// How long work on a local file may take before it is reported.
pub const FILE_WORK: Duration = secs(5);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    None,
    /// It changes the agent or Consul, so `rejoin pause` waits for it.
    Changes,
    /// Cutting it short could do harm, so a stop or a reload of the config waits for it too.
    MustFinish,
}

impl ActionInfo {
    pub const fn new(name: &'static str, deadline: Deadline) -> Self {
        Self { name, deadline, effect: Effect::None, is_routine: false }
    }

    pub const fn file_work(name: &'static str) -> Self {
        Self::new(name, Deadline::Problem(FILE_WORK, Reason::WriteFailed))
    }

    pub const fn changes(self) -> Self {
        Self { effect: Effect::Changes, ..self }
    }

    pub const fn must_finish(self) -> Self {
        Self { effect: Effect::MustFinish, ..self }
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
