//! Finds out whether a node that Docker calls a member really is one.

use std::time::{Duration, Instant};

use super::records::{NodeRecord, NodeState, Publishers};
use super::{LocalState, ManagerProbe, Node, NodeHistory, ProbeResult, records};
use crate::engine::{Job, Proof, ServerView, Verdict};
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem, Reason};

/// How long the managers get to publish a new node.
const PUBLISH_TIMEOUT: Duration = secs(60);
const WHILE_ANSWERING: Duration = secs(10);
const WHILE_SILENT: Duration = secs(2);

/// What Consul says about this node.
#[derive(Debug, Default, PartialEq)]
pub enum OwnRecord {
    #[default]
    Pending,
    /// Consul failed, or the record is in a format that we cannot read.
    Unavailable,
    Missing,
    Found(NodeRecord),
}

#[derive(Debug, Default)]
pub struct MembershipMonitor {
    pub record: OwnRecord,
    /// With the managers that Docker knows.
    last_probe: Option<ProbeResult>,
    probe_job: Job,
    unlisted_since: Option<Instant>,
    stuck_since: Option<Instant>,
}

/// What the publishing managers say about this node.
#[derive(PartialEq)]
enum Membership {
    Pending,
    /// Nobody publishes, or Consul is down.
    Unavailable,
    InOtherCluster,
    NoQuorum,
    Unlisted,
    Recorded(NodeState),
}

impl MembershipMonitor {
    /// Forgets what was known of an earlier identity.
    pub fn reset(&mut self) {
        *self = Self { probe_job: self.probe_job.clone(), ..Self::default() };
    }

    fn membership(&self, node: &Node, view: &ServerView) -> Membership {
        let own = node.cluster.as_deref();
        match (Publishers::in_view(view), &self.record) {
            _ if !view.has_answer() => Membership::Pending,
            (None, _) if own.is_some_and(|own| records::has_lost_quorum(view, own)) => {
                Membership::NoQuorum
            }
            (None, _) => Membership::Unavailable,
            (Some(live), _) if own.is_some_and(|own| own != live.cluster) => {
                Membership::InOtherCluster
            }
            (Some(live), OwnRecord::Found(record)) if record.cluster == live.cluster => {
                Membership::Recorded(record.state)
            }
            (Some(_), OwnRecord::Found(_)) => Membership::InOtherCluster,
            (Some(_), OwnRecord::Missing) => Membership::Unlisted,
            (Some(_), OwnRecord::Pending) => Membership::Pending,
            (Some(_), OwnRecord::Unavailable) => Membership::Unavailable,
        }
    }

    /// Probes the node's own managers, unless their record makes that needless.
    pub fn plan(
        &mut self,
        node: &Node,
        view: &ServerView,
        clock: &mut Clock,
    ) -> Option<ManagerProbe> {
        let membership = self.membership(node, view);
        let is_unlisted = membership == Membership::Unlisted;
        self.unlisted_since = is_unlisted.then(|| self.unlisted_since.unwrap_or(clock.now));
        let is_cut_off =
            matches!(self.last_probe, Some(ProbeResult::OtherCluster | ProbeResult::Silent(_)));
        let is_listed = |known: &Endpoint| {
            view.current.as_ref().is_some_and(|found| found.healthy.contains(known))
        };
        let is_stuck = is_cut_off
            && match membership {
                // Only a fresh record can rule out that this node was removed.
                Membership::InOtherCluster => {
                    matches!(self.record, OwnRecord::Missing | OwnRecord::Found(_))
                }
                // In an error state Docker lists no managers, which does not mean that they are gone.
                Membership::Recorded(NodeState::Down) => {
                    !node.known_managers.is_empty() && !node.known_managers.iter().any(is_listed)
                }
                _ => false,
            };
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(clock.now));
        if matches!(
            membership,
            Membership::Recorded(NodeState::Ready | NodeState::Removed) | Membership::Unlisted
        ) {
            self.last_probe = None;
            return None;
        }
        if self.last_probe.is_none() && !self.probe_job.is_running() {
            self.probe_job.run_now(clock);
        }
        if !self.probe_job.is_due(clock) {
            return None;
        }
        self.probe_job.start(clock);
        Some(ManagerProbe { managers: node.known_managers.clone(), cluster: node.cluster.clone() })
    }

    pub fn probed(&mut self, result: ProbeResult, clock: &mut Clock) {
        let period = if result.is_reached() { WHILE_ANSWERING } else { WHILE_SILENT };
        self.probe_job.finish(clock.about(period), clock);
        self.last_probe = Some(result);
    }

    /// Whether the managers have removed this node, if they say either way.
    pub fn is_removed(&self, clock: &mut Clock) -> Option<bool> {
        match &self.record {
            OwnRecord::Found(record) => Some(record.state == NodeState::Removed),
            // The record of a removal can be lost with Consul's state.
            _ => self
                .unlisted_since
                .filter(|since| clock.reached(*since + PUBLISH_TIMEOUT))
                .map(|_| true),
        }
    }

    /// Since when the node's own managers have been gone while Consul showed a live swarm.
    pub fn stuck_since(&self) -> Option<Instant> {
        self.stuck_since
    }

    pub fn verdict(&self, node: &Node, view: &ServerView, history: &NodeHistory) -> Verdict {
        let not_joined = |reason, message: &str| Verdict::not_joined(Problem::new(reason, message));
        let membership = self.membership(node, view);
        let mut verdict = match membership {
            _ if history.removed_as == node.id => {
                return not_joined(Reason::NodeRemoved, "an operator removed this node");
            }
            Membership::InOtherCluster => not_joined(
                Reason::WrongCluster,
                "this node is in another swarm than the published one; it may have been re-created",
            ),
            _ if node.state != LocalState::Active => {
                let problem =
                    Problem::new(Reason::NodeDown, "Docker has not connected to its swarm");
                Verdict::not_joined(problem.detail(&node.error))
            }
            Membership::Recorded(NodeState::Ready) => return Verdict::joined("the managers' word"),
            Membership::Recorded(_) => {
                not_joined(Reason::NodeDown, "the managers see this node as down")
            }
            Membership::NoQuorum => {
                not_joined(Reason::ServersUnreachable, "the managers have no quorum")
            }
            Membership::Unlisted => {
                let problem = Problem::new(
                    Reason::NeverRegistered,
                    "the managers have yet to publish this node",
                );
                return Verdict::pending(
                    problem.hint("Wait a minute, then look at `rejoin status` on a manager."),
                );
            }
            Membership::Pending => return Verdict::default(),
            Membership::Unavailable => match self.last_probe {
                None => return Verdict::default(),
                Some(ProbeResult::Reached { .. }) => {
                    return Verdict::joined(
                        "local evidence only: Docker is active, and one of its managers answers",
                    );
                }
                Some(_) => Verdict { proof: Proof::NotJoined, ..Verdict::default() },
            },
        };
        verdict.problems.extend(match &self.last_probe {
            Some(ProbeResult::OtherCluster) => Some(Problem::new(
                Reason::WrongCluster,
                "this node's managers now serve another swarm; it was re-created",
            )),
            Some(ProbeResult::Silent(why))
                if membership != Membership::InOtherCluster && !node.known_managers.is_empty() =>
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
