//! Which servers are worth probing, and what the answers mean.

use std::fmt;
use std::num::NonZeroU16;

use super::RPC_PORT;
use crate::engine::ServerView;
use crate::model::text::some_of;
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, Reason, Server};

/// Of each rank. The first heartbeat tells the client about the rest.
const MAX_PROBED: usize = 8;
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
pub enum ProbeResult {
    Silent(String),
    /// Its RPC port answers, and its HTTP API could not be asked.
    PortOpen,
    Leaderless,
    Ready {
        regions: Vec<String>,
    },
}

impl ProbeResult {
    /// Whether a client in `region` may be given this server.
    pub fn is_eligible(&self, rank: Rank, region: Option<&str>) -> bool {
        match self {
            Self::Silent(_) | Self::Leaderless => false,
            Self::PortOpen => rank != Rank::Failing,
            Self::Ready { regions } => {
                region.is_none_or(|own| regions.iter().any(|one| one == own))
            }
        }
    }
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silent(why) => write!(f, "does not answer: {why}"),
            Self::PortOpen => f.write_str("answers on its RPC port, but not over HTTP"),
            Self::Leaderless => f.write_str("has no leader"),
            Self::Ready { regions } => {
                write!(f, "has a leader, and knows the regions {}", some_of(regions))
            }
        }
    }
}

pub fn candidates(view: &ServerView, clock: &mut Clock) -> Vec<Candidate> {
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
        (Rank::Passing, clock.sample(passing, MAX_PROBED)),
        (Rank::Held, clock.sample(held, MAX_PROBED)),
        (Rank::Failing, clock.sample(failing, MAX_PROBED)),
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
fn http_port(server: &Server, view: &ServerView) -> Option<NonZeroU16> {
    let instances = view.current.iter().flat_map(|found| found.catalog.instances.iter());
    let twins = instances.filter(|twin| twin.node == server.node && twin.has_tag("http"));
    let twin = twins.max_by_key(|twin| twin.service_address.host() == Some(&server.address.host));
    twin.and_then(|twin| twin.port).or((server.address.port == RPC_PORT).then_some(HTTP_PORT))
}

/// The eligible servers of the best rank that has any, sorted.
pub fn eligible(results: &[(Candidate, ProbeResult)], region: Option<&str>) -> Vec<Endpoint> {
    let all = || results.iter().filter(|(server, result)| result.is_eligible(server.rank, region));
    let best = all().map(|(server, _)| server.rank).min();
    let chosen = all().filter(|(server, _)| Some(server.rank) == best);
    let mut addresses: Vec<_> = chosen.map(|(server, _)| server.address.clone()).collect();
    addresses.sort();
    addresses.dedup();
    addresses
}

pub fn any_leaderless(results: &[(Candidate, ProbeResult)]) -> bool {
    results.iter().any(|(_, result)| *result == ProbeResult::Leaderless)
}

/// Why none of the servers is eligible, if that is so.
pub fn why_none_eligible(
    results: &[(Candidate, ProbeResult)],
    region: Option<&str>,
) -> Option<Problem> {
    if results.is_empty() || !eligible(results, region).is_empty() {
        return None;
    }
    let served = results.iter().filter_map(|(_, result)| match result {
        ProbeResult::Ready { regions } => Some(regions),
        _ => None,
    });
    if let (Some(served), Some(own)) = (served.min(), region) {
        let served = some_of(served.iter().map(|name| format!("{name:?}")));
        let message =
            format!("the client is in region {own:?}, and the servers know only {served}");
        return Some(Problem::new(Reason::WrongRegion, message));
    }
    let message = if any_leaderless(results) {
        "the servers answer, but have no leader"
    } else if results.iter().any(|(_, result)| *result == ProbeResult::PortOpen) {
        "the only servers that answer fail their checks, and cannot be asked for their leader"
    } else {
        "no server answers on its RPC port"
    };
    let silences = results.iter().filter_map(|(server, result)| match result {
        ProbeResult::Silent(why) => Some(format!("{}: {why}", server.address)),
        _ => None,
    });
    Some(Problem::new(Reason::ServersUnreachable, message).detail(some_of(silences)))
}
