//! What a manager's reconciler asks of the executor, and what that reports.

use std::fmt;
use std::time::SystemTime;

use super::TokenKey;
use crate::agents::swarm::logic::records::ManagerState;
use crate::agents::swarm::logic::{
    JoinAction, JoinEvent, JoinToken, ListedNode, ManagerIdentity, ManagerProbe, MonitorAction,
    MonitorEvent, ProbeResult, ResetAction, ResetEvent, Swarm,
};
use crate::consul::{KeyAccess, KvEntry, KvWrite, Registration};
use crate::engine::{ActionInfo, Deadline, Describe, write_outcome};
use crate::model::Problem;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    Join(JoinAction),
    Reset(ResetAction),
    /// Read the published keys, and then Docker.
    ReadSwarm,
    /// Find out whether the other swarm that has our name is alive.
    ProbeOwner(ManagerProbe),
    /// In order, stopping at the first key that has changed since it was read.
    WriteKeys(Vec<KvWrite>),
    /// `is_registered` says that renewing the check should be enough.
    Register {
        registration: Registration,
        is_registered: bool,
    },
    Deregister(String),
    /// Write the swarm's `alive` key, with the present time.
    ShowLife(ManagerIdentity, ManagerState),
    /// List the hosts that are alive in Consul.
    ReadHosts,
    Demote(String),
    Remove(String),
    /// Read the managers' own keys, and then Docker's manager token.
    ReadBootstrapKeys {
        /// Also look for any key that a swarm has published.
        with_public_keys: bool,
        with_token: bool,
    },
    WriteBootstrapKey(KvWrite),
    Init,
    /// Ask Consul whether a caller with no token can read these keys.
    CheckTokenKeys(Vec<TokenKey>),
    WithdrawTokens(Vec<TokenKey>),
}

#[derive(Clone, Debug)]
pub enum Event {
    Monitor(MonitorEvent),
    Join(JoinEvent),
    Reset(ResetEvent),
    SwarmRead(Result<SwarmSnapshot, Problem>),
    OwnerProbed(ProbeResult),
    KeysWritten(Result<(), Problem>),
    Registered(Result<(), Problem>),
    Deregistered,
    LifeShown(Result<(), Problem>),
    /// Their names and addresses.
    HostsRead(Result<Vec<String>, Problem>),
    /// Of a demotion or a removal.
    NodeChanged(Result<(), Problem>),
    BootstrapKeysRead(Result<BootstrapSnapshot, Problem>),
    BootstrapKeyWritten(Result<(), Problem>),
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
    /// By this host's wall clock.
    pub read_at: SystemTime,
}

#[derive(Clone, Debug)]
pub struct BootstrapSnapshot {
    pub entries: Vec<KvEntry>,
    /// `None` unless it was asked for.
    pub has_public_keys: Option<bool>,
    /// Docker's, with the ID of its swarm.
    pub manager_token: Option<(String, JoinToken)>,
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::Monitor(action) => action.info(),
            Self::Join(action) => action.info(),
            Self::Reset(action) => action.info(),
            Self::ShowLife(..) => {
                ActionInfo::new("report that this manager is alive", Deadline::Own)
                    .changes()
                    .routine()
            }
            Self::ReadHosts => ActionInfo::new("list the live hosts", Deadline::Own).routine(),
            Self::Demote(_) => {
                ActionInfo::new("demote a node that is gone", Deadline::Own).changes()
            }
            Self::Remove(_) => {
                ActionInfo::new("remove a node that is gone", Deadline::Own).changes()
            }
            Self::ReadBootstrapKeys { .. } => {
                ActionInfo::new("read the managers' keys", Deadline::Own).routine()
            }
            Self::WriteBootstrapKey(_) => {
                ActionInfo::new("write a key of the managers", Deadline::Own).changes()
            }
            Self::Init => ActionInfo::new("create the swarm", Deadline::Own).changes(),
            Self::CheckTokenKeys(_) => {
                ActionInfo::new("check who can read the join tokens", Deadline::Own).routine()
            }
            Self::WithdrawTokens(_) => {
                ActionInfo::new("withdraw the join tokens", Deadline::Own).changes()
            }
            Self::ReadSwarm => {
                ActionInfo::new("read the keys and the swarm", Deadline::Own).routine()
            }
            Self::ProbeOwner(_) => {
                ActionInfo::new("probe the swarm that has the name", Deadline::Own)
            }
            Self::WriteKeys(_) => ActionInfo::new("write the keys", Deadline::Own).changes(),
            Self::Register { is_registered: true, .. } => {
                ActionInfo::new("renew the check", Deadline::Own).changes().routine()
            }
            Self::Register { .. } => {
                ActionInfo::new("register the manager", Deadline::Own).changes()
            }
            Self::Deregister(_) => {
                ActionInfo::new("deregister the manager", Deadline::Own).changes()
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::SwarmRead(outcome) => write_outcome(outcome, f),
            Self::OwnerProbed(result) => result.fmt(f),
            Self::Join(event) => event.fmt(f),
            Self::Reset(event) => event.fmt(f),
            Self::HostsRead(outcome) => write_outcome(outcome, f),
            Self::BootstrapKeysRead(outcome) => write_outcome(outcome, f),
            Self::TokenKeysChecked(outcome) => write_outcome(outcome, f),
            Self::KeysWritten(outcome)
            | Self::TokensWithdrawn(outcome)
            | Self::Registered(outcome)
            | Self::LifeShown(outcome)
            | Self::NodeChanged(outcome)
            | Self::BootstrapKeyWritten(outcome)
            | Self::Initialised(outcome) => write_outcome(outcome, f),
            Self::Deregistered => f.write_str("done"),
        }
    }
}
