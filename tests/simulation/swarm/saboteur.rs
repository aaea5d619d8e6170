//! A host's reconciler: the real one, perhaps with a single vice.

use rejoin::agents::swarm::logic::{Action, Event, LocalState, SwarmReconciler};
use rejoin::consul::{Observation, kv};
use rejoin::engine::{Inputs, Plan, Reconciler, ServerView, Verdict};
use rejoin::model::time::Clock;

use super::vices::{Memory, Vice};
use crate::harness::sabotage::{ignore_the_pause, tamper};

pub struct Saboteur {
    real: SwarmReconciler,
    vice: Option<Vice>,
    memory: Memory,
}

/// Whether it changes Docker or Consul. The action's own `Effect` is rejoin's word for that.
pub fn is_a_change(action: &Action) -> bool {
    use Action::*;
    !is_a_routine_read(action)
        && !matches!(
            action,
            SaveHistory(_) | ProbeOwnManagers(_) | ProbeListedManagers(_) | ReadHosts
        )
}

pub fn is_a_routine_read(action: &Action) -> bool {
    use Action::*;
    matches!(action, ReadNode | ReadSwarm | ReadRoster { .. } | CheckTokenKeys(_))
}

impl Saboteur {
    pub fn new(real: SwarmReconciler, vice: Option<Vice>) -> Self {
        Self { real, vice, memory: Memory::default() }
    }
}

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, mut event: Event, clock: &mut Clock) {
        if let Some(vice) = self.vice {
            vice.mishear(&mut event, &mut self.memory);
        }
        self.real.observe(event, clock)
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        self.real.adopt(offer, clock);
    }

    fn keys(&self, view: &ServerView) -> Vec<kv::Key> {
        self.real.keys(view)
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        let misread = self.vice.and_then(|vice| vice.misread_key(key, observation.fresh()?));
        self.real.observe_key(key, misread.map(Observation::Fresh).as_ref().unwrap_or(observation))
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
        self.real.plan(inputs, plan, clock);
        if let (Some(vice), Some(node)) = (self.vice, self.real.monitor.node()) {
            tamper(inputs, plan, |actions| {
                actions.iter_mut().for_each(|action| vice.misdo(action, node, &mut self.memory))
            });
        }
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let is_active = self.real.monitor.node().is_some_and(|it| it.state == LocalState::Active);
        match self.vice {
            Some(Vice::TrustsAnActiveDocker) if is_active => Verdict::joined("Docker is active"),
            _ => self.real.verdict(inputs, clock),
        }
    }
}
