//! Finds out whether a node that Docker calls a member really is one.

use std::time::{Duration, Instant};

use super::listing::{self, Publishers};
use super::records::{NodeRecord, NodeState};
use super::{LocalState, ManagerProbe, Node, ProbeResult, quorum};
use crate::engine::{Job, Proof, ServerView, Verdict};
use crate::model::text::some_of;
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
    stuck: Option<(Stuck, Instant)>,
}

/// Why a node whose own managers are gone cannot reach the live swarm by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    /// The swarm is its own, and all its managers have been replaced.
    ManagersReplaced,
    InOtherSwarm,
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
            (None, _) if own.is_some_and(|own| listing::has_lost_quorum(view, own)) => {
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
        let is_listed = |known: &Endpoint| {
            view.current.as_ref().is_some_and(|found| found.healthy.contains(known))
        };
        // Only a fresh record can rule out that this node was removed.
        let has_record = matches!(self.record, OwnRecord::Missing | OwnRecord::Found(_));
        // In an error state Docker lists no managers, which does not mean that they are gone.
        let knows_only_unlisted =
            !node.known_managers.is_empty() && !node.known_managers.iter().any(is_listed);
        let stuck = match membership {
            _ if !self.is_cut_off() => None,
            Membership::InOtherCluster if has_record => Some(Stuck::InOtherSwarm),
            Membership::Recorded(NodeState::Down) if knows_only_unlisted => {
                Some(Stuck::ManagersReplaced)
            }
            _ => None,
        };
        let unchanged = self.stuck.filter(|(before, _)| Some(*before) == stuck);
        self.stuck = unchanged.or(stuck.map(|stuck| (stuck, clock.now)));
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

    /// None of the managers that the node knows answers as its swarm.
    fn is_cut_off(&self) -> bool {
        matches!(self.last_probe, Some(ProbeResult::OtherCluster | ProbeResult::Silent(_)))
    }

    pub fn found_record(&self) -> Option<&NodeRecord> {
        match &self.record {
            OwnRecord::Found(record) => Some(record),
            _ => None,
        }
    }

    /// Since when the node's own managers have been gone while Consul showed a live swarm.
    pub fn stuck(&self) -> Option<(Stuck, Instant)> {
        self.stuck
    }

    /// `after_leave` says what follows a leave by hand.
    pub fn verdict(
        &self,
        node: &Node,
        view: &ServerView,
        after_leave: &str,
        clock: &mut Clock,
    ) -> Verdict {
        let not_joined = |reason, message: &str| Verdict::not_joined(Problem::new(reason, message));
        let membership = self.membership(node, view);
        let mut verdict = match membership {
            Membership::InOtherCluster => not_joined(
                Reason::WrongCluster,
                "this node is not in the published swarm; the swarm may have been re-created",
            ),
            Membership::NoQuorum => {
                let cluster = node.cluster.as_deref().unwrap_or_default();
                Verdict::not_joined(quorum::why_no_leader(
                    "the managers have no quorum",
                    view,
                    cluster,
                ))
            }
            _ if node.state != LocalState::Active => {
                let problem =
                    Problem::new(Reason::NodeDown, "Docker has not connected to its swarm");
                Verdict::not_joined(problem.detail(&node.error))
            }
            Membership::Recorded(NodeState::Ready) => {
                let problems = Vec::from_iter(self.duplicate(after_leave));
                return Verdict {
                    problems,
                    ..Verdict::joined("the managers see this node as ready")
                };
            }
            Membership::Recorded(_) => {
                not_joined(Reason::NodeDown, "the managers see this node as down")
            }
            Membership::Unlisted => return self.unlisted(after_leave, clock),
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
                "this node's managers now belong to another swarm, because the swarm was \
                 re-created",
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
        verdict.problems.extend(self.duplicate(after_leave));
        verdict
    }

    /// A missing key is never taken for a removal, because Consul may have lost it.
    fn unlisted(&self, after_leave: &str, clock: &mut Clock) -> Verdict {
        let problem =
            Problem::new(Reason::NeverRegistered, "the managers have not published this node yet");
        if self.unlisted_since.is_some_and(|since| clock.reached(since + PUBLISH_TIMEOUT)) {
            return Verdict::not_joined(problem.hint(format!(
                "Look at `rejoin status` on a manager. If `docker node ls` does not list this node, run `docker swarm leave` here. {after_leave}"
            )));
        }
        Verdict::pending(problem.hint("Wait a minute, then look at `rejoin status` on a manager."))
    }

    fn duplicate(&self, after_leave: &str) -> Option<Problem> {
        let hosts = &self.found_record().filter(|record| !record.hosts.is_empty())?.hosts;
        let message = format!("several hosts use this node's ID: {}", some_of(hosts));
        let hint = format!("Run `docker swarm leave` on the clone. {after_leave}");
        Some(Problem::new(Reason::DuplicateNode, message).hint(hint))
    }
}
