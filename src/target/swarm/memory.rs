//! What a node must not forget when rejoin restarts.

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::node::{LocalState, ManagerData, Node};
use crate::disk::Format;
use crate::problem::Problem;
use crate::schedule::{Clock, Job, secs};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// We asked Docker to join, and have not seen how that ended.
    pub started_join: bool,
    pub was_manager: bool,
    /// Our ID when an operator removed us.
    pub removed_as: Option<String>,
    /// Our ID when a token that we used made us a manager.
    pub made_manager_as: Option<String>,
}

impl Format for Memory {
    const KIND: &str = "membership";
    const VERSION: u64 = 1;
}

impl Memory {
    /// `join_may_run` says that a join of ours began, or may begin, after `node` was looked at.
    pub fn learn(&mut self, node: &Node, join_may_run: bool) {
        self.was_manager |= node.manager_data == ManagerData::Present;
        match node.state {
            LocalState::Active => {
                let is_manager = node.manager_data == ManagerData::Present;
                if self.started_join || !is_manager {
                    self.made_manager_as = node.id.clone().filter(|_| is_manager);
                }
                self.started_join = false;
            }
            LocalState::Inactive if !join_may_run => self.started_join = false,
            _ => {}
        }
    }
}

/// Keeps the file in step with the memory.
#[derive(Debug)]
pub struct Kept {
    pub memory: Memory,
    saved: Memory,
    job: Job,
    pub problem: Option<Problem>,
}

impl Kept {
    pub fn new(memory: Memory) -> Self {
        Self { saved: memory.clone(), memory, job: Job::default(), problem: None }
    }

    pub fn plan(&mut self, clock: &mut Clock) -> Option<Action> {
        let is_owed = self.memory != self.saved || self.problem.is_some();
        (is_owed && self.job.start(clock)).then(|| Action::Save(self.memory.clone()))
    }

    pub fn saved(&mut self, outcome: Result<Memory, Problem>, clock: &mut Clock) {
        self.problem = outcome.map(|memory| self.saved = memory).err();
        self.job.finish(secs(if self.problem.is_some() { 2 } else { 0 }), clock);
    }

    /// The memory is on disk, or waiting would not get it there.
    pub fn is_settled(&self) -> bool {
        self.problem.is_some() || (self.memory == self.saved && !self.job.is_running())
    }
}
