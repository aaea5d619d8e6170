//! Joins a node that is in no swarm.

use std::time::{Duration, Instant};

use super::action::Action;
use super::approach::Approach;
use super::memory::Kept;
use super::node::Node;
use super::token::JoinToken;
use crate::problem::{Problem, Reason};
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::View;

const RETRY: Backoff = Backoff { first: millis(250), longest: secs(30) };
/// A join that we find under way may be about to succeed.
const LEFT_TO_FINISH: Duration = secs(2);

#[derive(Debug, Default)]
pub struct Join {
    job: Job,
    /// What the last attempt was made with. Something new is worth a new attempt at once.
    tried: Option<(JoinToken, u64)>,
    /// Between the decision to join and the call, while the intent is being saved.
    is_imminent: bool,
    clear_job: Job,
    unfinished_since: Option<Instant>,
    pub problem: Option<Problem>,
}

impl Join {
    pub fn may_run(&self) -> bool {
        self.is_imminent || self.job.is_running()
    }

    pub fn is_running(&self) -> bool {
        self.job.is_running() || self.clear_job.is_running()
    }

    /// Forgets the attempts so far, as the node is in a swarm or has no token.
    pub fn stand_down(&mut self) {
        (self.tried, self.is_imminent, self.unfinished_since, self.problem) =
            (None, false, None, None);
    }

    pub fn plan(
        &mut self,
        token: &JoinToken,
        view: &View,
        splay: Duration,
        approach: &mut Approach,
        kept: &mut Kept,
        clock: &mut Clock,
    ) -> Option<Action> {
        self.unfinished_since = None;
        let now_with = (token.clone(), view.revision);
        if self.tried.as_ref() != Some(&now_with) {
            self.job.hurry_within(splay, clock);
            if self.tried.as_ref().is_some_and(|(last, _)| last != token) {
                self.problem = None;
            }
            self.tried = Some(now_with);
        }
        self.is_imminent = false;
        if self.clear_job.is_running() || !self.job.is_due(clock) {
            return None;
        }
        let Some(manager) = approach.manager(clock.now).cloned() else {
            return approach.plan(view, clock);
        };
        // Saved first, so that after a crash we know that a half-done join is ours to clear.
        kept.memory.started_join = true;
        self.is_imminent = !kept.is_settled();
        if self.is_imminent || !self.job.start(clock) {
            return None;
        }
        approach.move_on();
        Some(Action::Join { manager, token: token.clone() })
    }

    /// Docker takes no new join until a failed one is cleared.
    pub fn plan_clearing(&mut self, node: &Node, kept: &Kept, clock: &mut Clock) -> Option<Action> {
        let is_ours = kept.memory.started_join && node.is_surely_no_manager();
        let since = *self.unfinished_since.get_or_insert(clock.now);
        let is_due = is_ours && !self.job.is_running() && clock.reached(since + LEFT_TO_FINISH);
        (is_due && self.clear_job.start(clock)).then_some(Action::Leave { node_id: None })
    }

    pub fn joined(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.job.retry(RETRY, Duration::ZERO, clock);
        self.problem = outcome.err();
    }

    pub fn cleared(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.clear_job.finish(LEFT_TO_FINISH, clock);
        self.problem = outcome.err().or(self.problem.take());
    }

    /// Why a join is stuck half-way, unless we are dealing with it.
    pub fn why_unfinished(&self, node: &Node, kept: &Kept) -> Option<Problem> {
        let (message, hint) = if self.job.is_running() {
            return None;
        } else if !node.is_surely_no_manager() {
            (
                "Docker's swarm is not running, and this may be a manager",
                "Look at dockerd's log. A leave would erase a manager's Raft data.",
            )
        } else if !kept.memory.started_join {
            (
                "Docker is stuck in a join that rejoin did not start",
                "Run `docker swarm leave`. rejoin then joins afresh.",
            )
        } else {
            ("the last join did not finish", "rejoin clears it, and tries the next manager.")
        };
        Some(Problem::new(Reason::NodeDown, message).hint(hint).detail(&node.error))
    }
}
