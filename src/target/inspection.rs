//! What a pass that changes nothing has found, for `once --dry-run` and `doctor`.

use std::path::PathBuf;

use super::Target;
use crate::consul::Consul;
use crate::disk::ManagedFile;
use crate::problem::{Problem, Reason};
use crate::servers::{Endpoint, View};
use crate::text::some_of;

#[derive(Debug, Default)]
pub struct Inspection {
    pub changes: Vec<Change>,
    /// The chain from Consul to the proof of the join, in order.
    pub links: Vec<Link>,
}

/// A file as it is and as it would be, both safe to print.
#[derive(Debug)]
pub struct Change {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
}

/// One link of the chain. It has failed if the target has a problem with one of its `reasons`, so
/// `doctor` cannot disagree with the daemon. Otherwise it is as its `finding` says.
#[derive(Debug)]
pub struct Link {
    pub name: &'static str,
    pub reasons: &'static [Reason],
    pub finding: Outcome,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Ok(String),
    Warning {
        evidence: String,
        hint: String,
    },
    Failed(Problem),
    /// An earlier link hides this one.
    Skipped,
}

impl Outcome {
    pub fn warning(evidence: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Warning { evidence: evidence.into(), hint: hint.into() }
    }
}

impl From<Option<String>> for Outcome {
    fn from(evidence: Option<String>) -> Self {
        evidence.map_or(Self::Skipped, Self::Ok)
    }
}

impl Link {
    pub fn new(
        name: &'static str,
        reasons: &'static [Reason],
        finding: impl Into<Outcome>,
    ) -> Self {
        Self { name, reasons, finding: finding.into() }
    }

    /// Whether the file could be written, and is as it should be.
    pub fn file(file: &ManagedFile, is_current: bool, observe_only: bool) -> Self {
        let path = file.path().display();
        let finding = match file.check_writable() {
            _ if observe_only => Outcome::Ok(format!("{path} is left alone: observe_only is set")),
            Err(error) => Outcome::Failed(error.into()),
            Ok(()) if is_current => Outcome::Ok(format!("{path} is up to date")),
            Ok(()) => Outcome::warning(
                format!("{path} is missing, unreadable or not up to date"),
                "Check that the daemon runs. `rejoin once --dry-run` shows the difference.",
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
            (true, true) => Outcome::Skipped,
            (false, true) => Outcome::Ok(format!("answers from {}", some_of(answering))),
            (false, false) => Outcome::warning(problem.message, problem.hint),
            (true, false) => Outcome::Failed(problem),
        };
        Self::new("ports", &[Reason::ServersUnreachable], finding)
    }
}

/// The links that every target starts with.
pub fn catalog_links(target: &Target, consul: &Consul, view: &View) -> Vec<Link> {
    use Reason::*;
    let transport = &consul.settings.transport;
    let found = view.current.as_ref();
    let registered = found.filter(|found| !found.catalog.instances.is_empty());
    let matching =
        registered.map(|it| it.healthy.len() + it.failing.len() + it.in_maintenance.len());
    let matching = matching.filter(|count| *count > 0);
    let token = if transport.token.is_some() { "it was not refused" } else { "none is set" };
    let service = &target.policy.selector.service;
    let tags = match (matching, found.map_or(0, |found| found.skipped)) {
        (Some(count), skipped @ 1..) => Outcome::warning(
            format!("{count} match, and {skipped} more have no usable address and port"),
            "Find out who registered them, and check address_from.",
        ),
        (count, _) => count.map(|count| format!("{count} match")).into(),
    };
    let health = registered.filter(|_| matching.is_some()).map(|found| {
        format!("{} healthy: {}", found.healthy.len(), some_of(found.healthy.addresses()))
    });
    vec![
        Link::new(
            "consul",
            &[ConsulUnreachable, ConsulStale, ConsulBadReply],
            found.map(|_| format!("a fresh answer from {}", transport.location)),
        ),
        Link::new("consul token", &[ConsulDenied], found.map(|_| token.to_owned())),
        Link::new(
            "service",
            &[NoSuchService],
            registered.map(|found| {
                format!("{} registered as {service:?}", found.catalog.instances.len())
            }),
        ),
        Link::new("tags", &[NoMatchingInstance], tags),
        Link::new("health", &[NoHealthyServer, TooFewServers], health),
    ]
}
