//! Judges a node that is in a swarm.

use std::time::{Duration, Instant};

use super::action::{Action, Errand};
use super::contact::Contact;
use super::memory::Memory;
use super::node::{LocalState, Node};
use super::records::{self, NodeState, Publishers, Word};
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, Job, secs};
use crate::servers::{Endpoint, View};
use crate::target::{Proof, Verdict};

/// How long the managers get to publish a new node.
const WORD_PATIENCE: Duration = secs(60);
const WHILE_REACHED: Duration = secs(10);
const WHILE_SILENT: Duration = secs(2);

/// What Consul says about this node.
#[derive(Debug, Default, PartialEq)]
pub enum Heard {
    #[default]
    NotYet,
    /// Consul failed, or the word is in a format that we cannot read.
    Unavailable,
    NoWord,
    Word(Word),
}

#[derive(Debug, Default)]
pub struct Member {
    pub heard: Heard,
    /// With the managers that Docker knows.
    contact: Option<Contact>,
    contact_job: Job,
    unmentioned_since: Option<Instant>,
    stuck_since: Option<Instant>,
}

/// The best that the managers have to say.
#[derive(PartialEq)]
enum Testimony {
    Awaited,
    /// Nobody publishes, or Consul is down.
    Unavailable,
    OtherSwarm,
    NoQuorum,
    Unmentioned,
    Says(NodeState),
}

impl Member {
    /// Forgets what was known of an earlier identity.
    pub fn reset(&mut self) {
        *self = Self { contact_job: self.contact_job.clone(), ..Self::default() };
    }

    fn testimony(&self, node: &Node, view: &View) -> Testimony {
        let own = node.cluster.as_deref();
        match (Publishers::in_view(view), &self.heard) {
            _ if !view.has_heard() => Testimony::Awaited,
            (None, _) if own.is_some_and(|own| records::has_lost_quorum(view, own)) => {
                Testimony::NoQuorum
            }
            (None, _) => Testimony::Unavailable,
            (Some(live), _) if own.is_some_and(|own| own != live.cluster) => Testimony::OtherSwarm,
            (Some(live), Heard::Word(word)) if word.cluster == live.cluster => {
                Testimony::Says(word.state)
            }
            (Some(_), Heard::Word(_)) => Testimony::OtherSwarm,
            (Some(_), Heard::NoWord) => Testimony::Unmentioned,
            (Some(_), Heard::NotYet) => Testimony::Awaited,
            (Some(_), Heard::Unavailable) => Testimony::Unavailable,
        }
    }

    /// Probes the node's own managers, unless their word makes that needless.
    pub fn plan(&mut self, node: &Node, view: &View, clock: &mut Clock) -> Option<Action> {
        let testimony = self.testimony(node, view);
        let is_unmentioned = testimony == Testimony::Unmentioned;
        self.unmentioned_since =
            is_unmentioned.then(|| self.unmentioned_since.unwrap_or(clock.now));
        let is_cut_off = matches!(self.contact, Some(Contact::Foreign | Contact::Silent(_)));
        let is_listed = |known: &Endpoint| {
            view.current.as_ref().is_some_and(|found| found.healthy.contains(known))
        };
        let is_stuck = is_cut_off
            && match testimony {
                // Only a fresh word can rule out that this node was removed.
                Testimony::OtherSwarm => matches!(self.heard, Heard::NoWord | Heard::Word(_)),
                // In an error state Docker lists no managers, which does not mean that they are gone.
                Testimony::Says(NodeState::Down) => {
                    !node.known_managers.is_empty() && !node.known_managers.iter().any(is_listed)
                }
                _ => false,
            };
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(clock.now));
        if matches!(
            testimony,
            Testimony::Says(NodeState::Ready | NodeState::Removed) | Testimony::Unmentioned
        ) {
            self.contact = None;
            return None;
        }
        if self.contact.is_none() && !self.contact_job.is_running() {
            self.contact_job.hurry(clock);
        }
        self.contact_job.start(clock).then(|| Action::Reach {
            errand: Errand::Known,
            managers: node.known_managers.clone(),
            cluster: node.cluster.clone(),
        })
    }

    pub fn reached(&mut self, contact: Contact, clock: &mut Clock) {
        let period =
            if matches!(contact, Contact::Reached { .. }) { WHILE_REACHED } else { WHILE_SILENT };
        self.contact_job.finish(clock.about(period), clock);
        self.contact = Some(contact);
    }

    /// Whether the managers have removed this node, if they say either way.
    pub fn is_removed(&self, clock: &mut Clock) -> Option<bool> {
        match &self.heard {
            Heard::Word(word) => Some(word.state == NodeState::Removed),
            // The record of a removal can be lost with Consul's state.
            _ => self
                .unmentioned_since
                .filter(|since| clock.reached(*since + WORD_PATIENCE))
                .map(|_| true),
        }
    }

    /// Since when the node's own managers have been gone while Consul showed a live swarm.
    pub fn stuck_since(&self) -> Option<Instant> {
        self.stuck_since
    }

    pub fn judge(&self, node: &Node, view: &View, memory: &Memory) -> Verdict {
        let out = |reason, message: &str| Verdict::out(Problem::new(reason, message));
        let testimony = self.testimony(node, view);
        let mut verdict = match testimony {
            _ if memory.removed_as == node.id => {
                return out(Reason::NodeRemoved, "an operator removed this node");
            }
            Testimony::OtherSwarm => out(
                Reason::WrongCluster,
                "this node is in another swarm than the published one; it may have been re-created",
            ),
            _ if node.state != LocalState::Active => {
                let problem =
                    Problem::new(Reason::NodeDown, "Docker has not connected to its swarm");
                Verdict::out(problem.detail(&node.error))
            }
            Testimony::Says(NodeState::Ready) => return Verdict::joined("the managers' word"),
            Testimony::Says(_) => out(Reason::NodeDown, "the managers see this node as down"),
            Testimony::NoQuorum => out(Reason::ServersUnreachable, "the managers have no quorum"),
            Testimony::Unmentioned => {
                let problem = Problem::new(
                    Reason::NeverRegistered,
                    "the managers have yet to publish this node",
                );
                return Verdict::pending(
                    problem.hint("Wait a minute, then look at `rejoin status` on a manager."),
                );
            }
            Testimony::Awaited => return Verdict::default(),
            Testimony::Unavailable => match self.contact {
                None => return Verdict::default(),
                Some(Contact::Reached { .. }) => {
                    return Verdict::joined(
                        "local evidence only: Docker is active, and one of its managers answers",
                    );
                }
                Some(_) => Verdict { proof: Proof::Out, ..Verdict::default() },
            },
        };
        verdict.problems.extend(match &self.contact {
            Some(Contact::Foreign) => Some(Problem::new(
                Reason::WrongCluster,
                "this node's managers now serve another swarm; it was re-created",
            )),
            Some(Contact::Silent(why))
                if testimony != Testimony::OtherSwarm && !node.known_managers.is_empty() =>
            {
                Some(
                    Problem::new(
                        Reason::ServersUnreachable,
                        "every manager that this node knows is gone",
                    )
                    .detail(why),
                )
            }
            _ => None,
        });
        verdict
    }
}
