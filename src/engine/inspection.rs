//! What a pass that changes nothing has found, for `once --dry-run` and `doctor`.

use super::{FileChange, HANG_HINT, ServerView, TargetSettings};
use crate::consul::Consul;
use crate::model::text::some_of;
use crate::model::{Endpoint, Problem, Reason};
use crate::system::files::ManagedFile;

#[derive(Debug, Default)]
pub struct Inspection {
    pub changes: Vec<FileChange>,
    /// It is not known what the file should hold, so an empty `changes` says nothing.
    pub is_undecided: bool,
    /// The chain from Consul to the proof of the join, in order.
    pub diagnostics: Vec<Diagnostic>,
}

impl Inspection {
    pub fn timed_out() -> Self {
        let problem =
            Problem::new(Reason::WriteFailed, "timed out reading its files").hint(HANG_HINT);
        let diagnostic = Diagnostic::new("file", &[Reason::WriteFailed], Finding::Failed(problem));
        Self { changes: Vec::new(), is_undecided: true, diagnostics: vec![diagnostic] }
    }
}

/// One line of `doctor`, which its JSON calls a link. It has failed if the target has a problem with one of its `reasons`, so
/// `doctor` cannot disagree with the daemon. Otherwise it is as its `finding` says.
#[derive(Debug)]
pub struct Diagnostic {
    pub name: &'static str,
    pub reasons: &'static [Reason],
    pub finding: Finding,
}

#[derive(Clone, Debug)]
pub enum Finding {
    Ok(String),
    Warning {
        evidence: String,
        hint: String,
    },
    Failed(Problem),
    /// An earlier failure hides this one.
    Skipped,
}

impl Finding {
    pub fn warning(evidence: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Warning { evidence: evidence.into(), hint: hint.into() }
    }
}

impl From<Option<String>> for Finding {
    fn from(evidence: Option<String>) -> Self {
        evidence.map_or(Self::Skipped, Self::Ok)
    }
}

impl Diagnostic {
    pub fn new(
        name: &'static str,
        reasons: &'static [Reason],
        finding: impl Into<Finding>,
    ) -> Self {
        Self { name, reasons, finding: finding.into() }
    }

    /// Whether the file could be written, and is as it should be.
    pub fn file(file: &ManagedFile, is_current: bool, observe_only: bool) -> Self {
        let path = file.path().display();
        let finding = match file.check_writable() {
            _ if observe_only => {
                Finding::Ok(format!("{path} is not written, because observe_only is set"))
            }
            Err(error) => Finding::Failed(error.into()),
            Ok(()) if is_current => Finding::Ok(format!("{path} is up to date")),
            Ok(()) => Finding::warning(
                format!("{path} is missing, unreadable or not up to date"),
                "Check that the rejoin daemon is running. `rejoin once --dry-run` shows the \
                 difference.",
            ),
        };
        Self::new("file", &[Reason::WriteFailed], finding)
    }

    /// Whether the servers' ports answer, from how each probe ended.
    pub fn ports<'a>(probes: impl IntoIterator<Item = (&'a Endpoint, Result<(), String>)>) -> Self {
        let (mut answering, mut silent) = (Vec::new(), Vec::new());
        for (server, outcome) in probes {
            match outcome {
                Ok(()) => answering.push(server),
                Err(why) => silent.push(format!("{server} ({why})")),
            }
        }
        let problem = Problem::new(
            Reason::ServersUnreachable,
            format!("no answer from {}", some_of(&silent)),
        );
        let finding = match (answering.is_empty(), silent.is_empty()) {
            (true, true) => Finding::Skipped,
            (false, true) => Finding::Ok(format!("answers from {}", some_of(answering))),
            (false, false) => Finding::warning(problem.message, problem.hint),
            (true, false) => Finding::Failed(problem),
        };
        Self::new("ports", &[Reason::ServersUnreachable], finding)
    }
}

/// The diagnostics that every target starts with.
pub fn catalog_diagnostics(
    target: &TargetSettings,
    consul: &Consul,
    view: &ServerView,
) -> Vec<Diagnostic> {
    use Reason::*;
    if !target.policy.selector.has_service() {
        return Vec::new();
    }
    let http = &consul.settings.http;
    let found = view.current.as_ref();
    let registered = found.filter(|found| !found.catalog.instances.is_empty());
    let matching =
        registered.map(|it| it.healthy.len() + it.failing.len() + it.in_maintenance.len());
    let matching = matching.filter(|count| *count > 0);
    let token = found.map_or(Finding::Skipped, |found| match http.token {
        _ if found.catalog.needs_token => Finding::Failed(Problem::new(
            ConsulDenied,
            "no token is set, and Consul's ACLs deny by default",
        )),
        _ if found.catalog.is_filtered => Finding::warning(
            "ACLs hide some instances from this token",
            "Give the token service:read on this service, and node:read on its nodes.",
        ),
        Some(_) => Finding::Ok("Consul did not refuse the token".into()),
        None => Finding::Ok("none is set".into()),
    });
    let service = &target.policy.selector.service;
    let tags = match (matching, found.map_or(0, |found| found.skipped)) {
        (Some(count), skipped @ 1..) => Finding::warning(
            format!(
                "instances that match the config: {count}; others with no usable address and port: {skipped}"
            ),
            "Find out who registered them, and check address_from.",
        ),
        (count, _) => count.map(|count| format!("instances that match the config: {count}")).into(),
    };
    let health = registered.filter(|_| matching.is_some()).map(|found| {
        let (healthy, listed) = (found.healthy.len(), some_of(found.accepted.addresses()));
        match found.accepted.len().saturating_sub(healthy) {
            0 => format!("{healthy} healthy: {listed}"),
            failing => format!("{healthy} healthy, and {failing} failing (used because of accept_critical): {listed}"),
        }
    });
    vec![
        Diagnostic::new(
            "consul",
            &[ConsulAgentStranded, ConsulUnreachable, ConsulStale, ConsulBadReply],
            found.map(|_| format!("a fresh answer from {}", http.location)),
        ),
        Diagnostic::new("consul token", &[ConsulDenied], token),
        Diagnostic::new(
            "service",
            &[NoSuchService],
            registered.map(|found| {
                format!("{} registered as {service:?}", found.catalog.instances.len())
            }),
        ),
        Diagnostic::new("tags", &[NoMatchingInstance], tags),
        Diagnostic::new("health", &[NoHealthyServer, TooFewServers], health),
    ]
}
