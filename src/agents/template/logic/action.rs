//! What the reconciler asks of the executor, and what that reports.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Facts, Redaction, Secrets};
use crate::consul::AgentNode;
use crate::engine::{
    ActionInfo, Deadline, Describe, Effect, MissingSecret, SAVE_LIST, SECRET_READ, SavedList,
};
use crate::model::text::sha256_hex;
use crate::model::{Problem, Reason, Repair, RepairKind, Secret, StateFormat};

/// The last file that we installed, or were about to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedFile {
    pub sha256: String,
    pub reloaded: bool,
    // Release 0.1.0 writes none of the rest, and ignores them.
    /// The file's own time. If saves failed while it went from A to B and back, only this differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<SystemTime>,
    /// The digest of the list that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub servers_sha256: Option<String>,
    /// The same for each further service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services_sha256: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_secrets: Option<bool>,
}

/// What is on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileState {
    pub sha256: String,
    pub modified: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderFailure {
    pub message: String,
    /// The cause is not in the template or its inputs, so the same render may work later.
    pub may_retry: bool,
}

impl StateFormat for AppliedFile {
    const KIND: &str = "applied";
    const VERSION: u64 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderInput {
    /// Its values are those that are not secret.
    pub facts: Facts,
    pub secrets: Secrets,
}

/// A file's contents, and what they were made from.
#[derive(Debug, PartialEq, Eq)]
pub struct Rendered {
    pub text: Secret,
    pub sha256: String,
    pub lists: ListDigests,
    pub input: RenderInput,
}

impl Rendered {
    pub fn new(text: String, lists: ListDigests, input: RenderInput) -> Arc<Self> {
        Arc::new(Self {
            sha256: sha256_hex(text.as_bytes()),
            text: Secret::new(text),
            lists,
            input,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct ListDigests {
    pub servers: String,
    pub services: BTreeMap<String, String>,
}

impl ListDigests {
    pub fn of(facts: &Facts) -> Self {
        let services = facts.services.iter().map(|(name, list)| (name.clone(), list.sha256()));
        Self { servers: facts.servers.sha256(), services: services.collect() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadValue {
        name: String,
        path: PathBuf,
    },
    ReadHost,
    /// Of a further service.
    SaveList {
        name: String,
        list: SavedList,
    },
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
    ReadFile,
}

#[derive(Clone, Debug)]
pub enum Event {
    ValueRead { name: String, value: Result<Secret, MissingSecret> },
    HostRead(Result<AgentNode, Problem>),
    ListSaved { name: String, outcome: Result<(), Problem> },
    Install(InstallEvent),
    RecordSaved(Result<(), Problem>),
    Reloaded(Result<(), Problem>),
    Probed(Result<(), Problem>),
}

#[derive(Clone, Debug)]
pub enum InstallEvent {
    Rendered(Result<Arc<Rendered>, RenderFailure>),
    Staged(Result<Staged, Problem>),
    Checked(Result<(), Problem>),
    Replaced(Result<(), Problem>),
    /// `None` for a file that is missing or unreadable.
    FileRead(Option<FileState>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Staged {
    /// The file is as it should be, so nothing was staged.
    NotNeeded(FileState),
    /// The staged file would replace this one.
    Over(Option<FileState>),
}

impl Describe for Action {
    fn info(&self) -> ActionInfo {
        match self {
            Self::ReadValue { .. } => ActionInfo::new(
                "read a value",
                Effect::Reads,
                Deadline::Problem(SECRET_READ, Reason::ValueMissing),
            )
            .routine(),
            Self::ReadHost => ActionInfo::call("ask for this host's name", Effect::Reads).routine(),
            Self::SaveList { .. } => SAVE_LIST,
            // The renderer has a limit of its own, but until then the file is out of date.
            Self::Install(InstallAction::Render(_)) => {
                ActionInfo::file_work("render the template", Effect::Reads)
            }
            Self::Install(InstallAction::Stage(_)) => {
                ActionInfo::file_work("compare the file", Effect::Nudges).routine()
            }
            Self::Install(InstallAction::Check(_)) => {
                ActionInfo::call("check the new file", Effect::Nudges)
            }
            Self::Install(InstallAction::Replace) => {
                ActionInfo::file_work("replace the file", Effect::MustFinish)
            }
            Self::Install(InstallAction::ReadFile) => {
                ActionInfo::file_work("read the file", Effect::Reads).routine()
            }
            Self::SaveRecord(_) => {
                ActionInfo::file_work("save the record of the file", Effect::SavesState)
            }
            Self::Reload(_) => ActionInfo::call("reload the agent", Effect::MustFinish),
            Self::Probe(_) => ActionInfo::call("probe the agent", Effect::Reads).routine(),
        }
    }

    fn repair(&self) -> Option<Repair> {
        matches!(self, Self::Reload(_)).then(|| RepairKind::Reload.of("the agent"))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use InstallEvent::{Checked, Rendered, Replaced, Staged};
        match self {
            Self::ValueRead { value: Err(why), .. } => why.fmt(f),
            Self::Install(
                Staged(Err(problem)) | Checked(Err(problem)) | Replaced(Err(problem)),
            )
            | Self::HostRead(Err(problem))
            | Self::ListSaved { outcome: Err(problem), .. }
            | Self::RecordSaved(Err(problem))
            | Self::Reloaded(Err(problem))
            | Self::Probed(Err(problem)) => problem.fmt(f),
            Self::Install(Rendered(Err(failure))) => f.write_str(&failure.message),
            _ => f.write_str("done"),
        }
    }
}
