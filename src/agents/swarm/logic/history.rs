//! What a node must not forget when rejoin restarts.

use serde::{Deserialize, Serialize};

use super::records::Cluster;
use super::{LocalState, ManagerData, Node};
use crate::model::{Endpoint, StateFormat};

/// The hint for a stuck node of which [`NodeHistory::may_be_manager`] is true.
pub const MANAGER_NEVER_LEAVES: &str = "This host is, was or may be a manager, so rejoin never \
    leaves its swarm. Back up its data, then run `docker swarm leave`.";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeHistory {
    /// We asked Docker to join, and have not seen how that ended.
    pub started_join: bool,
    pub was_manager: bool,
    /// Our ID when an operator removed us.
    pub removed_as: Option<String>,
    /// Our ID when a token that we used made us a manager.
    pub made_manager_as: Option<String>,
    /// What this manager is, for when Docker cannot say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<ManagerIdentity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<NameHistory>,
    /// The fingerprint of the list at the last repair, until the node has joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_with: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagerIdentity {
    pub node: String,
    pub cluster: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Endpoint>,
}

/// Who had the service's name when a manager last looked. It outlives a loss of Consul's keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameHistory {
    pub service: String,
    pub owner: Cluster,
}

impl StateFormat for NodeHistory {
    const KIND: &str = "membership";
    const VERSION: u64 = 1;
}

impl NodeHistory {
    pub fn may_be_manager(&self, node: &Node) -> bool {
        self.was_manager || !node.is_surely_a_worker()
    }

    pub fn name_of(&self, service: &str) -> Option<&NameHistory> {
        self.name.as_ref().filter(|name| name.service == service)
    }

    /// `change_may_run` says that a join of ours began, or may begin, after `node` was
    /// read. `joins_as_manager` says that a manager token is no mistake on this host.
    pub fn learn(&mut self, node: &Node, change_may_run: bool, joins_as_manager: bool) {
        let has_manager_data = node.manager_data == ManagerData::Present;
        self.was_manager |= has_manager_data;
        match node.state {
            LocalState::Active => {
                if self.started_join || !has_manager_data {
                    let is_mistake = has_manager_data && !joins_as_manager;
                    self.made_manager_as = node.id.clone().filter(|_| is_mistake);
                }
                self.started_join = false;
            }
            LocalState::Inactive if !change_may_run => self.started_join = false,
            _ => {}
        }
        let is_no_manager = node.state == LocalState::Inactive
            || node.manager_data == ManagerData::None
            || (node.state == LocalState::Active && node.control.is_none());
        let cluster = node.swarm().map(|swarm| &swarm.id).or(node.cluster.as_ref());
        if is_no_manager {
            self.manager = None;
        } else if let (Some(id), Some(cluster), true) = (&node.id, cluster, has_manager_data) {
            let advertised = node.control.as_ref().and_then(|it| it.advertised.clone());
            let address = advertised.or(self.manager.take().and_then(|before| before.address));
            self.manager =
                Some(ManagerIdentity { node: id.clone(), cluster: cluster.clone(), address });
        }
    }
}
