//! Keeps this manager registered with the local Consul agent.

use std::time::Duration;

use super::Action;
use super::publisher::Publisher;
use crate::agents::swarm::logic::listing::{ManagerState, Meta};
use crate::agents::swarm::logic::{LocalState, ManagerIdentity, Node};
use crate::consul::Registration;
use crate::engine::Job;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Selector};

/// Well inside the check's 10 s.
const RENEWAL: Duration = secs(3);
const RETRY: Backoff = Backoff { first: millis(250), max: secs(3) };

#[derive(Debug)]
pub struct Registrar {
    selector: Selector,
    job: Job,
    last_sent: Option<Registration>,
    was_accepted: bool,
    pub problem: Option<Problem>,
}

impl Registrar {
    pub fn new(selector: Selector) -> Self {
        Self { selector, job: Job::default(), last_sent: None, was_accepted: false, problem: None }
    }

    /// `node` is `None` while Docker does not answer.
    pub fn plan(
        &mut self,
        manager: Option<&ManagerIdentity>,
        node: Option<&Node>,
        publisher: &Publisher,
        clock: &mut Clock,
    ) -> Option<Action> {
        if self.job.is_running() {
            return None;
        }
        let wanted = manager.and_then(|manager| self.registration(manager, node, publisher));
        let old_id = self.last_sent.as_ref().map(|old| old.id.clone());
        if let Some(id) = old_id.filter(|id| wanted.as_ref().is_none_or(|new| new.id != *id)) {
            // Should this fail, the check expires.
            (self.last_sent, self.was_accepted, self.problem) = (None, false, None);
            return Some(Action::Deregister(id));
        }
        let registration = wanted?;
        let is_unchanged = self.last_sent.as_ref() == Some(&registration);
        if is_unchanged && !self.job.is_due(clock) {
            return None;
        }
        let is_registered = is_unchanged && self.was_accepted;
        self.job.start(clock);
        (self.last_sent, self.was_accepted) = (Some(registration.clone()), false);
        Some(Action::Register { registration, is_registered })
    }

    /// `None` unless this is a manager of the swarm that owns the name.
    fn registration(
        &self,
        manager: &ManagerIdentity,
        node: Option<&Node>,
        publisher: &Publisher,
    ) -> Option<Registration> {
        let (state, note) = match node {
            Some(node) if node.swarm().is_some() => (ManagerState::Quorum, "a manager with quorum"),
            Some(node) if node.control.is_some() => {
                (ManagerState::NoQuorum, "a manager without quorum")
            }
            Some(node) if node.state == LocalState::Locked => {
                (ManagerState::Locked, "a locked manager")
            }
            _ => (ManagerState::Unavailable, "a manager whose swarm is not running"),
        };
        let is_passing = state == ManagerState::Quorum;
        let owned = publisher.ownership.owned().filter(|owned| owned.id == manager.cluster);
        // Without a quorum there are no rounds, so the history must do.
        if owned.is_none() && (is_passing || !publisher.ownership.was_with(&manager.cluster)) {
            return None;
        }
        let keeps_keys = is_passing && !publisher.is_failing();
        let meta = Meta {
            cluster: &manager.cluster,
            node: &manager.node,
            state,
            token: owned.filter(|_| keeps_keys).map(|owned| &owned.worker_token),
            has_two_leaders: publisher.two_leaders.is_confirmed(),
            withholds_token: publisher.withholds_token(),
        };
        let mut meta = meta.pairs();
        meta.extend(self.selector.meta.iter().cloned());
        Some(Registration {
            id: format!("{}-{}", self.selector.service, manager.node),
            name: self.selector.service.clone(),
            address: manager.address.clone()?,
            tags: self.selector.tags.clone(),
            meta,
            is_passing,
            note,
        })
    }

    pub fn registered(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Ok(()) => self.job.finish(clock.about(RENEWAL), clock),
            Err(_) => self.job.retry(RETRY, Duration::ZERO, clock),
        }
        self.was_accepted = outcome.is_ok();
        self.problem = outcome.err();
    }

    pub fn is_registered(&self) -> bool {
        self.was_accepted
    }
}
