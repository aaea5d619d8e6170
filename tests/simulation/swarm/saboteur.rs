//! A host's reconciler: the real one of its role, perhaps with a single vice.

use std::fmt;
use std::vec::IntoIter;

pub use manager::{Action as ManagerAction, Event as ManagerEvent};
use rejoin::agents::swarm::logic::{JoinAction, LocalState, MonitorAction};
use rejoin::agents::swarm::manager::logic as manager;
use rejoin::agents::swarm::worker::logic as worker;
use rejoin::consul::{Observation, kv};
use rejoin::engine::{ActionInfo, Describe, Inputs, Plan, Reconciler, ServerView, Verdict};
use rejoin::model::time::Clock;
pub use worker::{Action as WorkerAction, Event as WorkerEvent};

use super::schedules::Moment;
use super::vices::{Memory, Vice};
use crate::harness::sabotage::ignore_the_pause;

pub enum Role {
    Worker(Box<worker::WorkerReconciler>),
    Manager(Box<manager::ManagerReconciler>),
}

#[derive(Debug)]
pub enum Action {
    Worker(worker::Action),
    Manager(manager::Action),
}

#[derive(Debug)]
pub enum Event {
    Worker(worker::Event),
    Manager(manager::Event),
}

pub struct Saboteur {
    role: Role,
    vice: Option<Vice>,
    memory: Memory,
}

impl Action {
    /// Whether it changes Docker or Consul. The action's own `Effect` is rejoin's word for that.
    pub fn is_a_change(&self) -> bool {
        use {ManagerAction as M, WorkerAction as W};
        match self {
            Self::Worker(W::Join(action)) | Self::Manager(M::Join(action)) => {
                matches!(action, JoinAction::Join { .. })
            }
            Self::Worker(action) => {
                matches!(action, W::Reset(_) | W::Leave(_) | W::RestartDocker { .. })
            }
            Self::Manager(action) => !matches!(
                action,
                M::Monitor(_)
                    | M::ReadSwarm
                    | M::ReadHosts
                    | M::CheckTokenKeys(_)
                    | M::ReadBootstrapKeys { .. }
            ),
        }
    }

    pub fn is_a_routine_read(&self) -> bool {
        use {ManagerAction as M, WorkerAction as W};
        matches!(
            self,
            Self::Worker(W::Monitor(MonitorAction::ReadNode))
                | Self::Manager(M::Monitor(MonitorAction::ReadNode))
                | Self::Manager(M::ReadSwarm | M::ReadBootstrapKeys { .. } | M::CheckTokenKeys(_))
        )
    }

    pub fn moment(&self) -> Option<Moment> {
        use {ManagerAction as M, WorkerAction as W};
        match self {
            Self::Manager(M::WriteBootstrapKey(_)) => Some(Moment::Roster),
            Self::Manager(M::Monitor(MonitorAction::SaveHistory(_))) => Some(Moment::Intent),
            Self::Manager(M::Init) => Some(Moment::Init),
            Self::Manager(M::WriteKeys(_)) => Some(Moment::Publish),
            Self::Manager(M::Join(JoinAction::Join { .. }))
            | Self::Worker(W::Join(JoinAction::Join { .. })) => Some(Moment::Join),
            _ => None,
        }
    }
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Worker(action) => action.info(),
            Self::Manager(action) => action.info(),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worker(event) => event.fmt(f),
            Self::Manager(event) => event.fmt(f),
        }
    }
}

impl Saboteur {
    pub fn new(role: Role, vice: Option<Vice>) -> Self {
        Self { role, vice, memory: Memory::default() }
    }
}

fn actions_of<R: Reconciler>(
    real: &mut R,
    inputs: Inputs,
    clock: &mut Clock,
) -> IntoIter<R::Action> {
    let mut plan = Plan::new(inputs.may_act);
    real.plan(inputs, &mut plan, clock);
    plan.into_actions().into_iter()
}

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, mut event: Event, clock: &mut Clock) {
        if let Some(vice) = self.vice {
            vice.mishear(&mut event, &mut self.memory);
        }
        match (&mut self.role, event) {
            (Role::Worker(real), Event::Worker(event)) => real.observe(event, clock),
            (Role::Manager(real), Event::Manager(event)) => real.observe(event, clock),
            _ => unreachable!("a host keeps its role"),
        }
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        if let Role::Manager(real) = &mut self.role {
            real.adopt(offer, clock);
        }
    }

    fn keys(&self, view: &ServerView) -> Vec<kv::Key> {
        match &self.role {
            Role::Worker(real) => real.keys(view),
            Role::Manager(real) => real.keys(view),
        }
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        let misread = self.vice.and_then(|vice| vice.misread_key(key, observation.fresh()?));
        let misread = misread.map(Observation::Fresh);
        let observation = misread.as_ref().unwrap_or(observation);
        match &mut self.role {
            Role::Worker(real) => real.observe_key(key, observation),
            Role::Manager(real) => real.observe_key(key, observation),
        }
    }

    fn plan(&mut self, mut inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        if self.vice == Some(Vice::IgnoresAPause) {
            ignore_the_pause(&mut inputs, plan);
        }
        if self.vice == Some(Vice::AdoptsItself) {
            self.verdict(inputs, clock).offers.iter().for_each(|it| self.adopt(&it.id, clock));
        }
        let view = self.vice.and_then(Vice::misread_view);
        let inputs = Inputs { view: view.as_ref().unwrap_or(inputs.view), ..inputs };
        let (mut actions, node): (Vec<_>, _) = match &mut self.role {
            Role::Worker(real) => {
                let actions = actions_of(&mut **real, inputs, clock);
                (actions.map(Action::Worker).collect(), real.monitor.node())
            }
            Role::Manager(real) => {
                let actions = actions_of(&mut **real, inputs, clock);
                (actions.map(Action::Manager).collect(), real.monitor.node())
            }
        };
        if let (Some(vice), Some(node)) = (self.vice, node) {
            actions.iter_mut().for_each(|action| vice.misdo(action, node, &mut self.memory));
        }
        plan.extend(actions);
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        match &self.role {
            Role::Worker(real)
                if self.vice == Some(Vice::TrustsAnActiveDocker)
                    && real.monitor.node().is_some_and(|node| node.state == LocalState::Active) =>
            {
                Verdict::joined("Docker is active")
            }
            Role::Worker(real) => real.verdict(inputs, clock),
            Role::Manager(real) => real.verdict(inputs, clock),
        }
    }
}
