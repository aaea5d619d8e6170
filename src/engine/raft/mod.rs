//! What the servers of Consul and Nomad have in common: the proof of a server, the causes of a
//! missing leader, and the one repair, which is a join. Nothing here does I/O.

mod causes;
mod monitor;
mod peers;

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU16;

pub use causes::{unreachable_leader, why_no_leader};
pub use monitor::{Peers, ServerMonitor};

use super::{ActionInfo, Describe, Effect, write_outcome};
use crate::model::text::some_of;
use crate::model::{Endpoint, Problem, Repair, RepairKind};

/// What one server says of its cluster. All addresses are those of the RPC port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RaftView {
    pub leader: Option<Endpoint>,
    /// It is empty until the server has been part of a cluster.
    pub peers: Vec<Endpoint>,
    /// The Nomad regions that it has heard of.
    pub regions: Vec<String>,
    /// Values that only its cluster has. A server without a leader may show none.
    pub marks: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Raft(RaftView),
    /// Its host refuses the connection, so no server runs there.
    Down,
    /// It may be running, and have a leader.
    Silent,
    /// Its port is open, but it does not tell us about Raft.
    Closed,
    /// It cannot be a peer, because of this setting.
    Differs(&'static str),
}

impl Answer {
    /// `why` is the error of a dial.
    pub fn of_failure(why: &str) -> Self {
        if why.contains("refused") { Self::Down } else { Self::Silent }
    }

    fn view(&self) -> Option<&RaftView> {
        let Self::Raft(view) = self else { return None };
        Some(view)
    }
}

/// What the local server says.
#[derive(Clone, Debug)]
pub struct Reading {
    pub view: RaftView,
    /// Unlike the view, this needs a token.
    pub own: Result<OwnServer, Problem>,
    pub autopilot: Autopilot,
}

#[derive(Clone, Debug)]
pub struct OwnServer {
    pub address: Endpoint,
    /// The address that its Raft set has for it, which is outdated after a move.
    pub held_at: Option<Endpoint>,
    pub gossip_port: NonZeroU16,
    pub bootstrap_expect: Option<usize>,
}

/// The leader's word on each server.
#[derive(Clone, Debug)]
pub enum Autopilot {
    Members(Vec<Member>),
    Denied,
    Unanswered,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub address: Endpoint,
    pub is_voter: bool,
    /// It is alive, and its log keeps up with the leader's.
    pub is_healthy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RaftAction {
    ReadServer,
    Ask(Vec<Endpoint>),
    /// These are gossip addresses.
    Join(Vec<Endpoint>),
}

#[derive(Clone, Debug)]
pub enum RaftEvent {
    ServerRead(Box<Result<Reading, Problem>>),
    Asked(Vec<(Endpoint, Answer)>),
    Joined(Result<(), Problem>),
}

impl Describe for RaftAction {
    fn info(&self) -> ActionInfo {
        match self {
            Self::ReadServer => {
                ActionInfo::call("read the server's state", Effect::Reads).routine()
            }
            Self::Ask(_) => ActionInfo::call("ask the servers for their leader", Effect::Reads),
            Self::Join(_) => ActionInfo::call("join the server's peers", Effect::Changes),
        }
    }

    fn repair(&self) -> Option<Repair> {
        let Self::Join(peers) = self else { return None };
        Some(RepairKind::Join.of(some_of(peers)))
    }
}

impl fmt::Display for RaftEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ServerRead(outcome) => write_outcome(outcome, f),
            Self::Asked(answers) => write!(f, "{answers:?}"),
            Self::Joined(outcome) => write_outcome(outcome, f),
        }
    }
}
