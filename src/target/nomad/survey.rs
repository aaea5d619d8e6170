//! Which servers are worth probing, and what the answers mean.

use std::num::NonZeroU16;

use super::RPC_PORT;
use crate::problem::{Problem, Reason};
use crate::schedule::Clock;
use crate::servers::{Endpoint, Server, View};
use crate::text::some_of;

/// Of each rank. The first heartbeat tells the client about the rest.
const MOST_PROBED: usize = 8;
const HTTP_PORT: NonZeroU16 = NonZeroU16::new(4646).unwrap();

/// From most trusted to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Passing,
    /// On the last good list, and Consul has nothing to say about it.
    Held,
    /// Registered, with failing checks. A new server looks so for up to one check interval.
    Failing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub address: Endpoint,
    pub http_port: Option<NonZeroU16>,
    pub rank: Rank,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Silent(String),
    /// Its RPC port answers, and its HTTP API could not be asked.
    Answers,
    Leaderless,
    Ready {
        regions: Vec<String>,
    },
}

impl Finding {
    /// Whether a client in `region` may be given this server.
    pub fn is_fit(&self, rank: Rank, region: Option<&str>) -> bool {
        match self {
            Self::Silent(_) | Self::Leaderless => false,
            Self::Answers => rank != Rank::Failing,
            Self::Ready { regions } => {
                region.is_none_or(|own| regions.iter().any(|one| one == own))
            }
        }
    }
}

pub fn candidates(view: &View, clock: &mut Clock) -> Vec<Candidate> {
    let current = view.current.as_ref();
    // While `min_servers` holds the list, a newcomer is not trusted for a push either.
    let too_few = view.problem.as_ref().is_some_and(|why| why.reason == Reason::TooFewServers);
    let listed = |server: &&std::sync::Arc<Server>| view.servers.contains(&server.address);
    let passing = current.into_iter().flat_map(|found| found.healthy.iter()).filter(listed);
    let failing = current.into_iter().flat_map(|found| found.failing.iter());
    let failing = failing.filter(|server| !too_few || listed(server));
    let held = view.servers.iter().filter(|server| {
        let groups =
            current.into_iter().flat_map(|it| [&it.healthy, &it.failing, &it.in_maintenance]);
        !groups.into_iter().any(|group| group.contains(&server.address))
    });
    let ranks = [
        (Rank::Passing, clock.sample(passing, MOST_PROBED)),
        (Rank::Held, clock.sample(held, MOST_PROBED)),
        (Rank::Failing, clock.sample(failing, MOST_PROBED)),
    ];
    let mut candidates = Vec::new();
    for (rank, servers) in ranks {
        for server in servers {
            let http_port = http_port(server, view);
            candidates.push(Candidate { address: server.address.clone(), http_port, rank });
        }
    }
    candidates
}

/// A Nomad server registers its HTTP port as a second instance, tagged `http`.
fn http_port(server: &Server, view: &View) -> Option<NonZeroU16> {
    let instances = view.current.iter().flat_map(|found| found.catalog.instances.iter());
    let twins = instances.filter(|twin| twin.node == server.node && twin.has_tag("http"));
    let twin = twins.max_by_key(|twin| twin.service_address.host() == Some(&server.address.host));
    twin.and_then(|twin| twin.port).or((server.address.port == RPC_PORT).then_some(HTTP_PORT))
}

/// The fit servers of the best rank that has any, sorted.
pub fn fit(findings: &[(Candidate, Finding)], region: Option<&str>) -> Vec<Endpoint> {
    let all = || findings.iter().filter(|(server, finding)| finding.is_fit(server.rank, region));
    let best = all().map(|(server, _)| server.rank).min();
    let chosen = all().filter(|(server, _)| Some(server.rank) == best);
    let mut addresses: Vec<_> = chosen.map(|(server, _)| server.address.clone()).collect();
    addresses.sort();
    addresses.dedup();
    addresses
}

pub fn any_leaderless(findings: &[(Candidate, Finding)]) -> bool {
    findings.iter().any(|(_, finding)| *finding == Finding::Leaderless)
}

/// Why none of the servers is fit, if that is so.
pub fn obstacle(findings: &[(Candidate, Finding)], region: Option<&str>) -> Option<Problem> {
    if findings.is_empty() || !fit(findings, region).is_empty() {
        return None;
    }
    let served = findings.iter().filter_map(|(_, finding)| match finding {
        Finding::Ready { regions } => Some(regions),
        _ => None,
    });
    if let (Some(served), Some(own)) = (served.min(), region) {
        let served = some_of(served.iter().map(|name| format!("{name:?}")));
        let message =
            format!("the client is in region {own:?}, and the servers know only {served}");
        return Some(Problem::new(Reason::WrongRegion, message));
    }
    let message = if any_leaderless(findings) {
        "the servers answer, but have no leader"
    } else if findings.iter().any(|(_, finding)| *finding == Finding::Answers) {
        "the only servers that answer fail their checks, and cannot be asked for their leader"
    } else {
        "no server answers on its RPC port"
    };
    let silences = findings.iter().filter_map(|(server, finding)| match finding {
        Finding::Silent(why) => Some(format!("{}: {why}", server.address)),
        _ => None,
    });
    Some(Problem::new(Reason::ServersUnreachable, message).detail(some_of(silences)))
}
