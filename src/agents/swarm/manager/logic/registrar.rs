//! Keeps this manager registered with the local Consul agent.

use std::time::Duration;

use super::Action;
use super::publisher::Publisher;
use crate::agents::swarm::logic::listing::Meta;
use crate::agents::swarm::logic::{LocalState, ManagerData, Node};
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
        node: Option<&Node>,
        publisher: &Publisher,
        clock: &mut Clock,
    ) -> Option<Action> {
        if self.job.is_running() {
            return None;
        }
        let failing = |note| {
            self.last_sent.clone().map(|last| Registration { is_passing: false, note, ..last })
        };
        let wanted = match node {
            None => failing("Docker does not answer"),
            Some(node) if node.state == LocalState::Locked => failing("a locked manager"),
            Some(node) if is_starting(node) => failing("a manager whose swarm is not running"),
            Some(node) => self.registration(node, publisher),
        };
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
    fn registration(&self, node: &Node, publisher: &Publisher) -> Option<Registration> {
        let address = node.control.as_ref()?.advertised.clone()?;
        let has_quorum = node.swarm().is_some();
        let owned = publisher.ownership.owned();
        let cluster = match node.swarm() {
            Some(swarm) => &owned.filter(|owned| owned.id == swarm.id)?.id,
            // Without a quorum there are no rounds, so this may be from before our start.
            None => (owned.map(|owned| &owned.id))
                .or(node.cluster.as_ref().filter(|id| publisher.ownership.was_with(id)))?,
        };
        let keeps_keys = has_quorum && !publisher.is_failing();
        let meta = Meta {
            cluster,
            node: node.id.as_ref()?,
            has_quorum,
            token: owned.filter(|_| keeps_keys).map(|owned| &owned.worker_token),
            has_two_leaders: publisher.two_leaders.is_confirmed(),
            withholds_token: publisher.withholds_token(),
        };
        let mut meta = meta.pairs();
        meta.extend(self.selector.meta.iter().cloned());
        Some(Registration {
            id: format!("{}-{}", self.selector.service, node.id.as_ref()?),
            name: self.selector.service.clone(),
            address,
            tags: self.selector.tags.clone(),
            meta,
            is_passing: has_quorum,
            note: if has_quorum { "a manager with quorum" } else { "a manager without quorum" },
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

fn is_starting(node: &Node) -> bool {
    matches!(node.state, LocalState::Pending | LocalState::Error)
        && node.control.is_none()
        && node.manager_data == ManagerData::Present
}
