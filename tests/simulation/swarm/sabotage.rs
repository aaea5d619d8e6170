//! A host's reconciler, and the proof that the rules can fail: the real one with a single vice.

use std::fmt;

use rejoin::agents::swarm::logic::{LocalState, MonitorEvent, ProbeResult};
use rejoin::agents::swarm::manager::logic as manager;
use rejoin::agents::swarm::worker::logic as worker;
use rejoin::consul::{Observation, kv};
use rejoin::engine::{ActionInfo, Describe, Inputs, Reconciler, ServerView, Verdict};
use rejoin::model::time::Clock;

use super::world::World;
use crate::harness::{Rule, schedules};

#[derive(Clone, Copy, PartialEq)]
pub enum Vice {
    /// A worker takes its own managers for dead without asking them.
    IgnoresItsOwnManagers,
    /// A manager takes the name's owner for dead without asking it.
    IgnoresTheOwner,
    TrustsAnActiveDocker,
}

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

/// With no vice, it is the real reconciler.
pub struct Saboteur {
    pub role: Role,
    pub vice: Option<Vice>,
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

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, mut event: Event, clock: &mut Clock) {
        match (&mut event, self.vice) {
            (
                Event::Worker(worker::Event::Monitor(MonitorEvent::OwnManagersProbed(result))),
                Some(Vice::IgnoresItsOwnManagers),
            )
            | (Event::Manager(manager::Event::OwnerProbed(result)), Some(Vice::IgnoresTheOwner)) => {
                *result = ProbeResult::Silent(String::new());
            }
            _ => {}
        }
        match (&mut self.role, event) {
            (Role::Worker(real), Event::Worker(event)) => real.observe(event, clock),
            (Role::Manager(real), Event::Manager(event)) => real.observe(event, clock),
            _ => unreachable!("a host keeps its role"),
        }
    }

    fn keys(&self, view: &ServerView) -> Vec<kv::Key> {
        match &self.role {
            Role::Worker(real) => real.keys(view),
            Role::Manager(real) => real.keys(view),
        }
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        match &mut self.role {
            Role::Worker(real) => real.observe_key(key, observation),
            Role::Manager(real) => real.observe_key(key, observation),
        }
    }

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        match &mut self.role {
            Role::Worker(real) => {
                real.plan(inputs, clock).into_iter().map(Action::Worker).collect()
            }
            Role::Manager(real) => {
                real.plan(inputs, clock).into_iter().map(Action::Manager).collect()
            }
        }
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

fn is_caught(vice: Vice, rule: Rule) -> bool {
    schedules::is_caught(rule, |seed| World::run_seed(seed, Some(vice), false))
}

#[test]
fn a_leave_of_a_live_swarm_is_caught() {
    assert!(is_caught(Vice::IgnoresItsOwnManagers, Rule::NoLeaveOfALiveSwarm));
}

#[test]
fn a_takeover_from_a_live_swarm_is_caught() {
    assert!(is_caught(Vice::IgnoresTheOwner, Rule::OneOwner));
}

#[test]
fn a_join_without_evidence_is_caught() {
    assert!(is_caught(Vice::TrustsAnActiveDocker, Rule::JoinedMeansProven));
}
