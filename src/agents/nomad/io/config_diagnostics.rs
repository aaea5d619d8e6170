//! The links of `doctor`'s chain that are about Nomad's config.

use std::path::Path;

use crate::agents::nomad::logic::JoinConfig;
use crate::agents::nomad::logic::other_files::OtherFiles;
use crate::engine::{Diagnostic, Finding};

/// Whether the running client has our entries. `others` is what the folder says today.
pub fn drop_in(config: Option<&JoinConfig>, path: &Path, others: &OtherFiles) -> Diagnostic {
    let own_list_in = others.own_list_in.as_deref();
    let shadowed = |by: &str| {
        let hint = "Remove it, and move any entries to [nomad] fallback.";
        Finding::warning(format!("a retry_join or retry_max in {by} shadows ours"), hint)
    };
    let is_ours = |file: &String| Path::new(file).file_name() == path.file_name();
    let finding = match (own_list_in, config) {
        (Some(file), _) => shadowed(file),
        (None, None) => Finding::Skipped,
        (None, Some(config)) if config.has_exec_entry => Finding::Ok("the client loaded it".into()),
        (None, Some(config)) if config.files.iter().any(is_ours) => {
            shadowed("another of its files")
        }
        (None, Some(_)) => Finding::warning(
            format!("the client did not load {} when it started", path.display()),
            "Check that its -config names that folder. If so, its next start will load the file.",
        ),
    };
    Diagnostic::new("drop-in", &[], finding)
}
