//! Follows the local node: what Docker says, what the managers say, and what must be remembered.

use std::time::{Duration, Instant};

use super::listing::Publishers;
use super::membership::{MembershipMonitor, OwnRecord};
use super::records::NodeState;
use super::{
    Action, LocalState, Node, NodeCertificate, NodeHistory, NodeReading, Stuck, quorum, records,
};
use crate::consul::{Observation, kv};
use crate::engine::{Job, Persisted, Plan, Proof, ServerView, Verdict};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Problem, Reason};

/// While the node is not active, something is about to happen to it.
const WHILE_CHANGING: Duration = millis(500);
/// How long Docker may take to show a join that an earlier process asked for.
const CHANGE_SHOWS_WITHIN: Duration = secs(5);

/// Whether the reading shows what our last call has done to the node. One that failed may have done
/// something too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Freshness {
    Current,
    /// The read under way began before that call ended, so it is thrown away.
    ReadOutdated,
    /// Ends with the next read.
    AwaitingRead,
}

#[derive(Debug)]
pub struct NodeMonitor {
    pub service: String,
    /// How often an active node is read.
    period: Duration,
    /// With `bootstrap`, a manager token is no mistake.
    joins_as_manager: bool,
    reading: Option<NodeReading>,
    read_job: Job,
    freshness: Freshness,
    first_read_at: Option<Instant>,
    pub history: Persisted<NodeHistory>,
    pub membership: MembershipMonitor,
    record_problem: Option<Problem>,
}

impl NodeMonitor {
    pub fn new(
        service: &str,
        period: Duration,
        history: Option<NodeHistory>,
        joins_as_manager: bool,
    ) -> Self {
        Self {
            service: service.to_owned(),
            period,
            joins_as_manager,
            reading: None,
            read_job: Job::default(),
            freshness: Freshness::AwaitingRead,
            first_read_at: None,
            history: Persisted::new(history),
            membership: MembershipMonitor::default(),
            record_problem: None,
        }
    }

    pub fn has_reading(&self) -> bool {
        self.reading.is_some()
    }

    pub fn node(&self) -> Option<&Node> {
        self.reading.as_ref()?.node()
    }

    /// The node, if it was read after our last call to change it.
    pub fn current_node(&self) -> Option<&Node> {
        self.node().filter(|_| self.freshness == Freshness::Current)
    }

    pub fn has_hung_for(&self, span: Duration, clock: &mut Clock) -> bool {
        self.read_job.has_run_for(span, clock)
    }

    /// Why, and since when, the node has had no way into the live swarm. A removed one wants none,
    /// and one whose certificate has expired has another cause.
    pub fn stuck(&self) -> Option<(Stuck, Instant)> {
        let is_member =
            |it: &Node| it.is_plain_member() && it.certificate != NodeCertificate::Expired;
        let is_member = self.node().is_some_and(is_member) && !self.was_removed();
        self.membership.stuck().filter(|_| is_member)
    }

    /// Whether the live swarm's managers say that `prune_after` removed this node.
    pub fn was_pruned(&self, view: &ServerView) -> bool {
        let record = self.membership.found_record().filter(|record| record.pruned);
        record
            .zip(Publishers::in_view(view))
            .is_some_and(|(record, live)| record.cluster == live.cluster)
    }

    pub fn was_removed(&self) -> bool {
        self.node()
            .is_some_and(|node| node.id.is_some() && node.id == self.history.get().removed_as)
    }

    /// The key with the managers' record of this node. A manager with quorum needs none.
    pub fn key(&self) -> Option<String> {
        let node = self.node().filter(|node| node.swarm().is_none())?;
        Some(records::node_key(&self.service, node.id.as_ref()?))
    }

    pub fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        if self.key().as_deref() != Some(key) {
            return;
        }
        self.record_problem = observation.problem().cloned();
        self.membership.record = match observation.fresh() {
            Some(Some(value)) => {
                records::decode(value).map_or(OwnRecord::Unavailable, OwnRecord::Found)
            }
            Some(None) => OwnRecord::Missing,
            None => OwnRecord::Unavailable,
        };
    }

    /// `change_may_run` says that a join of ours is under way, or about to be.
    pub fn node_read(&mut self, reading: NodeReading, change_may_run: bool, clock: &mut Clock) {
        let is_active = reading.node().is_some_and(|node| node.state == LocalState::Active);
        self.read_job
            .finish(clock.about(if is_active { self.period } else { WHILE_CHANGING }), clock);
        if self.freshness == Freshness::ReadOutdated {
            self.freshness = Freshness::AwaitingRead;
            return;
        }
        self.freshness = Freshness::Current;
        if let Some(node) = reading.node() {
            let first_read_at = *self.first_read_at.get_or_insert(clock.now);
            let change_may_run = change_may_run || clock.now < first_read_at + CHANGE_SHOWS_WITHIN;
            let as_manager = self.joins_as_manager;
            self.history.update(|history| history.learn(node, change_may_run, as_manager), clock);
        }
        let old_key = self.key();
        self.reading = Some(reading);
        if self.key() != old_key {
            self.membership.reset();
            self.record_problem = None;
        }
    }

    /// After an init, a join or a leave that succeeded, nothing that we knew of the node holds.
    pub fn changed(&mut self, has_succeeded: bool, clock: &mut Clock) {
        if has_succeeded {
            self.reading = None;
            self.membership.reset();
        }
        self.freshness = match self.read_job.is_running() {
            true => Freshness::ReadOutdated,
            false => Freshness::AwaitingRead,
        };
        self.read_job.run_now(clock);
    }

    pub fn plan(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        plan.start_if_due(&mut self.read_job, clock, || Action::ReadNode);
        let Some(node) = self.reading.as_ref().and_then(NodeReading::node) else { return };
        if node.is_plain_member() {
            plan.extend(self.membership.plan(node, view, clock).map(Action::ProbeOwnManagers));
        }
        if let Some(record) = self.membership.found_record() {
            let was_removed = record.state == NodeState::Removed && !record.pruned;
            let removed_as = node.id.clone().filter(|_| was_removed);
            self.history.update(|history| history.removed_as = removed_as, clock);
        }
    }

    /// `why_outside` explains a node that is in no swarm, which depends on the host's role.
    /// `would_join` says whether rejoin would join it, once it is in none.
    pub fn verdict(
        &self,
        view: &ServerView,
        why_outside: impl FnOnce(&Node) -> Vec<Problem>,
        would_join: bool,
        clock: &mut Clock,
    ) -> Verdict {
        let after_leave = after_leave(would_join);
        let mut verdict = match &self.reading {
            None => Verdict::default(),
            Some(NodeReading::Unreachable(problem)) => Verdict::not_joined(problem.clone()),
            Some(NodeReading::Denied(problem)) => {
                Verdict { proof: Proof::Unobservable, ..Verdict::not_joined(problem.clone()) }
            }
            Some(NodeReading::Read(node)) => match (node.state, &node.control) {
                _ if self.was_removed() && node.swarm().is_none() => {
                    let hint = format!(
                        "To bring this host back, run `docker swarm leave` on it. {after_leave}"
                    );
                    let problem =
                        Problem::new(Reason::NodeRemoved, "an operator removed this node");
                    Verdict::not_joined(problem.hint(hint))
                }
                _ if self.membership.found_record().is_some_and(|record| record.pruned) => {
                    let hint = format!(
                        "If it does not join again, run `docker swarm leave --force` on it. \
                         {after_leave}"
                    );
                    let message = "the managers pruned this node while it was down";
                    Verdict::not_joined(Problem::new(Reason::NodeRemoved, message).hint(hint))
                }
                (LocalState::Locked, _) => Verdict::not_joined(Problem::new(
                    Reason::SwarmLocked,
                    "Docker's swarm is locked",
                )),
                (_, Some(control)) => quorum::verdict(node, control, view),
                _ if node.certificate == NodeCertificate::Expired => {
                    let hint = match self.history.get().may_be_manager(node) {
                        true => "Check this host's clock. Then follow \"An expired certificate\" in the runbook.".into(),
                        false => format!("Check this host's clock. Then run `docker swarm leave`. {after_leave}"),
                    };
                    let problem = Problem::new(
                        Reason::TlsFailed,
                        "this node's swarm certificate has expired",
                    );
                    Verdict::not_joined(problem.hint(hint).detail(&node.error))
                }
                _ if node.is_outside() => not_joined(why_outside(node), view),
                _ => self.member_verdict(node, view, after_leave, clock),
            },
        };
        let id = self.node().and_then(|node| node.id.as_ref());
        if id.is_some() && id == self.history.get().made_manager_as.as_ref() {
            let message = "the token was a manager token, and made this host a manager";
            verdict.problems.push(Problem::new(Reason::JoinedAsManager, message));
        }
        verdict.problems.extend(self.history.problem().cloned());
        // Docker does not wait for any file of ours.
        Verdict { prepared: true, node_id: id.cloned(), ..verdict }
    }

    fn member_verdict(
        &self,
        node: &Node,
        view: &ServerView,
        after_leave: &str,
        clock: &mut Clock,
    ) -> Verdict {
        let mut verdict = self.membership.verdict(node, view, after_leave, clock);
        // Where nobody publishes, the key is not needed.
        verdict
            .problems
            .extend(self.record_problem.clone().filter(|_| Publishers::in_view(view).is_some()));
        verdict
    }

    /// Why a join is stuck half-way, if it is.
    pub fn why_unfinished(&self, node: &Node, would_join: bool) -> Option<Problem> {
        let by_hand = format!("Run `docker swarm leave`. {}", after_leave(would_join));
        let (message, hint) = if !node.is_unfinished_join() {
            return None;
        } else if !node.is_surely_a_worker() {
            (
                "Docker's swarm is not running, and this may be a manager",
                "Look at dockerd's log. Do not run `docker swarm leave`: it erases a \
                 manager's Raft data.",
            )
        } else if !self.history.get().started_join {
            ("Docker is stuck in a join that rejoin did not start", by_hand.as_str())
        } else if would_join {
            (
                "the last join did not finish",
                "rejoin cancels that join, and tries the next manager.",
            )
        } else {
            ("the last join did not finish", by_hand.as_str())
        };
        Some(Problem::new(Reason::NodeDown, message).hint(hint).detail(&node.error))
    }
}

/// The end of a hint that asks for `docker swarm leave`.
pub fn after_leave(would_join: bool) -> &'static str {
    match would_join {
        true => "rejoin then joins it as a new node.",
        false => "Then join it with `docker swarm join`.",
    }
}

fn not_joined(mut problems: Vec<Problem>, view: &ServerView) -> Verdict {
    if problems.is_empty() && view.problem.is_none() {
        let problem =
            Problem::new(Reason::NeverRegistered, "this host has not joined the swarm yet");
        problems.push(problem.hint(
            "Check that the rejoin daemon is running, is not paused, and does not have \
             observe_only set.",
        ));
    }
    Verdict { proof: Proof::NotJoined, problems, ..Verdict::default() }
}
