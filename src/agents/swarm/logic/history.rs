//! What a node must not forget when rejoin restarts.

use serde::{Deserialize, Serialize};

use super::{LocalState, ManagerData, Node};
use crate::model::StateFormat;

/// The hint for a stuck node of which [`NodeHistory::may_be_manager`] is true.
pub const MANAGER_NEVER_LEAVES: &str = "rejoin never leaves on a host that is, was or may be a manager. \
    Save its data, then run `docker swarm leave`.";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeHistory {
    /// We asked Docker to join, and have not seen how that ended.
    pub started_join: bool,
    pub was_manager: bool,
    /// Our ID when an operator removed us.
    pub removed_as: Option<String>,
    /// Our ID when a token that we used made us a manager.
    pub made_manager_as: Option<String>,
}

impl StateFormat for NodeHistory {
    const KIND: &str = "membership";
    const VERSION: u64 = 1;
}

impl NodeHistory {
    pub fn may_be_manager(&self, node: &Node) -> bool {
        self.was_manager || !node.is_surely_a_worker()
    }

    /// `join_may_run` says that a join of ours began, or may begin, after `node` was read.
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
