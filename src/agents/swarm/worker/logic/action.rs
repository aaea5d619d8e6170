//! What a worker's reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;

use crate::agents::swarm::logic::{Departure, JoinAction, JoinEvent, MonitorAction, MonitorEvent};
use crate::engine::{ActionInfo, Attempt, Deadline, Describe, Effect, MissingSecret, SECRET_READ};
use crate::model::{Endpoint, Reason, Secret};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    Join(JoinAction),
    Reset(Departure),
    ReadTokenFile(PathBuf),
    /// This one counts against `leave_min_interval`.
    Leave(Departure),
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
    Reset(Attempt),
    TokenFileRead(Result<Secret, MissingSecret>),
    Left(Attempt),
    DockerRestarted(Attempt),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Monitor(action) => action.info(),
            Self::Join(action) => action.info(),
            Self::Reset(_) => ActionInfo::call("reset Docker's swarm state", Effect::Changes),
            Self::ReadTokenFile(_) => ActionInfo::new(
                "read the token file",
                Effect::Reads,
                Deadline::Problem(SECRET_READ, Reason::TokenMissing),
            )
            .routine(),
            Self::Leave(_) => ActionInfo::call("leave the swarm", Effect::MustFinish),
            Self::RestartDocker { .. } => ActionInfo::restart("restart Docker"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::Join(event) => event.fmt(f),
            Self::TokenFileRead(Ok(_)) => f.write_str("done"),
            Self::TokenFileRead(Err(why)) => why.fmt(f),
            Self::Reset(attempt) | Self::Left(attempt) | Self::DockerRestarted(attempt) => {
                attempt.fmt(f)
            }
        }
    }
}
