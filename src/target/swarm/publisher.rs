//! On a manager: keeps the keys and the registration in step with Docker.
//!
//! Each round reads the keys, then Docker, and writes with check-and-set. A write therefore never
//! rests on older news than the value that it replaces, and several managers cannot fight.

use std::time::{Duration, Instant};

use super::action::{Action, Errand};
use super::contact::Contact;
use super::node::{Listed, Node, Swarm};
use super::records::{self, Cluster, Ledger};
use crate::consul::{KvEntry, Registration};
use crate::problem::{Problem, Reason};
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::{Policy, View};

/// Well inside the check's 10 s.
const RENEWAL: Duration = secs(3);
const PROBE_LASTS: Duration = secs(10);
const RETRY: Backoff = Backoff { first: millis(250), longest: secs(3) };
const MOST_WRITES_IN_A_ROUND: usize = 500;

#[derive(Clone, Debug)]
pub struct Reading {
    pub entries: Vec<KvEntry>,
    pub swarm: Swarm,
    pub nodes: Vec<Listed>,
}

/// Another swarm that holds our name.
#[derive(Debug)]
struct Rival {
    cluster: Cluster,
    /// The first and the last of a run of probes that found it dead.
    dead: Option<(Instant, Instant)>,
}

#[derive(Debug)]
pub struct Publisher {
    policy: Policy,
    token_key: String,
    round: Job,
    /// Read, and not yet acted on.
    reading: Option<Reading>,
    /// The swarm that the keys were last seen to name, if it is ours.
    claimed: Option<Swarm>,
    rival: Option<Rival>,
    round_problem: Option<Problem>,
    advert_job: Job,
    /// What was last sent to the agent, and whether it took it.
    sent: Option<(Registration, bool)>,
    advert_problem: Option<Problem>,
}

impl Publisher {
    pub fn new(policy: Policy, token_key: String) -> Self {
        Self {
            policy,
            token_key,
            round: Job::default(),
            reading: None,
            claimed: None,
            rival: None,
            round_problem: None,
            advert_job: Job::default(),
            sent: None,
            advert_problem: None,
        }
    }

    /// `node` is `None` while Docker does not answer.
    pub fn plan(
        &mut self,
        node: Option<&Node>,
        view: &View,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let swarm = node.and_then(|node| node.control.as_ref()?.swarm.as_ref().ok());
        if let Some(reading) = self.reading.take() {
            actions.extend(self.decide(&reading, view, clock));
        }
        if swarm.is_some() && self.round.start(clock) {
            actions.push(Action::Read);
        } else if swarm.is_none() {
            (self.rival, self.round_problem) = (None, None);
        }
        actions.extend(self.advertise(node, swarm, clock));
    }

    /// Ends the round, or carries it on with one more action.
    fn decide(&mut self, reading: &Reading, view: &View, clock: &mut Clock) -> Option<Action> {
        let Reading { entries, swarm, nodes } = reading;
        let ledger = match Ledger::new(&self.policy.selector.service, entries) {
            Ok(ledger) => ledger,
            Err(problem) => return self.fail(problem, clock),
        };
        let known = self.rival.take();
        // A key that is lost must not hand the name of a live swarm to whoever writes first.
        let owner = ledger
            .owner()
            .or_else(|| Some(known.as_ref()?.cluster.clone()))
            .or_else(|| records::other_passing_swarm(view, &swarm.id));
        if owner.is_none() && view.current.is_none() {
            self.round.retry(RETRY, Duration::ZERO, clock);
            return None;
        }
        let mut writes = ledger.changes(&self.token_key, swarm, nodes);
        self.claimed = owner.as_ref().filter(|owner| owner.id == swarm.id).map(|_| swarm.clone());
        if let Some(cluster) = owner.filter(|owner| owner.id != swarm.id) {
            let may_live =
                view.current.is_none() || records::has_passing_manager(view, &cluster.id);
            let is_current = |(_, last): &(Instant, Instant)| clock.now < *last + PROBE_LASTS;
            let dead = known
                .filter(|known| known.cluster == cluster && !may_live)
                .and_then(|known| known.dead)
                .filter(is_current);
            if dead.is_none_or(|(first, last)| last < first + self.policy.remove_after) {
                let (managers, id) = (cluster.managers.clone(), cluster.id.clone());
                self.rival = Some(Rival { cluster, dead });
                return Some(Action::Reach { errand: Errand::Rival, managers, cluster: Some(id) });
            }
        }
        if writes.is_empty() {
            self.round_problem = None;
            // Listing every node costs Docker more as the swarm grows.
            let period = secs(1) + millis(2 * nodes.len() as u64);
            self.round.finish(clock.about(period), clock);
            return None;
        }
        writes.truncate(MOST_WRITES_IN_A_ROUND);
        Some(Action::Write(writes))
    }

    fn fail(&mut self, problem: Problem, clock: &mut Clock) -> Option<Action> {
        self.round_problem = Some(problem);
        self.round.retry(RETRY, Duration::ZERO, clock);
        None
    }

    fn advertise(
        &mut self,
        node: Option<&Node>,
        swarm: Option<&Swarm>,
        clock: &mut Clock,
    ) -> Option<Action> {
        let wanted = match node {
            Some(node) => self.registration(node, swarm),
            None => self.sent.clone().map(|(last, _)| Registration {
                is_passing: false,
                note: "Docker does not answer",
                ..last
            }),
        };
        if self.advert_job.is_running() {
            return None;
        }
        if let Some((old, _)) =
            self.sent.take_if(|(old, _)| wanted.as_ref().is_none_or(|new| new.id != old.id))
        {
            // Should this fail, the check expires.
            self.advert_problem = None;
            return Some(Action::Deregister(old.id));
        }
        let wanted = wanted?;
        let unchanged = self.sent.as_ref().filter(|(last, _)| *last == wanted);
        let is_registered = unchanged.is_some_and(|(_, was_taken)| *was_taken);
        if unchanged.is_none() {
            self.advert_job.hurry(clock);
        }
        self.advert_job.start(clock).then(|| {
            self.sent = Some((wanted.clone(), false));
            Action::Advertise { registration: wanted, is_registered }
        })
    }

    /// `None` unless this is a manager of the swarm that owns the name.
    fn registration(&self, node: &Node, swarm: Option<&Swarm>) -> Option<Registration> {
        let address = node.control.as_ref()?.advertised.clone()?;
        let claimed = self
            .claimed
            .as_ref()
            .filter(|claimed| swarm.is_none_or(|swarm| swarm.id == claimed.id))?;
        let keeps_keys = swarm.is_some() && self.round_problem.is_none();
        let selector = &self.policy.selector;
        let mut meta = records::meta(
            &claimed.id,
            swarm.is_some(),
            keeps_keys.then_some(&claimed.worker_token),
        );
        meta.extend(selector.meta.iter().cloned());
        Some(Registration {
            id: format!("{}-{}", selector.service, node.id.as_ref()?),
            name: selector.service.clone(),
            address,
            tags: selector.tags.clone(),
            meta,
            is_passing: swarm.is_some(),
            note: if swarm.is_some() {
                "a manager with quorum"
            } else {
                "a manager without quorum"
            },
        })
    }

    pub fn read(&mut self, outcome: Result<Reading, Problem>, clock: &mut Clock) {
        match outcome {
            Ok(reading) => self.reading = Some(reading),
            Err(problem) => drop(self.fail(problem, clock)),
        }
    }

    pub fn wrote(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Ok(()) => self.round.finish(millis(10), clock),
            Err(problem) => drop(self.fail(problem, clock)),
        }
    }

    pub fn reached_rival(&mut self, contact: &Contact, clock: &mut Clock) {
        self.round_problem = None;
        self.round.finish(clock.about(secs(1)), clock);
        if let Some(rival) = &mut self.rival {
            let is_dead = !matches!(contact, Contact::Reached { .. });
            rival.dead =
                is_dead.then(|| (rival.dead.map_or(clock.now, |(first, _)| first), clock.now));
        }
    }

    pub fn advertised(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Ok(()) => self.advert_job.finish(clock.about(RENEWAL), clock),
            Err(_) => self.advert_job.retry(RETRY, Duration::ZERO, clock),
        }
        if let Some((_, was_taken)) = &mut self.sent {
            *was_taken = outcome.is_ok();
        }
        self.advert_problem = outcome.err();
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let rival = self.rival.as_ref().map(|rival| {
            let (service, id) = (&self.policy.selector.service, &rival.cluster.id);
            Problem::new(Reason::WrongCluster, format!("the name {service:?} belongs to another swarm, {id}"))
                .hint("Give each swarm its own service. The name passes on once that swarm has been dead for remove_after.")
        });
        [rival, self.round_problem.clone(), self.advert_problem.clone()].into_iter().flatten()
    }

    /// Whether a single pass has published all that it can.
    pub fn is_settled(&self) -> bool {
        let is_listed = self.sent.as_ref().is_some_and(|(_, was_taken)| *was_taken);
        self.problems().next().is_some() || (is_listed && !self.round.is_running())
    }
}
