//! What a manager's reconciler asks of the executor, and what that reports.

use std::fmt;

use crate::agents::swarm::logic::{
    ListedNode, ManagerProbe, MonitorAction, MonitorEvent, ProbeResult, Swarm,
};
use crate::consul::{KvEntry, KvWrite, Registration};
use crate::engine::{ActionInfo, Deadline, Describe, write_outcome};
use crate::model::Problem;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    /// Read the published keys, and then Docker.
    ReadSwarm,
    /// Find out whether the other swarm that has our name is alive.
    ProbeOwner(ManagerProbe),
    /// In order, stopping at the first key that has changed since it was read.
    WriteKeys(Vec<KvWrite>),
    /// `is_registered` says that renewing the check should be enough.
    Register {
        registration: Registration,
        is_registered: bool,
    },
    Deregister(String),
}

#[derive(Clone, Debug)]
pub enum Event {
    Monitor(MonitorEvent),
    SwarmRead(Result<SwarmSnapshot, Problem>),
    OwnerProbed(ProbeResult),
    KeysWritten(Result<(), Problem>),
    Registered(Result<(), Problem>),
    Deregistered,
}

#[derive(Clone, Debug)]
pub struct SwarmSnapshot {
    pub entries: Vec<KvEntry>,
    pub swarm: Swarm,
    pub nodes: Vec<ListedNode>,
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Monitor(action) => action.info(),
            Self::ReadSwarm => {
                ActionInfo::new("read the keys and the swarm", Deadline::Own).routine()
            }
            Self::ProbeOwner(_) => {
                ActionInfo::new("probe the swarm that has the name", Deadline::Own)
            }
            Self::WriteKeys(_) => ActionInfo::new("write the keys", Deadline::Own).changes(),
            Self::Register { is_registered: true, .. } => {
                ActionInfo::new("renew the check", Deadline::Own).changes().routine()
            }
            Self::Register { .. } => {
                ActionInfo::new("register the manager", Deadline::Own).changes()
            }
            Self::Deregister(_) => {
                ActionInfo::new("deregister the manager", Deadline::Own).changes()
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::SwarmRead(outcome) => write_outcome(outcome, f),
            Self::OwnerProbed(result) => result.fmt(f),
            Self::KeysWritten(outcome) | Self::Registered(outcome) => write_outcome(outcome, f),
            Self::Deregistered => f.write_str("done"),
        }
    }
}
