//! What the local Docker is, as far as its swarm goes.

use std::fmt;
use std::path::PathBuf;

use serde::Deserialize;

use super::JoinToken;
use crate::model::{Endpoint, Problem, Reason};

#[derive(Clone, Debug)]
pub enum NodeReading {
    Read(Box<Node>),
    Unreachable(Problem),
    Denied(Problem),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub state: LocalState,
    /// Docker's own words for an error state.
    pub error: String,
    pub id: Option<String>,
    pub cluster: Option<String>,
    pub hostname: String,
    pub certificate: NodeCertificate,
    pub known_managers: Vec<Endpoint>,
    pub data_folder: PathBuf,
    pub manager_data: ManagerData,
    /// Present on a working manager.
    pub control: Option<Control>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LocalState {
    #[default]
    Inactive,
    Pending,
    Active,
    Locked,
    #[serde(other)]
    Error,
}

/// A host with one on its disk is in a swarm, whatever Docker says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeCertificate {
    #[default]
    None,
    Present,
    Expired,
}

/// A manager in error state looks like a worker in the API, and a leave erases its Raft data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ManagerData {
    None,
    Present,
    /// We cannot see Docker's data folder.
    #[default]
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Control {
    pub advertised: Option<Endpoint>,
    /// Without quorum, Docker's reason.
    pub swarm: Result<Swarm, String>,
    /// The Raft group. It is empty without quorum.
    pub managers: Vec<ListedNode>,
    /// It is the only manager, and neither we nor any node can reach it at `advertised`.
    pub is_unreached: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swarm {
    pub id: String,
    pub worker_token: JoinToken,
}

/// A node as the managers see it.
#[derive(Clone, Debug, Default)]
pub struct ListedNode {
    pub id: String,
    /// `None` for the moment after an election when the leader has yet to hear from it.
    pub is_ready: Option<bool>,
    pub hostname: String,
    /// The IP address that it last connected from.
    pub address: String,
    /// Its role is `manager`. It may take a moment to join or leave the Raft group.
    pub is_promoted: bool,
    pub is_drained: bool,
    pub manager: Option<ListedManager>,
}

/// A member of the Raft group.
#[derive(Clone, Debug)]
pub struct ListedManager {
    pub address: Option<Endpoint>,
    pub is_reachable: bool,
    pub is_leader: bool,
}

impl ListedNode {
    pub fn is_reachable_manager(&self) -> bool {
        self.manager.as_ref().is_some_and(|manager| manager.is_reachable)
    }

    /// Docker calls a dead manager reachable if a rebuilt host answers at its address.
    pub fn is_live_manager(&self) -> bool {
        self.is_reachable_manager() && self.is_ready != Some(false)
    }
}

impl NodeReading {
    /// A Docker that is stopping says `inactive`, just as a blank one does.
    pub fn of(node: Node) -> Self {
        if node.state != LocalState::Inactive || node.certificate == NodeCertificate::None {
            return Self::Read(Box::new(node));
        }
        let message = "Docker has a node certificate on disk, but is not running its swarm";
        let hint =
            "If Docker is stopping or starting, wait. Otherwise restart it, and look at its log.";
        Self::Unreachable(Problem::new(Reason::AgentUnreachable, message).hint(hint))
    }

    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Read(node) => Some(node),
            Self::Unreachable(_) | Self::Denied(_) => None,
        }
    }
}

impl fmt::Display for NodeReading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(node) => write!(f, "{:?}, with the ID {:?}", node.state, node.id),
            Self::Unreachable(problem) | Self::Denied(problem) => problem.fmt(f),
        }
    }
}

impl Node {
    /// Present on a manager with quorum.
    pub fn swarm(&self) -> Option<&Swarm> {
        self.control.as_ref()?.swarm.as_ref().ok()
    }

    /// It has an identity in a swarm, and is neither locked nor a working manager.
    pub fn is_plain_member(&self) -> bool {
        !self.is_outside() && self.control.is_none() && self.state != LocalState::Locked
    }

    /// It has no identity in any swarm.
    pub fn is_outside(&self) -> bool {
        self.state == LocalState::Inactive
            || (self.id.is_none() && self.certificate == NodeCertificate::None)
    }

    pub fn is_surely_a_worker(&self) -> bool {
        self.control.is_none() && self.manager_data == ManagerData::None
    }

    /// Why a node that is in no swarm must not be joined to one, or create one. Docker clears its
    /// swarm folder when that fails, and the folder may hold a restored backup.
    pub fn why_untouchable(&self) -> Option<Problem> {
        match self.manager_data {
            ManagerData::None => None,
            ManagerData::Present => {
                let message =
                    "Docker is not in a swarm, but has a manager's data that a join could erase";
                let hint = "Finish restoring that swarm, or move the swarm folder out of \
                            Docker's data folder and restart Docker.";
                Some(Problem::new(Reason::NodeDown, message).hint(hint))
            }
            ManagerData::Unknown => Some(self.unseen_data_folder()),
        }
    }

    pub fn unseen_data_folder(&self) -> Problem {
        let message = format!(
            "rejoin cannot see Docker's data folder {}, so it does not join or leave",
            self.data_folder.display()
        );
        Problem::new(Reason::AgentDenied, message).hint(
            "Let rejoin read that folder, as root and at the same path. If this host was never a manager, you can set require_data_folder = false.",
        )
    }

    /// A join that has not got as far as an identity. A stranded worker that restarts is also
    /// `pending`, but has one, which a leave would destroy.
    pub fn is_unfinished_join(&self) -> bool {
        matches!(self.state, LocalState::Pending | LocalState::Error) && self.is_outside()
    }
}
