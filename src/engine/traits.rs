//! What a kind of agent must supply.

use std::fmt;
use std::sync::Arc;

use super::{Inspection, ServerView, TargetSettings, Verdict};
use crate::consul::{Observation, kv};
use crate::model::time::Clock;
use crate::model::{Problem, ServerSet};

/// What a reconciler is told on every turn.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub view: &'a ServerView,
    /// False while paused or only observing. No action may then change anything.
    pub may_act: bool,
    /// Whether the executor's state file exists. It may have been deleted under us.
    pub has_state_file: bool,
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

    /// The actions that are due. Each runs alongside the others, and ends in one event.
    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Self::Action>;

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict;
}

/// Carries out a reconciler's actions, and decides nothing.
pub trait Executor<R: Reconciler>: Send + Sync + 'static {
    fn execute(self: Arc<Self>, action: R::Action) -> impl Future<Output = R::Event> + Send;

    /// What to show a person at the end of a pass that changed nothing. It takes at most 3 s.
    fn inspect(
        &self,
        target: &TargetSettings,
        reconciler: &R,
        view: &ServerView,
    ) -> impl Future<Output = Inspection> + Send;

    /// The servers in the agent's own file, which are newer than the saved list if a save failed.
    fn written_servers(&self) -> ServerSet {
        ServerSet::default()
    }

    /// For a kind that has [`Persisted`](super::Persisted) state of its own.
    fn has_state_file(&self) -> bool {
        true
    }
}

pub trait Describe {
    fn info(&self) -> ActionInfo;
}

/// What the engine needs to know about an action.
#[derive(Clone, Copy, Debug)]
pub struct ActionInfo {
    pub name: &'static str,
    /// It also runs every few seconds on a healthy host, so it is logged only at trace level.
    pub is_routine: bool,
}

impl ActionInfo {
    pub fn new(name: &'static str) -> Self {
        Self { name, is_routine: false }
    }

    pub fn routine(self) -> Self {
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
