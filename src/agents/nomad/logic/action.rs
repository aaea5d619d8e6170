//! What the reconciler asks of the executor, and what that reports.

use std::fmt;

use super::{AgentSelf, Candidate, HealthCheck, ProbeResult, SyncResult, WantedFiles};
use crate::engine::{ActionInfo, Describe};
use crate::model::text::some_of;
use crate::model::{Endpoint, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    SyncFiles(WantedFiles),
    CheckHealth,
    ReadSelf,
    /// Find out whether any of the client's own servers answers.
    ProbeKnown(Vec<Endpoint>),
    /// Find out whether a server could take the client.
    ProbeServer {
        round: u64,
        candidate: Candidate,
        region: Option<String>,
    },
    Push(Vec<Endpoint>),
    Wake,
    Restart,
}

#[derive(Clone, Debug)]
pub enum Event {
    FilesSynced(SyncResult),
    HealthChecked {
        health: HealthCheck,
        reconnected: bool,
    },
    SelfRead(AgentSelf),
    /// `silent` has the servers that were asked, if none of them answered.
    KnownProbed {
        silent: Option<Vec<Endpoint>>,
    },
    ServerProbed {
        round: u64,
        candidate: Candidate,
        result: ProbeResult,
    },
    Pushed(Result<(), Problem>),
    Woke {
        forwarded: bool,
    },
    Restarted(Result<(), Problem>),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::SyncFiles(_) => ActionInfo::new("update the files").routine(),
            Self::CheckHealth => ActionInfo::new("check the client's health").routine(),
            Self::ReadSelf => ActionInfo::new("read the client's state"),
            Self::ProbeKnown(_) => ActionInfo::new("probe the client's own servers"),
            Self::ProbeServer { .. } => ActionInfo::new("probe a server"),
            Self::Push(_) => ActionInfo::new("push servers"),
            Self::Wake => ActionInfo::new("wake the client"),
            Self::Restart => ActionInfo::new("restart the client"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FilesSynced(result) if result.problems.is_empty() => f.write_str("done"),
            Self::FilesSynced(result) => f.write_str(&some_of(&result.problems)),
            Self::HealthChecked { health: HealthCheck::HasServers, .. } => {
                f.write_str("it has servers")
            }
            Self::HealthChecked { health: HealthCheck::NoServers, .. } => {
                f.write_str("it has no server")
            }
            Self::SelfRead(AgentSelf::Read(info)) => write!(
                f,
                "the last heartbeat was {:.1?} ago, of {:.1?} allowed; its servers are [{}]",
                info.heartbeat_age,
                info.heartbeat_ttl,
                some_of(&info.known_servers)
            ),
            Self::SelfRead(AgentSelf::Blocked) => f.write_str("no server can check our token"),
            Self::KnownProbed { silent: None } => f.write_str("one answers"),
            Self::KnownProbed { silent: Some(servers) } => {
                write!(f, "no answer from {}", some_of(servers))
            }
            Self::ServerProbed { candidate, result, .. } => {
                write!(f, "{} {result}", candidate.address)
            }
            Self::Woke { forwarded: true } => f.write_str("its call reached a leader"),
            Self::Woke { forwarded: false } => f.write_str("its call reached no leader"),
            Self::Pushed(Ok(())) | Self::Restarted(Ok(())) => f.write_str("done"),
            Self::HealthChecked {
                health: HealthCheck::Absent(problem) | HealthCheck::Unreadable(problem),
                ..
            }
            | Self::SelfRead(AgentSelf::Denied(problem) | AgentSelf::Failed(problem))
            | Self::Pushed(Err(problem))
            | Self::Restarted(Err(problem)) => problem.fmt(f),
        }
    }
}
