//! What the local Docker is, as far as its swarm goes.

use serde::Deserialize;

use super::token::JoinToken;
use crate::problem::Problem;
use crate::servers::Endpoint;

#[derive(Clone, Debug)]
pub enum Look {
    Seen(Box<Node>),
    Absent(Problem),
    Hidden(Problem),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub state: LocalState,
    /// Docker's own words for an error state.
    pub error: String,
    pub id: Option<String>,
    pub cluster: Option<String>,
    pub known_managers: Vec<Endpoint>,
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swarm {
    pub id: String,
    pub worker_token: JoinToken,
}

/// A node as the managers see it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub id: String,
    /// `None` for the moment after an election when the leader has yet to hear from it.
    pub is_ready: Option<bool>,
    pub manager_address: Option<Endpoint>,
}

impl Node {
    pub fn is_surely_no_manager(&self) -> bool {
        self.control.is_none() && self.manager_data == ManagerData::None
    }

    /// A join that has not got as far as an identity. A stranded worker that restarts is also
    /// `pending`, but has one, which a leave would destroy.
    pub fn is_unfinished_join(&self) -> bool {
        matches!(self.state, LocalState::Pending | LocalState::Error) && self.id.is_none()
    }
}
