//! What the reconciler asks of the executor, and what that reports.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Redaction, Values};
use crate::engine::{ActionInfo, Describe, MissingSecret};
use crate::model::text::sha256_hex;
use crate::model::{Problem, Secret, ServerSet, StateFormat};

/// The last file that we installed, or were about to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedFile {
    pub sha256: String,
    pub reloaded: bool,
}

impl StateFormat for AppliedFile {
    const KIND: &str = "applied";
    const VERSION: u64 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderInput {
    pub servers: ServerSet,
    pub values: Values,
}

/// A file's contents, and what they were made from.
#[derive(Debug, PartialEq, Eq)]
pub struct Rendered {
    pub text: Secret,
    pub sha256: String,
    pub input: RenderInput,
}

impl Rendered {
    pub fn new(text: String, input: RenderInput) -> Arc<Self> {
        Arc::new(Self { sha256: sha256_hex(text.as_bytes()), text: Secret::new(text), input })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadValue { name: String, path: PathBuf },
    Install(InstallAction),
    SaveRecord(AppliedFile),
    Reload(Redaction),
    Probe(Redaction),
}

/// One of these runs at a time.
#[derive(Clone, Debug, PartialEq)]
pub enum InstallAction {
    Render(RenderInput),
    /// Write the contents beside the file, unless it has them already.
    Stage(Arc<Rendered>),
    /// Run the operator's check on the staged file.
    Check(Redaction),
    /// Rename the staged file into place.
    Replace,
    /// Remove any staged file, and find out what the real one holds.
    ReadDigest,
}

#[derive(Clone, Debug)]
pub enum Event {
    ValueRead { name: String, value: Result<Secret, MissingSecret> },
    Install(InstallEvent),
    RecordSaved(Result<(), Problem>),
    Reloaded(Result<(), Problem>),
    Probed(Result<(), Problem>),
}

#[derive(Clone, Debug)]
pub enum InstallEvent {
    Rendered(Result<Arc<Rendered>, Problem>),
    Staged(Result<Staged, Problem>),
    Checked(Result<(), Problem>),
    Replaced(Result<(), Problem>),
    /// `None` for a file that is missing or unreadable.
    DigestRead(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staged {
    /// The file is as it should be, so nothing was staged.
    NotNeeded,
    /// Only the mode or the owner differs, which gives the agent nothing to reload.
    NewAttributes,
    NewContents,
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::ReadValue { .. } => ActionInfo::new("read a value").routine(),
            Self::Install(InstallAction::Render(_)) => ActionInfo::new("render the template"),
            Self::Install(InstallAction::Stage(_)) => ActionInfo::new("compare the file").routine(),
            Self::Install(InstallAction::Check(_)) => ActionInfo::new("check the new file"),
            Self::Install(InstallAction::Replace) => ActionInfo::new("replace the file"),
            Self::Install(InstallAction::ReadDigest) => ActionInfo::new("read the file").routine(),
            Self::SaveRecord(_) => ActionInfo::new("save the record of the file"),
            Self::Reload(_) => ActionInfo::new("reload the agent"),
            Self::Probe(_) => ActionInfo::new("probe the agent").routine(),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use InstallEvent::{Checked, Rendered, Replaced, Staged};
        match self {
            Self::ValueRead { value: Err(why), .. } => f.write_str(why),
            Self::Install(
                Rendered(Err(problem))
                | Staged(Err(problem))
                | Checked(Err(problem))
                | Replaced(Err(problem)),
            )
            | Self::RecordSaved(Err(problem))
            | Self::Reloaded(Err(problem))
            | Self::Probed(Err(problem)) => problem.fmt(f),
            _ => f.write_str("done"),
        }
    }
}
