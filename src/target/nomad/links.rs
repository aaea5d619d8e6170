//! The Nomad end of `doctor`'s chain.

use std::path::Path;

use futures_util::future::join_all;

use super::evidence::Evidence;
use super::survey::{self, Candidate, Finding};
use super::{JoinConfig, RPC_PORT};
use crate::problem::Reason::{self, *};
use crate::servers::Endpoint;
use crate::target::probe::answers;
use crate::target::{Link, Outcome};
use crate::text::some_of;

pub fn ports(findings: &[(Candidate, Finding)]) -> Link {
    Link::ports(findings.iter().map(|(server, finding)| match finding {
        Finding::Silent(why) => (&server.address, Err(why.clone())),
        _ => (&server.address, Ok(())),
    }))
}

pub fn agent(evidence: &Evidence) -> [Link; 2] {
    let answers = evidence.has_servers() || evidence.has_no_servers();
    let token = evidence.info().map(|_| "the client shows us its state".to_owned());
    [
        Link::new(
            "agent",
            &[AgentUnreachable, NotAClient],
            answers.then(|| "a client answers".to_owned()),
        ),
        Link::new("agent token", &[AgentDenied], token),
    ]
}

/// Whether the running client has our entries. `own_list_in` is what the folder says today.
pub fn drop_in(config: Option<&JoinConfig>, path: &Path, own_list_in: Option<&str>) -> Link {
    let shadowed = |by: &str| {
        let hint = "Remove it, and move any entries to [nomad] fallback.";
        Outcome::warning(format!("a retry_join or retry_max in {by} shadows ours"), hint)
    };
    let is_ours = |file: &String| Path::new(file).file_name() == path.file_name();
    let finding = match (own_list_in, config) {
        (Some(file), _) => shadowed(file),
        (None, None) => Outcome::Skipped,
        (None, Some(config)) if config.has_exec_entry => Outcome::Ok("the client loaded it".into()),
        (None, Some(config)) if config.files.iter().any(is_ours) => {
            shadowed("another of its files")
        }
        (None, Some(_)) => Outcome::warning(
            format!("the client did not load {} when it started", path.display()),
            "Check that its -config names that folder. If so, its next start will load the file.",
        ),
    };
    Link::new("drop-in", &[], finding)
}

/// A dead address in `client.servers` turns off Nomad's discovery and slows every rescue.
pub async fn static_servers(config: Option<&JoinConfig>) -> Link {
    let link = |finding: Outcome| Link::new("client.servers", &[], finding);
    let Some(config) = config else { return link(Outcome::Skipped) };
    let dead = join_all(config.servers.iter().take(32).map(|entry| async move {
        let with_port = || entry.parse().ok().map(|host| Endpoint { host, port: RPC_PORT });
        let server = entry.parse().ok().or_else(with_port);
        let is_alive = match server {
            Some(server) => answers(&server).await.is_ok(),
            None => false,
        };
        (!is_alive).then_some(entry)
    }));
    let dead: Vec<&String> = dead.await.into_iter().flatten().collect();
    link(match dead.is_empty() {
        true => Outcome::Ok("it holds no dead address".into()),
        false => Outcome::warning(
            format!("it holds dead addresses: {}", some_of(dead)),
            "Remove client.servers from the client's config: it slows every start and rescue.",
        ),
    })
}

pub fn region(evidence: &Evidence, findings: &[(Candidate, Finding)]) -> Link {
    let own = evidence.info().map(|info| info.region.as_str());
    let was_asked = findings.iter().any(|(_, finding)| matches!(finding, Finding::Ready { .. }));
    let finding = match (survey::obstacle(findings, own), own) {
        (Some(problem), _) if problem.reason == WrongRegion => Outcome::Failed(problem),
        (None, Some(own)) if was_asked => Outcome::Ok(format!("the servers know {own:?}")),
        _ => Outcome::Skipped,
    };
    Link::new("region", &[WrongRegion], finding)
}

pub fn heartbeat(evidence: &Evidence) -> Link {
    const REASONS: &[Reason] = &[RestartNeeded, ReloadFailed, NeverRegistered, HeartbeatStale];
    let seen = evidence.heartbeat().map(|beat| {
        let (age, ttl) = (beat.age_when_seen.as_secs_f32(), beat.ttl.as_secs_f32());
        format!("{age:.1} s ago, of {ttl:.1} s allowed")
    });
    Link::new("heartbeat", REASONS, seen)
}
