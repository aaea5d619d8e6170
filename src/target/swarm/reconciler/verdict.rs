//! What to report.

use super::SwarmReconciler;
use crate::problem::{Problem, Reason};
use crate::servers::View;
use crate::target::swarm::node::{LocalState, Look, ManagerData, Node};
use crate::target::swarm::publisher::Publisher;
use crate::target::swarm::records::Publishers;
use crate::target::{Proof, Scene, Verdict};

impl SwarmReconciler {
    pub(super) fn report(&self, scene: Scene) -> Verdict {
        let mut verdict = match &self.look {
            None => Verdict::default(),
            Some(Look::Absent(problem)) => Verdict::out(problem.clone()),
            Some(Look::Hidden(problem)) => {
                Verdict { proof: Proof::Hidden, ..Verdict::out(problem.clone()) }
            }
            Some(Look::Seen(node)) => self.judge(node, scene.view),
        };
        if self
            .node()
            .is_some_and(|node| node.id.is_some() && node.id == self.kept.memory.made_manager_as)
        {
            let message = "the token was a manager token, and made this host a manager";
            verdict.problems.push(Problem::new(Reason::JoinedAsManager, message));
        }
        verdict.problems.extend(self.kept.problem.clone());
        verdict.problems.extend(self.publisher.iter().flat_map(Publisher::problems));
        Verdict {
            prepared: true,
            settled: verdict.proof != Proof::Pending && !self.has_work(scene),
            ..verdict
        }
    }

    fn judge(&self, node: &Node, view: &View) -> Verdict {
        let out = |reason, message| Verdict::out(Problem::new(reason, message));
        match (node.state, &node.control) {
            (LocalState::Locked, _) => out(Reason::SwarmLocked, "Docker's swarm is locked"),
            (LocalState::Inactive, _) if self.publisher.is_some() => {
                out(Reason::NotAManager, "publish is set, and this host is in no swarm")
            }
            (LocalState::Inactive, _) if node.manager_data == ManagerData::Present => {
                let message =
                    "Docker is in no swarm, but holds a manager's data that a join could erase";
                let hint =
                    "Finish restoring that swarm, or move the swarm folder out of Docker's data.";
                Verdict::out(Problem::new(Reason::NodeDown, message).hint(hint))
            }
            (_, Some(control)) => match &control.swarm {
                Ok(_) => Verdict::joined("this host is a manager with quorum"),
                Err(why) => Verdict::out(
                    Problem::new(Reason::ServersUnreachable, "this manager has no quorum")
                        .detail(why),
                ),
            },
            _ if node.id.is_none() || node.state == LocalState::Inactive => {
                self.why_outside(node, view)
            }
            _ => self.judge_member(node, view),
        }
    }

    fn why_outside(&self, node: &Node, view: &View) -> Verdict {
        let mut problems: Vec<Problem> = self.supply.obstacles(view).collect();
        problems.extend(self.join.problem.clone().or(self.approach.problem()));
        problems.extend(
            node.is_unfinished_join().then(|| self.join.why_unfinished(node, &self.kept)).flatten(),
        );
        if problems.is_empty() && view.problem.is_none() {
            let problem =
                Problem::new(Reason::NeverRegistered, "this host has yet to join the swarm");
            problems.push(
                problem.hint("Check that the daemon runs, and is not paused or only observing."),
            );
        }
        Verdict { proof: Proof::Out, problems, ..Verdict::default() }
    }

    fn judge_member(&self, node: &Node, view: &View) -> Verdict {
        let mut verdict = self.member.judge(node, view, &self.kept.memory);
        if self.member.stuck_since().is_some() && self.kept.memory.removed_as != node.id {
            match (
                self.leave.bar(node, &self.kept.memory),
                verdict.problems.iter_mut().min_by_key(|one| one.reason),
            ) {
                (Some(bar), Some(first)) => first.hint = bar.to_owned(),
                _ => verdict
                    .problems
                    .extend(self.supply.obstacles(view).chain(self.leave.problem.clone())),
            }
        }
        // Where nobody publishes, the key is not needed.
        verdict
            .problems
            .extend(self.word_problem.clone().filter(|_| Publishers::in_view(view).is_some()));
        verdict
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, scene: Scene) -> bool {
        let Some(node) = self.node() else { return false };
        if let Some(publisher) = &self.publisher {
            let has_quorum = node.control.as_ref().is_some_and(|control| control.swarm.is_ok());
            return scene.may_act && has_quorum && !publisher.is_settled();
        }
        let could_join = scene.may_act
            && !scene.view.servers.is_empty()
            && self.join.problem.is_none()
            && self.approach.problem().is_none();
        let is_outside = node.state == LocalState::Inactive;
        self.join.is_running()
            || (scene.may_act && !self.kept.is_settled())
            || (is_outside
                && self.supply.fitting(scene.view).is_none_or(|token| token.is_ok() && could_join))
    }
}
