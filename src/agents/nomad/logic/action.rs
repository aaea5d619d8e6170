//! What the reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;

use super::files::other_files::OtherFiles;
use super::{
    AgentSelf, Candidate, ClientProfile, ClusterRecord, HealthCheck, HostFacts, Liveness,
    LogExcerpt, LogSource, Probe, Question, RoundId, ServersAnswer, WantedDropIn,
};
use crate::engine::raft::{RaftAction, RaftEvent};
use crate::engine::{ActionInfo, Attempt, Deadline, Describe, Effect, write_outcome};
use crate::model::text::some_of;
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason, Repair, RepairKind, ServerSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read Nomad's own config files.
    ReadConfig,
    WriteDropIn(WantedDropIn),
    WriteIpFile(ServerSet),
    /// Look at the files on which a later rescue would depend.
    CheckHost {
        state_dir: Option<PathBuf>,
        /// It changes when the client loads other certificates.
        process: Option<u32>,
    },
    SaveRecord(Box<ClusterRecord>),
    ReadLog(LogSource),
    /// Ask, through the client, about its node and our token.
    AskServers(Question),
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
    ReadServer,
    /// Ask the local server's peers for their leader.
    AskPeers(Vec<Candidate>, ClientProfile),
    JoinPeers(Vec<Endpoint>),
}

#[derive(Clone, Debug)]
pub enum Event {
    ConfigRead(OtherFiles),
    DropInWritten(Result<(), Problem>),
    IpFileWritten(Result<(), Problem>),
    HostChecked(Box<HostFacts>),
    RecordSaved(Result<(), Problem>),
    LogRead(LogSource, LogExcerpt),
    ServersAsked(ServersAnswer),
    HealthChecked {
        health: HealthCheck,
        reconnected: bool,
    },
    SelfRead(AgentSelf),
    /// The first server to answer, or else all that were asked.
    KnownProbed(Result<Endpoint, Vec<Endpoint>>),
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
    Restarted(Attempt),
    Raft(RaftEvent),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        use Effect::*;
        let (call, file_work) = (ActionInfo::call, ActionInfo::file_work);
        match self {
            Self::ReadConfig => file_work("read Nomad's config", Reads).routine(),
            Self::WriteDropIn(_) => file_work("update the drop-in", MustFinish).routine(),
            Self::WriteIpFile(_) => file_work("update the IP file", MustFinish).routine(),
            Self::SaveRecord(_) => file_work("save the client's cluster", SavesState),
            Self::CheckHost { .. } => file_work("check the host's files", Reads).routine(),
            // If this hangs, only the client's own words are missing from the report.
            Self::ReadLog(LogSource::Stored) => call("read the client's log", Reads),
            Self::ReadLog(LogSource::Monitor) => call("follow the client's log", Reads),
            Self::AskServers(_) => call("ask the servers about this node", Reads).routine(),
            Self::CheckHealth => call("check the client's health", Reads).routine(),
            // A read or a wake that hangs shows as a client with no heartbeat.
            Self::ReadSelf => call("read the client's state", Reads),
            Self::Wake => call("wake the client", Nudges),
            Self::ProbeKnown(_) => call("probe the client's own servers", Reads),
            Self::ProbeServer { .. } => call("probe a server", Reads),
            Self::CheckLiveness(_) => call("check whether a server is dead", Reads),
            Self::Resolve(_) => call("look up the fallback servers", Reads),
            // This repeats often, and each socket that it closes has a log line of its own.
            Self::CloseConnections(_) => {
                call("close connections to dead servers", Changes).routine()
            }
            // A silent server can hold a push for 40 s.
            Self::Push(_) => ActionInfo::new(
                "push servers",
                Changes,
                Deadline::Problem(secs(45), Reason::ReloadFailed),
            ),
            Self::ReadServer => RaftAction::ReadServer.info(),
            Self::AskPeers(..) => RaftAction::Ask(Vec::new()).info(),
            Self::JoinPeers(servers) => RaftAction::Join(servers.clone()).info(),
            Self::Restart => ActionInfo::restart("restart the client"),
        }
    }

    fn repair(&self) -> Option<Repair> {
        Some(match self {
            Self::Push(servers) => RepairKind::Push.of(some_of(servers)),
            Self::CloseConnections(servers) => RepairKind::Close.of(some_of(servers)),
            Self::JoinPeers(peers) => RepairKind::Join.of(some_of(peers)),
            Self::Restart => RepairKind::Restart.of("Nomad"),
            _ => return None,
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DropInWritten(outcome)
            | Self::IpFileWritten(outcome)
            | Self::RecordSaved(outcome)
            | Self::Pushed(outcome) => write_outcome(outcome, f),
            Self::Raft(event) => event.fmt(f),
            Self::HealthChecked { health: HealthCheck::OnlyServer, .. } => {
                f.write_str("it is only a server")
            }
            Self::Restarted(attempt) => attempt.fmt(f),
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
            Self::SelfRead(AgentSelf::Blocked(_)) => {
                f.write_str("no server can check rejoin's token")
            }
            Self::KnownProbed(Ok(server)) => write!(f, "{server} answers"),
            Self::KnownProbed(Err(servers)) => {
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
            Self::ConfigRead(_)
            | Self::HostChecked(_)
            | Self::LogRead(..)
            | Self::ServersAsked(_) => f.write_str("done"),
            Self::HealthChecked {
                health: HealthCheck::Absent(problem) | HealthCheck::Unreadable(problem),
                ..
            }
            | Self::SelfRead(AgentSelf::Denied(problem) | AgentSelf::Failed(problem)) => {
                problem.fmt(f)
            }
        }
    }
}
