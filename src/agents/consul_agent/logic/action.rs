//! What the reconciler asks for, and how each request ends.

use std::fmt;
use std::time::Duration;

use super::drop_in::WantedFile;
use super::{AgentInfo, Contact, JoinAddress, Probe, Search};
use crate::engine::{ActionInfo, Deadline, Describe, FILE_WORK, write_outcome};
use crate::model::text::some_of;
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason};

pub const RESTART_TIMEOUT: Duration = secs(180);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    SyncFile(WantedFile),
    CheckLeader,
    ReadSelf,
    /// Run the `exec=` entries of `fallback`.
    RunCommands,
    Search(Search),
    /// It has the server's gossip port.
    Join(Endpoint),
    /// To these RPC addresses.
    CloseConnections(Vec<Endpoint>),
    Restart,
}

#[derive(Debug)]
pub enum Event {
    FileSynced(Result<(), Problem>),
    /// `reconnected` says that the agent may be a new process.
    LeaderChecked {
        contact: Contact,
        reconnected: bool,
    },
    SelfRead {
        info: Result<AgentInfo, Problem>,
        missing_restart: Option<String>,
    },
    CommandsRan {
        found: Vec<JoinAddress>,
        failed: Vec<String>,
    },
    Searched(Vec<Probe>),
    Joined(Result<(), Problem>),
    ConnectionsClosed(usize),
    Restarted(Result<(), Problem>),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        let call = |name| ActionInfo::new(name, Deadline::Own);
        match self {
            Self::SyncFile(_) => ActionInfo::file_work("write the drop-in").must_finish().routine(),
            Self::CheckLeader => call("ask the agent for its leader").routine(),
            Self::ReadSelf => call("read the agent's settings"),
            Self::RunCommands => call("run the exec= entries"),
            Self::Search(_) => call("probe for servers"),
            Self::Join(_) => call("join a server").changes(),
            Self::CloseConnections(_) => call("close connections to the old servers").changes(),
            Self::Restart => {
                let deadline = Deadline::Problem(RESTART_TIMEOUT + FILE_WORK, Reason::ReloadFailed);
                ActionInfo::new("restart the agent", deadline).must_finish()
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FileSynced(outcome) | Self::Joined(outcome) | Self::Restarted(outcome) => {
                write_outcome(outcome, f)
            }
            Self::LeaderChecked { contact, .. } => write!(f, "{contact:?}"),
            Self::SelfRead { info, .. } => write_outcome(info, f),
            Self::CommandsRan { found, failed } => {
                write!(f, "found {}, and {} failed", found.len(), failed.len())
            }
            Self::ConnectionsClosed(count) => write!(f, "closed {count}"),
            Self::Searched(probes) => f.write_str(&some_of(probes)),
        }
    }
}
