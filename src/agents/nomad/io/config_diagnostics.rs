//! The links of `doctor`'s chain that are about Nomad's config.

use crate::agents::nomad::NomadSettings;
use crate::agents::nomad::logic::JoinConfig;
use crate::agents::nomad::logic::files::other_files::OtherFiles;
use crate::engine::{Diagnostic, Finding};

/// Whether the running client has our entries. `others` is what the folder says today.
pub fn drop_in(config: Option<&JoinConfig>, others: &OtherFiles, observe_only: bool) -> Diagnostic {
    let finding = match others.not_in_force(config, observe_only) {
        Some(warning) => Finding::warning(warning.message, warning.hint),
        None => match config.filter(|_| !observe_only) {
            None => Finding::Skipped,
            Some(join) if others.awaits_a_start(join) => {
                Finding::Ok("the client loads it at its next start".into())
            }
            Some(_) => Finding::Ok("the client loaded it".into()),
        },
    };
    Diagnostic::new("drop-in", &[], finding)
}

/// Where each setting came from.
pub fn settings(settings: &NomadSettings) -> [Diagnostic; 2] {
    [("consul settings", &settings.consul_sources), ("nomad settings", &settings.sources)]
        .map(|(name, sources)| Diagnostic::new(name, &[], Finding::Ok(sources.to_string())))
}
