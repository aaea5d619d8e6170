//! What a worker's reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::agents::swarm::logic::{
    JoinAction, JoinEvent, MonitorAction, MonitorEvent, NODE_READ, NodeReading, ResetAction,
    ResetEvent,
};
use crate::engine::{
    ActionInfo, Deadline, Describe, FILE_WORK, MissingSecret, SECRET_READ, write_outcome,
};
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason, Secret};

pub const RESTART_TIMEOUT: Duration = secs(180);

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    Join(JoinAction),
    Reset(ResetAction),
    ReadTokenFile(PathBuf),
    /// Write down that the budget for leaves is spent.
    RecordLeave,
    /// Undo that, because the leave did not happen.
    RefundLeave,
    /// Read the node once more, because a leave cannot be undone.
    ReadBeforeLeave,
    Leave {
        node_id: Option<String>,
    },
    /// Replace the list of managers that Docker reads at its start.
    WriteManager {
        data_folder: PathBuf,
        manager: Endpoint,
    },
    RestartDocker,
}

#[derive(Clone, Debug)]
pub enum Event {
    Monitor(MonitorEvent),
    Join(JoinEvent),
    Reset(ResetEvent),
    TokenFileRead(Result<Secret, MissingSecret>),
    LeaveRecorded(Result<(), Problem>),
    LeaveRefunded,
    ReadBeforeLeave(NodeReading),
    Left(Result<(), Problem>),
    ManagerWritten(Result<(), Problem>),
    DockerRestarted(Result<(), Problem>),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Monitor(action) => action.info(),
            Self::Join(action) => action.info(),
            Self::Reset(action) => action.info(),
            Self::ReadTokenFile(_) => ActionInfo::new(
                "read the token file",
                Deadline::Problem(SECRET_READ, Reason::TokenMissing),
            )
            .routine(),
            Self::RecordLeave => ActionInfo::file_work("record the leave").must_finish(),
            Self::RefundLeave => {
                ActionInfo::file_work("delete the record of the leave").must_finish()
            }
            Self::ReadBeforeLeave => ActionInfo::new(
                "read Docker's state before a leave",
                Deadline::Problem(NODE_READ, Reason::AgentUnreachable),
            )
            .must_finish(),
            Self::Leave { .. } => ActionInfo::new("leave the swarm", Deadline::Own).changes(),
            Self::WriteManager { .. } => {
                ActionInfo::file_work("write Docker's list of managers").must_finish()
            }
            Self::RestartDocker => {
                let deadline = Deadline::Problem(RESTART_TIMEOUT + FILE_WORK, Reason::ReloadFailed);
                ActionInfo::new("restart Docker", deadline).must_finish()
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::Join(event) => event.fmt(f),
            Self::Reset(event) => event.fmt(f),
            Self::TokenFileRead(Ok(_)) | Self::LeaveRefunded => f.write_str("done"),
            Self::TokenFileRead(Err(why)) => why.fmt(f),
            Self::ReadBeforeLeave(reading) => reading.fmt(f),
            Self::LeaveRecorded(outcome)
            | Self::Left(outcome)
            | Self::ManagerWritten(outcome)
            | Self::DockerRestarted(outcome) => write_outcome(outcome, f),
        }
    }
}
