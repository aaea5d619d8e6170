//! What the reconciler asks for, and how each request ends.

use std::fmt;

use super::drop_in::WantedFile;
use super::{AgentInfo, Cluster, Contact, JoinAddress, Memory, Probe, RetryJoin, Search, Setup};
use crate::consul::node::{NodeQuery, NodeReading};
use crate::engine::raft::{RaftAction, RaftEvent};
use crate::engine::{ActionInfo, Attempt, Describe, Effect, write_outcome};
use crate::model::text::some_of;
use crate::model::{Endpoint, Problem, Repair, RepairKind, Warning};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    SyncFile(WantedFile),
    SaveMemory(Memory),
    CheckLeader,
    ReadSelf,
    /// Find out which cluster the agent is in. This is its datacenter, if it has said.
    Identify(Option<String>),
    /// Read the gossip addresses of the servers that the agent holds as alive.
    ListServers,
    /// Read what the catalog holds about this node.
    ReadEntry(NodeQuery),
    /// Wait for the servers to mark the node with this name as failed.
    WatchEntry(String),
    /// Read the next warnings and errors that the agent logs.
    ReadLog,
    /// Run the `exec=` entries of `fallback`.
    RunCommands,
    Search(Search),
    /// Find out, with more patience than a search has, which of these RPC addresses are dead.
    CheckDead(Vec<Endpoint>),
    /// Join the server at this gossip address, if the agent still has the `retry_join` of this setup.
    Join {
        server: Endpoint,
        setup: Setup,
    },
    /// Remove from the agent's gossip pool each failed server that is not in its present cluster.
    Forget,
    /// Close the agent's connections to these RPC addresses.
    CloseConnections(Vec<Endpoint>),
    Restart,
    /// The datacenter is the agent's own, if it has said.
    Raft(RaftAction, Option<String>),
}

#[derive(Debug)]
pub enum Event {
    FileSynced(Result<(), Problem>),
    MemorySaved(Result<(), Problem>),
    /// `reconnected` says that the agent may be a new process.
    LeaderChecked {
        contact: Contact,
        reconnected: bool,
    },
    SelfRead {
        info: Result<Box<AgentInfo>, Problem>,
        /// What the other files in the drop-in's folder set.
        configured: RetryJoin,
        missing_restart: Option<Warning>,
    },
    Identified(Option<Cluster>),
    ServersListed(Vec<Endpoint>),
    /// Consul turned the check away with a rate limit.
    CheckRefused(Problem),
    EntryRead(Result<NodeReading, Problem>),
    EntryWatched(Result<bool, Problem>),
    /// It is absent if the agent would not show its log.
    LogRead(Option<Vec<Problem>>),
    CommandsRan {
        found: Vec<JoinAddress>,
        failed: Vec<String>,
    },
    Searched(Vec<Probe>),
    Joined(Result<(), Problem>),
    Forgot(Result<(), Problem>),
    DeadChecked(Vec<Endpoint>),
    /// How many were closed, or why none can be.
    ConnectionsClosed(Result<usize, String>),
    Restarted(Attempt),
    Raft(RaftEvent),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        use Effect::*;
        let call = ActionInfo::call;
        match self {
            Self::SyncFile(_) => ActionInfo::file_work("write the drop-in", MustFinish).routine(),
            Self::SaveMemory(_) => ActionInfo::file_work("save the agent's cluster", SavesState),
            Self::Identify(_) => call("identify the agent's cluster", Reads),
            Self::ListServers => call("list the agent's servers", Reads),
            Self::Forget => call("make the agent forget its old servers", Changes),
            Self::CheckLeader => call("ask the agent for its leader", Reads).routine(),
            Self::ReadSelf => call("read the agent's settings", Reads),
            Self::ReadEntry(_) => call("read this node in the catalog", Reads).routine(),
            Self::WatchEntry(_) => call("watch this node in the catalog", Reads).routine(),
            Self::ReadLog => call("follow the agent's log", Reads).routine(),
            Self::RunCommands => call("run the exec= entries", Reads),
            Self::Search(_) => call("probe for servers", Reads),
            Self::CheckDead(_) => call("check whether the old servers are dead", Reads),
            Self::Join { .. } => call("join a server", Changes),
            Self::CloseConnections(_) => call("close connections to the old servers", Changes),
            Self::Raft(action, _) => action.info(),
            Self::Restart => ActionInfo::restart("restart the agent"),
        }
    }

    fn repair(&self) -> Option<Repair> {
        Some(match self {
            Self::Join { server, .. } => RepairKind::Join.of(server),
            Self::CloseConnections(servers) => RepairKind::Close.of(some_of(servers)),
            Self::Restart => RepairKind::Restart.of("Consul"),
            Self::Raft(action, _) => action.repair()?,
            _ => return None,
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FileSynced(outcome)
            | Self::MemorySaved(outcome)
            | Self::Joined(outcome)
            | Self::Forgot(outcome) => write_outcome(outcome, f),
            Self::Identified(cluster) => write!(f, "{cluster:?}"),
            Self::ServersListed(servers) => f.write_str(&some_of(servers)),
            Self::LeaderChecked { contact, .. } => write!(f, "{contact:?}"),
            Self::SelfRead { info, .. } => write_outcome(info, f),
            Self::CheckRefused(problem) | Self::EntryRead(Err(problem)) => problem.fmt(f),
            Self::EntryRead(Ok(reading)) => write!(f, "{:?}", reading.entry),
            Self::EntryWatched(outcome) => write_outcome(outcome, f),
            Self::LogRead(causes) => f.write_str(&some_of(causes.iter().flatten())),
            Self::CommandsRan { found, failed } => {
                write!(f, "found {}, and {} failed", found.len(), failed.len())
            }
            Self::Raft(event) => event.fmt(f),
            Self::Restarted(attempt) => attempt.fmt(f),
            Self::DeadChecked(dead) => write!(f, "the dead are [{}]", some_of(dead)),
            Self::ConnectionsClosed(Ok(count)) => write!(f, "closed {count}"),
            Self::ConnectionsClosed(Err(why)) => f.write_str(why),
            Self::Searched(probes) => f.write_str(&some_of(probes)),
        }
    }
}
