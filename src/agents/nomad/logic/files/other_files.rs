//! What the operator's own files, beside the drop-in, say about joining.

use std::path::{Path, PathBuf};

use crate::agents::nomad::logic::JoinConfig;
use crate::model::{Warning, WarningReason};

/// One file that Nomad loads.
#[derive(Clone, Debug, Default)]
pub struct OtherFile {
    pub path: PathBuf,
    pub loads_before_ours: bool,
    pub list: List,
    /// The client's `retry_max`. Zero leaves an earlier one in force.
    pub retry_max: i64,
}

/// A file's `client.server_join.retry_join`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum List {
    #[default]
    Absent,
    Operators,
    /// A copy of the drop-in, or one from before `file` was changed.
    OnceOurs,
    /// The file cannot be read.
    Unknown,
}

/// What the config makes of this host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// A client, or not known to be anything else.
    #[default]
    Client,
    /// A client whose `agent_config` leaves out the drop-in.
    ClientWithoutDropIn,
    OnlyAServer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherFiles {
    /// `None` until the files have been read.
    pub drop_in: Option<PathBuf>,
    pub role: Role,
    /// The host is only a server, and has no drop-in yet. One that exists is kept up, because a flag
    /// of Nomad's may enable a client that loads it.
    pub needs_no_drop_in: bool,
    /// The host's own RPC port is not the usual one, so the servers' is unlikely to be.
    pub has_other_rpc_port: bool,
    /// Some file sets the client's `retry_join` or `retry_max`, or could not be read.
    pub may_set_retries: bool,
    /// The file whose retry settings keep ours from applying.
    pub own_list_in: Option<String>,
    /// The file in `own_list_in` is an old drop-in.
    pub is_stale_copy: bool,
    /// A `retry_join` of ours would change what the file in `own_list_in` means.
    pub would_be_displaced: bool,
    /// The file whose `retry_max` applies to a list at the next start.
    pub limit_in: Option<String>,
}

impl OtherFiles {
    /// `files` is in the order in which Nomad loads them.
    pub fn of(drop_in: &Path, files: &[OtherFile]) -> Self {
        let name = |file: &OtherFile| file.path.display().to_string();
        let list = files.iter().rfind(|file| {
            file.list == List::Operators || file.list == List::OnceOurs && !file.loads_before_ours
        });
        let limit = files.iter().rfind(|file| file.retry_max != 0).filter(|it| it.retry_max > 0);
        let is_doubtful = |file: &OtherFile| matches!(file.list, List::Operators | List::Unknown);
        Self {
            drop_in: Some(drop_in.to_owned()),
            may_set_retries: limit.is_some() || files.iter().any(is_doubtful),
            own_list_in: list.or(limit).map(name),
            is_stale_copy: list.is_some_and(|file| file.list == List::OnceOurs),
            // A retry_max without a list does nothing. With ours, it would end the agent.
            would_be_displaced: list.map_or(limit.is_some(), |file| file.loads_before_ours),
            limit_in: list.and(limit).map(name),
            ..Self::default()
        }
    }

    /// `loaded` is what the running client started with, if it has been read.
    pub fn warnings(&self, loaded: Option<&JoinConfig>, is_observe_only: bool) -> Vec<Warning> {
        self.will_exit(loaded)
            .into_iter()
            .chain(self.not_in_force(loaded, is_observe_only))
            .collect()
    }

    /// The client is older than the drop-in, and loads it at its next start. It needs it no sooner.
    pub fn awaits_a_start(&self, join: &JoinConfig) -> bool {
        let Some(path) = &self.drop_in else { return false };
        join.config_paths.iter().any(|folder| Some(&**folder) == path.parent())
            && !join.files.iter().any(|file| Path::new(file) == path)
    }

    /// Nomad counts its attempts to join even while it has found a server in another way.
    pub fn will_exit(&self, loaded: Option<&JoinConfig>) -> Option<Warning> {
        let is_limited = |join: &JoinConfig| join.retry_max > 0 && !join.retry_join.is_empty();
        let limit = match &self.limit_in {
            Some(file) => format!("the retry_max in {file}"),
            None if loaded.is_some_and(is_limited) => {
                "the retry_max that the client started with".into()
            }
            None => return None,
        };
        let message = format!("{limit} makes the client exit if no retry_join entry answers");
        Some(Warning::new(WarningReason::AgentWillExit, message))
    }

    pub fn not_in_force(
        &self,
        loaded: Option<&JoinConfig>,
        is_observe_only: bool,
    ) -> Option<Warning> {
        // The client cannot have loaded a file that was not there.
        let loaded = loaded.filter(|join| !is_observe_only && !self.awaits_a_start(join));
        let warning = |message: String| Warning::new(WarningReason::DropInNotInForce, message);
        let path = self.drop_in.as_deref()?;
        let (file, folder) = (path.display(), path.parent().unwrap_or(path).display());
        let is_ours = |name: &String| Path::new(name).file_name() == path.file_name();
        let is_missed = |join: &JoinConfig| !join.has_exec_entry && !join.files.iter().any(is_ours);
        Some(match (self.role, &self.own_list_in) {
            (Role::OnlyAServer, _) if loaded.is_none_or(|join| !is_missed(join)) => return None,
            (Role::OnlyAServer, _) => warning(format!(
                "{file} is not written, because Nomad's files enable only a server"
            ))
            .hint(
                "Enable the client in Nomad's config. If another file enables it, add that \
                 file to [nomad] agent_config.",
            ),
            (Role::ClientWithoutDropIn, _) if loaded.is_none_or(is_missed) => {
                warning(format!("the folder {folder} is not loaded, according to agent_config"))
                    .hint("Add that folder to Nomad's -config, and to [nomad] agent_config.")
            }
            // This comes before a list of the operator's, which may be all that the client has.
            _ if loaded.is_some_and(is_missed) => warning(format!(
                "the client did not load {file}: the folder {folder} is not loaded, or the \
                 file was written after the client started"
            ))
            .hint(
                "Check that Nomad's -config includes that folder. If it does, the client \
                 loads the file at its next start.",
            ),
            (_, Some(other)) if self.is_stale_copy => warning(format!(
                "{other} is an old copy of the drop-in, and overrides the current one"
            ))
            .hint("Delete it, or give it a name that does not end in .hcl or .json."),
            (_, Some(other)) => {
                warning(format!("a retry_join or retry_max in {other} overrides rejoin's drop-in"))
            }
            (_, None) if loaded.is_some_and(|join| !join.has_exec_entry) => warning(
                "when the client started, another of its config files overrode rejoin's \
                 drop-in"
                    .into(),
            )
            .hint(
                "If you have fixed that, restart the client. If not, list each of its -config \
                 paths in [nomad] agent_config.",
            ),
            (_, None) => return None,
        })
    }
}
