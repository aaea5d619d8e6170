//! What the reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;

use super::{
    Departure, JoinToken, ListedNode, ManagerProbe, NameOwner, NodeHistory, NodeReading,
    ProbeResult, Swarm, TokenKey,
};
use crate::consul::{KeyAccess, KvEntry, KvWrite, Registration};
use crate::engine::{
    ActionInfo, Attempt, Deadline, Describe, Effect, MissingSecret, SECRET_READ, write_outcome,
};
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason, Repair, RepairKind, Secret};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadNode,
    SaveHistory(NodeHistory),
    ReadTokenFile(PathBuf),
    ProbeOwnManagers(ManagerProbe),
    ProbeListedManagers(ManagerProbe),
    Join {
        manager: Endpoint,
        token: JoinToken,
    },
    Reset(Departure),
    /// This one counts against `leave_min_interval`.
    Leave(Departure, NameOwner),
    /// Replace the list of managers that Docker reads at its start, and restart it.
    RestartDocker {
        data_folder: PathBuf,
        manager: Endpoint,
    },
    /// Read the published keys, and then Docker.
    ReadSwarm,
    /// In order, stopping at the first key that has changed since it was read.
    WriteKeys(Vec<KvWrite>),
    /// `is_registered` says that renewing the check should be enough.
    Register {
        registration: Registration,
        is_registered: bool,
    },
    Deregister(String),
    /// List the hosts that are alive in Consul.
    ReadHosts,
    Demote(String),
    Remove(String),
    /// With `seeks_traces`, also look for any key that a swarm has published.
    ReadRoster {
        seeks_traces: bool,
    },
    WriteRoster(KvWrite),
    Init,
    /// Ask Consul whether a caller with no token can read these keys.
    CheckTokenKeys(Vec<TokenKey>),
    WithdrawTokens(Vec<TokenKey>),
}

#[derive(Clone, Debug)]
pub enum Event {
    NodeRead(NodeReading),
    HistorySaved(Result<(), Problem>),
    TokenFileRead(Result<Secret, MissingSecret>),
    OwnManagersProbed(ProbeResult),
    ListedManagersProbed(ProbeResult),
    Joined(Result<(), Problem>),
    Reset(Attempt),
    Left(Attempt),
    DockerRestarted(Attempt),
    SwarmRead(Result<SwarmSnapshot, Problem>),
    KeysWritten(Result<(), Problem>),
    Registered(Result<(), Problem>),
    Deregistered,
    /// Their names and addresses.
    HostsRead(Result<Vec<String>, Problem>),
    /// Of a demotion or a removal.
    NodeChanged(Result<(), Problem>),
    RosterRead(Result<RosterSnapshot, Problem>),
    RosterWritten(Result<(), Problem>),
    Initialised(Result<(), Problem>),
    /// In the order of the keys.
    TokenKeysChecked(Result<Vec<KeyAccess>, Problem>),
    TokensWithdrawn(Result<(), Problem>),
}

#[derive(Clone, Debug)]
pub struct SwarmSnapshot {
    pub entries: Vec<KvEntry>,
    pub swarm: Swarm,
    pub nodes: Vec<ListedNode>,
}

#[derive(Clone, Debug)]
pub struct RosterSnapshot {
    pub entries: Vec<KvEntry>,
    pub has_traces: bool,
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        use Effect::*;
        let (call, within) = (ActionInfo::call, ActionInfo::new);
        // The calls to Docker time out sooner. Reading its data folder has no time-out.
        let node_read = Deadline::Proof(secs(30), Reason::AgentUnreachable);
        let token_read = Deadline::Problem(SECRET_READ, Reason::TokenMissing);
        match self {
            Self::ReadNode => within("read Docker's state", Reads, node_read).routine(),
            Self::SaveHistory(_) => ActionInfo::file_work("save the node's history", SavesState),
            Self::ReadTokenFile(_) => within("read the token file", Reads, token_read).routine(),
            Self::ProbeOwnManagers(_) => call("probe the node's own managers", Reads),
            Self::ProbeListedManagers(_) => call("probe the listed managers", Reads),
            Self::Join { .. } => call("join the swarm", Changes),
            Self::Reset(_) => call("reset Docker's swarm state", Changes),
            Self::Leave(..) => call("leave the swarm", MustFinish),
            Self::RestartDocker { .. } => ActionInfo::restart("restart Docker"),
            Self::ReadSwarm => call("read the keys and the swarm", Reads).routine(),
            Self::WriteKeys(_) => call("write the keys", Changes),
            Self::Register { is_registered: true, .. } => {
                call("renew the check", Changes).routine()
            }
            Self::Register { .. } => call("register the manager", Changes),
            Self::Deregister(_) => call("deregister the manager", Changes),
            Self::ReadHosts => call("list the live hosts", Reads).routine(),
            Self::Demote(_) => call("demote a node that is gone", Changes),
            Self::Remove(_) => call("remove a node that is gone", Changes),
            Self::ReadRoster { .. } => call("read the roster", Reads).routine(),
            Self::WriteRoster(_) => call("write to the roster", Changes).routine(),
            Self::Init => call("create the swarm", Changes),
            Self::CheckTokenKeys(_) => call("check who can read the join tokens", Reads).routine(),
            Self::WithdrawTokens(_) => call("withdraw the join tokens", Changes),
        }
    }

    fn repair(&self) -> Option<Repair> {
        Some(match self {
            Self::Join { manager, .. } => RepairKind::Join.of(manager),
            Self::Reset(it) | Self::Leave(it, _) => {
                RepairKind::Leave.of(format_args!("the swarm, because {}", it.cause))
            }
            Self::RestartDocker { .. } => RepairKind::Restart.of("Docker"),
            Self::Remove(node) => RepairKind::Prune.of(node),
            Self::Init => RepairKind::Init.of("the swarm"),
            _ => return None,
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeRead(reading) => reading.fmt(f),
            Self::OwnManagersProbed(result) | Self::ListedManagersProbed(result) => result.fmt(f),
            Self::Reset(attempt) | Self::Left(attempt) | Self::DockerRestarted(attempt) => {
                attempt.fmt(f)
            }
            Self::TokenFileRead(Err(why)) => why.fmt(f),
            Self::TokenFileRead(Ok(_)) | Self::Deregistered => f.write_str("done"),
            Self::SwarmRead(outcome) => write_outcome(outcome, f),
            Self::HostsRead(outcome) => write_outcome(outcome, f),
            Self::RosterRead(outcome) => write_outcome(outcome, f),
            Self::TokenKeysChecked(outcome) => write_outcome(outcome, f),
            Self::HistorySaved(outcome)
            | Self::Joined(outcome)
            | Self::KeysWritten(outcome)
            | Self::Registered(outcome)
            | Self::NodeChanged(outcome)
            | Self::RosterWritten(outcome)
            | Self::Initialised(outcome)
            | Self::TokensWithdrawn(outcome) => write_outcome(outcome, f),
        }
    }
}
