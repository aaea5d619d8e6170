//! What a worker's reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;

use crate::agents::swarm::logic::{
    JoinAction, JoinEvent, MonitorAction, MonitorEvent, NODE_READ, NodeReading, ResetAction,
    ResetEvent,
};
use crate::engine::{ActionInfo, Attempt, Deadline, Describe, Effect, MissingSecret, SECRET_READ};
use crate::model::{Endpoint, Reason, Secret};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    Join(JoinAction),
    Reset(ResetAction),
    ReadTokenFile(PathBuf),
    /// Read the node once more, because a leave cannot be undone.
    ReadBeforeLeave,
    Leave {
        node_id: Option<String>,
    },
    /// Replace the list of managers that Docker reads at its start, and restart it.
    RestartDocker {
        data_folder: PathBuf,
        manager: Endpoint,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    Monitor(MonitorEvent),
    Join(JoinEvent),
    Reset(ResetEvent),
    TokenFileRead(Result<Secret, MissingSecret>),
    ReadBeforeLeave(NodeReading),
    Left(Attempt),
    DockerRestarted(Attempt),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Monitor(action) => action.info(),
            Self::Join(action) => action.info(),
            Self::Reset(action) => action.info(),
            Self::ReadTokenFile(_) => ActionInfo::new(
                "read the token file",
                Effect::Reads,
                Deadline::Problem(SECRET_READ, Reason::TokenMissing),
            )
            .routine(),
            Self::ReadBeforeLeave => ActionInfo::new(
                "read Docker's state before a leave",
                Effect::Reads,
                Deadline::Problem(NODE_READ, Reason::AgentUnreachable),
            ),
            Self::Leave { .. } => ActionInfo::call("leave the swarm", Effect::MustFinish),
            Self::RestartDocker { .. } => ActionInfo::restart("restart Docker"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::Join(event) => event.fmt(f),
            Self::Reset(event) => event.fmt(f),
            Self::TokenFileRead(Ok(_)) => f.write_str("done"),
            Self::TokenFileRead(Err(why)) => why.fmt(f),
            Self::ReadBeforeLeave(reading) => reading.fmt(f),
            Self::Left(attempt) | Self::DockerRestarted(attempt) => attempt.fmt(f),
        }
    }
}
