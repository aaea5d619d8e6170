//! What the reconciler asks of its hands, and what they report.

use super::contact::Contact;
use super::memory::Memory;
use super::node::Look;
use super::publisher::Reading;
use super::token::JoinToken;
use crate::consul::{KvWrite, Registration};
use crate::problem::Problem;
use crate::servers::Endpoint;

/// Whose managers are being probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Listed,
    Known,
    Rival,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Look,
    ReadTokenFile,
    Save(Memory),
    Reach {
        errand: Errand,
        managers: Vec<Endpoint>,
        cluster: Option<String>,
    },
    Join {
        manager: Endpoint,
        token: JoinToken,
    },
    /// Only if the node still has this ID. With none, it clears an unfinished join.
    Leave {
        node_id: Option<String>,
    },
    /// Read the published keys, and then Docker.
    Read,
    /// In order, stopping at the first that another manager got to first.
    Write(Vec<KvWrite>),
    Advertise {
        registration: Registration,
        is_registered: bool,
    },
    Deregister(String),
}

#[derive(Clone, Debug)]
pub enum Event {
    Looked(Look),
    TokenFile(Result<JoinToken, Problem>),
    Saved(Result<Memory, Problem>),
    Reached(Errand, Contact),
    Joined(Result<(), Problem>),
    Cleared(Result<(), Problem>),
    Left(Result<(), Problem>),
    Read(Result<Reading, Problem>),
    Wrote(Result<(), Problem>),
    Advertised(Result<(), Problem>),
    Deregistered,
}
