//! What a worker's reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;

use crate::agents::swarm::logic::{
    JoinToken, ManagerProbe, MonitorAction, MonitorEvent, NODE_READ, NodeReading, ProbeResult,
};
use crate::engine::{ActionInfo, Deadline, Describe, MissingSecret, SECRET_READ, write_outcome};
use crate::model::{Endpoint, Problem, Reason, Secret};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeavePurpose {
    /// Docker takes no new join until a failed one is cleared. The node has no identity to lose.
    ClearJoin,
    LeaveDeadSwarm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    ReadTokenFile(PathBuf),
    ProbeListedManagers(ManagerProbe),
    Join {
        manager: Endpoint,
        token: JoinToken,
    },
    /// Write down that the budget for leaves is spent.
    RecordLeave,
    /// Read the node once more, because a leave cannot be undone.
    ReadBeforeLeave(LeavePurpose),
    Leave {
        purpose: LeavePurpose,
        node_id: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    Monitor(MonitorEvent),
    TokenFileRead(Result<Secret, MissingSecret>),
    ListedManagersProbed(ProbeResult),
    Joined(Result<(), Problem>),
    LeaveRecorded(Result<(), Problem>),
    ReadBeforeLeave(LeavePurpose, NodeReading),
    Left(LeavePurpose, Result<(), Problem>),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Monitor(action) => action.info(),
            Self::ReadTokenFile(_) => ActionInfo::new(
                "read the token file",
                Deadline::Problem(SECRET_READ, Reason::TokenMissing),
            )
            .routine(),
            Self::ProbeListedManagers(_) => {
                ActionInfo::new("probe the listed managers", Deadline::Own)
            }
            Self::Join { .. } => ActionInfo::new("join the swarm", Deadline::Own).changes(),
            Self::RecordLeave => ActionInfo::file_work("record the leave").must_finish(),
            Self::ReadBeforeLeave(_) => ActionInfo::new(
                "read Docker's state before a leave",
                Deadline::Problem(NODE_READ, Reason::AgentUnreachable),
            ),
            Self::Leave { purpose: LeavePurpose::ClearJoin, .. } => {
                ActionInfo::new("clear a failed join", Deadline::Own).changes()
            }
            Self::Leave { .. } => ActionInfo::new("leave the swarm", Deadline::Own).changes(),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::TokenFileRead(Ok(_)) => f.write_str("done"),
            Self::TokenFileRead(Err(why)) => f.write_str(why),
            Self::ListedManagersProbed(result) => result.fmt(f),
            Self::ReadBeforeLeave(_, reading) => reading.fmt(f),
            Self::Joined(outcome) | Self::LeaveRecorded(outcome) | Self::Left(_, outcome) => {
                write_outcome(outcome, f)
            }
        }
    }
}
