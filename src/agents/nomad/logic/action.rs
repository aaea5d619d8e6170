//! What the reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{
    AgentSelf, Candidate, ClientProfile, HealthCheck, HostFacts, Liveness, LogExcerpt, LogSource,
    Memory, NodeLookup, Probe, RoundId, SyncResult, TokenFlaw, WantedFiles,
};
use crate::engine::{ActionInfo, Deadline, Describe, FILE_WORK};
use crate::model::text::some_of;
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason};

pub const RESTART_TIMEOUT: Duration = secs(180);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    SyncFiles(WantedFiles),
    /// Look at the files on which a later rescue would depend.
    CheckHost {
        state_dir: Option<PathBuf>,
    },
    SaveMemory(Box<Memory>),
    ReadLog(LogSource),
    /// Ask, through the client, about its node and our token.
    AskServers {
        node_id: Option<String>,
        checks_token: bool,
    },
    CheckHealth,
    ReadSelf,
    /// Find out whether any of the client's own servers answers.
    ProbeKnown(Vec<Endpoint>),
    /// Find out whether a server could take the client.
    ProbeServer {
        round: RoundId,
        candidate: Candidate,
        client: ClientProfile,
    },
    /// Find out, with more patience than a probe has, whether a server is dead.
    CheckLiveness(Endpoint),
    /// Close the client's connections and dials to these servers.
    CloseConnections(Vec<Endpoint>),
    /// Look up the `fallback` entries.
    Resolve(Vec<Endpoint>),
    Push(Vec<Endpoint>),
    Wake,
    Restart,
}

#[derive(Clone, Debug)]
pub enum Event {
    FilesSynced(SyncResult),
    HostChecked(HostFacts),
    MemorySaved(Result<(), Problem>),
    LogRead(LogSource, LogExcerpt),
    ServersAsked {
        record: Option<NodeLookup>,
        token_flaw: Option<TokenFlaw>,
    },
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
        round: RoundId,
        candidate: Candidate,
        probe: Probe,
    },
    LivenessChecked(Endpoint, Liveness),
    /// How many were closed, or why none can be.
    ConnectionsClosed(Result<usize, String>),
    Resolved(Vec<Endpoint>),
    Pushed(Result<(), Problem>),
    /// Whether the call reached a leader, or else what the client said.
    Woke(Result<(), String>),
    Restarted(Result<(), Problem>),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::SyncFiles(_) => ActionInfo::file_work("update the files").must_finish().routine(),
            Self::SaveMemory(_) => ActionInfo::file_work("save the client's cluster").must_finish(),
            // If it hangs, only the client's own words are missing from the report.
            Self::ReadLog(LogSource::Stored) => {
                ActionInfo::new("read the client's log", Deadline::Own)
            }
            Self::ReadLog(LogSource::Monitor) => {
                ActionInfo::new("follow the client's log", Deadline::Own)
            }
            Self::AskServers { .. } => {
                ActionInfo::new("ask the servers about this node", Deadline::Own).routine()
            }
            Self::CheckHost { .. } => ActionInfo::file_work("check the host's files").routine(),
            Self::CheckHealth => {
                ActionInfo::new("check the client's health", Deadline::Own).routine()
            }
            // A read or a wake that hangs shows as a client with no heartbeat.
            Self::ReadSelf => ActionInfo::new("read the client's state", Deadline::Own),
            Self::Wake => ActionInfo::new("wake the client", Deadline::Own),
            Self::ProbeKnown(_) => ActionInfo::new("probe the client's own servers", Deadline::Own),
            Self::ProbeServer { .. } => ActionInfo::new("probe a server", Deadline::Own),
            Self::CheckLiveness(_) => {
                ActionInfo::new("check whether a server is dead", Deadline::Own)
            }
            // It repeats often, and each socket that it closes has a log line of its own.
            Self::CloseConnections(_) => {
                ActionInfo::new("close connections to dead servers", Deadline::Own)
                    .changes()
                    .routine()
            }
            Self::Resolve(_) => ActionInfo::new("look up the fallback servers", Deadline::Own),
            // A silent server can hold a push for 40 s.
            Self::Push(_) => {
                ActionInfo::new("push servers", Deadline::Problem(secs(45), Reason::ReloadFailed))
                    .changes()
            }
            Self::Restart => {
                let deadline = Deadline::Problem(RESTART_TIMEOUT + FILE_WORK, Reason::ReloadFailed);
                ActionInfo::new("restart the client", deadline).must_finish()
            }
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
                "the last heartbeat was {:.1?} ago, with a TTL of {:.1?}; its servers are [{}]",
                info.heartbeat_age,
                info.heartbeat_ttl,
                some_of(&info.known_servers)
            ),
            Self::SelfRead(AgentSelf::Blocked) => f.write_str("no server can check rejoin's token"),
            Self::KnownProbed { silent: None } => f.write_str("one answers"),
            Self::KnownProbed { silent: Some(servers) } => {
                write!(f, "no answer from {}", some_of(servers))
            }
            Self::ServerProbed { candidate, probe, .. } => {
                write!(f, "{} {}", candidate.address, probe.result)
            }
            Self::LivenessChecked(server, Liveness::Alive) => write!(f, "{server} is alive"),
            Self::LivenessChecked(server, Liveness::Dead) => write!(f, "{server} is dead"),
            Self::ConnectionsClosed(Ok(count)) => write!(f, "closed {count}"),
            Self::ConnectionsClosed(Err(why)) => f.write_str(why),
            Self::Resolved(servers) => write!(f, "they are [{}]", some_of(servers)),
            Self::Woke(Ok(())) => f.write_str("its call reached a leader"),
            Self::LogRead(_, LogExcerpt { rpc_error: Some((words, _)), .. }) => f.write_str(words),
            Self::Woke(Err(_)) => f.write_str("its call reached no leader"),
            Self::HostChecked(_)
            | Self::LogRead(..)
            | Self::ServersAsked { .. }
            | Self::MemorySaved(Ok(()))
            | Self::Pushed(Ok(()))
            | Self::Restarted(Ok(())) => f.write_str("done"),
            Self::HealthChecked {
                health: HealthCheck::Absent(problem) | HealthCheck::Unreadable(problem),
                ..
            }
            | Self::SelfRead(AgentSelf::Denied(problem) | AgentSelf::Failed(problem))
            | Self::MemorySaved(Err(problem))
            | Self::Pushed(Err(problem))
            | Self::Restarted(Err(problem)) => problem.fmt(f),
        }
    }
}
