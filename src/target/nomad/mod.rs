//! Keeps a Nomad client joined.
//!
//! Nomad reads its join file only at start, a push alone leaves it asleep in its backoff, and its
//! health endpoint says OK with every server dead. So rejoin writes the file for the next start,
//! pushes and wakes for this one, and believes only heartbeats.

mod api;
mod drop_in;
mod evidence;
mod files;
mod hands;
mod links;
mod lost;
mod neighbours;
mod probe;
mod reconciler;
mod rescue;
mod restart;
mod survey;

use std::num::NonZeroU16;
use std::time::Duration;

pub use api::go_duration;
pub use drop_in::Syntax;
pub use evidence::{ClientInfo, JoinConfig, Look, Pulse};
pub use files::{Synced, Wanted};
pub use hands::NomadHands;
pub use neighbours::sets_client_retry_join;
pub use reconciler::{Action, Event, NomadReconciler, Options};
pub use survey::{Candidate, Finding, Rank};

use crate::command::Command;
use crate::disk::Destination;
use crate::transport;

/// The only port that an address from an `exec=` entry can have.
const RPC_PORT: NonZeroU16 = NonZeroU16::new(4647).unwrap();

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub api: transport::Settings,
    pub file: Destination,
    pub syntax: Syntax,
    /// Further `retry_join` entries. They may hold cloud credentials.
    pub fallback: Vec<String>,
    pub restart: Option<Command>,
    pub restart_min_interval: Duration,
}
