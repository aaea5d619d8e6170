//! What the reconciler asks of its hands, and what they report.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::{Reading, Values};
use crate::disk::Format;
use crate::problem::Problem;
use crate::servers::ServerSet;

/// The last file that we installed, or were about to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub sha256: String,
    pub reloaded: bool,
}

impl Format for Record {
    const KIND: &str = "applied";
    const VERSION: u64 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inputs {
    pub servers: ServerSet,
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadValues(Vec<(String, PathBuf)>),
    /// Bring the file up to date with `inputs`, if there are any, and the saved record with ours.
    Sync {
        inputs: Option<Inputs>,
        record: Option<Record>,
        may_write: bool,
    },
    Reload,
    Probe,
}

#[derive(Clone, Debug)]
pub enum Event {
    Values(Vec<(String, Reading)>),
    Synced(Synced),
    Reloaded(Result<(), Problem>),
    Probed(Result<(), Problem>),
}

#[derive(Clone, Debug, Default)]
pub struct Synced {
    /// Set when the file has contents that the agent may not have loaded.
    pub new_record: Option<Record>,
    /// The file on disk is the one on record.
    pub is_intact: bool,
    pub problems: Vec<Problem>,
}
