//! Which servers are worth probing, and which of them the client may be given.

use std::num::NonZeroU16;

use super::{Clusters, ProbeResult, ServerTable};
use crate::agents::nomad::logic::RPC_PORT;
use crate::engine::ServerView;
use crate::engine::raft::why_no_leader;
use crate::model::text::some_of;
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, Reason, Server};

/// How many servers of each rank are probed. The first heartbeat tells the client about the rest.
pub const MAX_PROBED: usize = 8;
const HTTP_PORT: NonZeroU16 = NonZeroU16::new(4646).unwrap();

/// From most trusted to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Passing,
    /// On the last good list, and Consul has nothing to say about it.
    Held,
    /// Registered, with failing checks. A new server looks so for up to one check interval.
    Failing,
    /// Found through `fallback`.
    Fallback,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub address: Endpoint,
    pub http_port: Option<NonZeroU16>,
    pub rank: Rank,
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

/// One of the best rank that has not been silent, at random, so that a fleet spreads over them all.
pub fn most_promising(
    candidates: &[Candidate],
    table: &ServerTable,
    clock: &mut Clock,
) -> Option<Candidate> {
    let hopeful = || candidates.iter().filter(|it| !table.is_silent(&it.address));
    let best = hopeful().map(|it| it.rank).min()?;
    clock.sample(hopeful().filter(|it| it.rank == best), 1).pop().cloned()
}

/// Adds the addresses from `fallback` that Consul has nothing to say about.
pub fn add_fallback(
    candidates: &mut Vec<Candidate>,
    fallback: &[Endpoint],
    view: &ServerView,
    clock: &mut Clock,
) {
    let is_new = |address: &&Endpoint| {
        !candidates.iter().any(|candidate| candidate.address == **address)
            && !view.current.as_ref().is_some_and(|it| it.in_maintenance.contains(address))
    };
    for address in clock.sample(fallback.iter().filter(is_new), MAX_PROBED) {
        candidates.push(Candidate { rank: Rank::Fallback, ..candidate_at(address, view) });
    }
}

/// For a server that the client knows, and Consul may not list.
pub fn candidate_at(address: &Endpoint, view: &ServerView) -> Candidate {
    let failing = view.current.iter().flat_map(|found| found.failing.iter());
    let listed = view.servers.iter().chain(failing).find(|server| server.address == *address);
    let http_port = match listed {
        Some(server) => http_port(server, view),
        None => (address.port == RPC_PORT).then_some(HTTP_PORT),
    };
    Candidate { address: address.clone(), http_port, rank: Rank::Held }
}

/// A Nomad server registers its HTTP port as a second instance, tagged `http`.
fn http_port(server: &Server, view: &ServerView) -> Option<NonZeroU16> {
    let instances = view.current.iter().flat_map(|found| found.catalog.instances.iter());
    let twins = instances.filter(|twin| twin.node == server.node && twin.has_tag("http"));
    let twin = twins.max_by_key(|twin| twin.service_address.host() == Some(&server.address.host));
    twin.and_then(|twin| twin.port).or((server.address.port == RPC_PORT).then_some(HTTP_PORT))
}

/// The servers that a client may be given: of the best standing and rank that has any, sorted.
pub fn eligible(table: &ServerTable, clusters: &Clusters) -> Vec<Endpoint> {
    let merit =
        |server: &Candidate, result| Some((clusters.standing(server, result)?, server.rank));
    let best = table.probes().filter_map(|(server, result)| merit(server, result)).min();
    let chosen = table.probes().filter(|(server, it)| best.is_some() && merit(server, it) == best);
    chosen.map(|(server, _)| server.address.clone()).collect()
}

/// Whether there are servers with a leader, and none of them knows the client's region.
pub fn wrong_region(table: &ServerTable, region: Option<&str>) -> Option<Problem> {
    let own = region.filter(|_| !table.ready().any(|info| info.serves(region)))?;
    let served = table.ready().map(|info| &info.regions).min()?;
    let served = some_of(served.iter().map(|name| format!("{name:?}")));
    let message = format!("the client is in region {own:?}, but the servers know only {served}");
    Some(Problem::new(Reason::WrongRegion, message))
}

/// Call it when no server is eligible.
pub fn why_none_eligible(table: &ServerTable, clusters: &Clusters) -> Vec<Problem> {
    let silences = table.probes().filter_map(|(server, result)| match result {
        ProbeResult::Silent(why) => Some(format!("{}: {why}", server.address)),
        _ => None,
    });
    let silences = some_of(silences);
    let unreachable = |message| Problem::new(Reason::ServersUnreachable, message).detail(&silences);
    let has_others =
        table.probes().any(|(server, it)| !it.is_silent() && clusters.is_kept_out(&server.address));
    let wrong_region = wrong_region(table, clusters.region());
    let is_own_among_them = table.ready().any(|info| clusters.record.is_own(&info.cluster));
    if table.probes().next().is_none() {
        Vec::new()
    } else if table.any_leaderless() {
        let message = "the servers that answer have no leader";
        vec![why_no_leader(&table.answers(), None), unreachable(message)]
    } else if let Some(problem) =
        wrong_region.filter(|_| clusters.record.own.is_none() || is_own_among_them)
    {
        vec![problem]
    } else if has_others {
        let problem = unreachable("no server of the client's own cluster answers");
        Vec::from_iter(clusters.record.own.is_some().then_some(problem))
    } else if table.any_answered() {
        vec![unreachable(
            "the only servers that answer fail their health checks, and rejoin cannot ask \
             them for their leader",
        )]
    } else {
        vec![unreachable("no server answers on its RPC port")]
    }
}
