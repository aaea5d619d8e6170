//! What a manager's reconciler asks of the executor, and what that reports.

use std::fmt;

use super::TokenKey;
use crate::agents::swarm::logic::{
    Departure, JoinAction, JoinEvent, JoinToken, ListedNode, MonitorAction, MonitorEvent, Swarm,
};
use crate::consul::{KeyAccess, KvEntry, KvWrite, Registration};
use crate::engine::{ActionInfo, Attempt, Describe, Effect, write_outcome};
use crate::model::Problem;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Monitor(MonitorAction),
    Join(JoinAction),
    Reset(Departure),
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
    Reset(Attempt),
    SwarmRead(Result<SwarmSnapshot, Problem>),
    KeysWritten(Result<(), Problem>),
    Registered(Result<(), Problem>),
    Deregistered,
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
            Self::Reset(_) => ActionInfo::call("reset Docker's swarm state", Effect::Changes),
            Self::ReadHosts => ActionInfo::call("list the live hosts", Effect::Reads).routine(),
            Self::Demote(_) => ActionInfo::call("demote a node that is gone", Effect::Changes),
            Self::Remove(_) => ActionInfo::call("remove a node that is gone", Effect::Changes),
            Self::ReadBootstrapKeys { .. } => {
                ActionInfo::call("read the managers' keys", Effect::Reads).routine()
            }
            Self::WriteBootstrapKey(_) => {
                ActionInfo::call("write a key of the managers", Effect::Changes).routine()
            }
            Self::Init => ActionInfo::call("create the swarm", Effect::Changes),
            Self::CheckTokenKeys(_) => {
                ActionInfo::call("check who can read the join tokens", Effect::Reads).routine()
            }
            Self::WithdrawTokens(_) => {
                ActionInfo::call("withdraw the join tokens", Effect::Changes)
            }
            Self::ReadSwarm => {
                ActionInfo::call("read the keys and the swarm", Effect::Reads).routine()
            }
            Self::WriteKeys(_) => ActionInfo::call("write the keys", Effect::Changes),
            Self::Register { is_registered: true, .. } => {
                ActionInfo::call("renew the check", Effect::Changes).routine()
            }
            Self::Register { .. } => ActionInfo::call("register the manager", Effect::Changes),
            Self::Deregister(_) => ActionInfo::call("deregister the manager", Effect::Changes),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Monitor(event) => event.fmt(f),
            Self::SwarmRead(outcome) => write_outcome(outcome, f),
            Self::Join(event) => event.fmt(f),
            Self::Reset(event) => event.fmt(f),
            Self::HostsRead(outcome) => write_outcome(outcome, f),
            Self::BootstrapKeysRead(outcome) => write_outcome(outcome, f),
            Self::TokenKeysChecked(outcome) => write_outcome(outcome, f),
            Self::KeysWritten(outcome)
            | Self::TokensWithdrawn(outcome)
            | Self::Registered(outcome)
            | Self::NodeChanged(outcome)
            | Self::BootstrapKeyWritten(outcome)
            | Self::Initialised(outcome) => write_outcome(outcome, f),
            Self::Deregistered => f.write_str("done"),
        }
    }
}
