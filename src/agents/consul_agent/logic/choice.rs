//! Chooses, from one round of probes, the servers that are safe to join.
//!
//! A join merges two gossip pools for good, and takes every peer of the agent along.

use std::fmt;
use std::num::NonZeroU16;

use crate::model::text::some_of;
use crate::model::{Endpoint, Problem, Reason};

/// One round of probes. Names are resolved afresh for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Search {
    pub candidates: Vec<Candidate>,
    /// The agent's own, if it has said.
    pub datacenter: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub gossip: Endpoint,
    pub rpc_port: NonZeroU16,
    pub source: Source,
}

impl Candidate {
    pub fn rpc(&self) -> Endpoint {
        Endpoint { host: self.gossip.host.clone(), port: self.rpc_port }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    LastGoodList,
    /// A name or an address in `fallback`, or a name in the agent's own `retry_join`.
    Config,
    /// An `exec=` entry printed it, so a restarted agent would not know it.
    Command,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub candidate: Candidate,
    pub result: ProbeResult,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// It has this leader.
    Ready(Endpoint),
    /// Its gossip port is open, and its RPC port will not talk to us, as under mutual TLS.
    PortOpen,
    Leaderless,
    OtherDatacenter,
    Silent(String),
}

impl Probe {
    fn leader(&self) -> Option<&Endpoint> {
        match &self.result {
            ProbeResult::Ready(leader) => Some(leader),
            _ => None,
        }
    }

    pub fn is_listed(&self) -> bool {
        self.candidate.source == Source::LastGoodList
    }

    pub fn is_silent(&self) -> bool {
        matches!(self.result, ProbeResult::Silent(_))
    }
}

/// Whether a join may go to a server that has no leader yet. That is safe only while the agent knows
/// no old server, so it takes a check that began after these probes.
pub fn needs_a_new_check(probes: &[Probe], knows_no_server: bool) -> bool {
    knows_no_server && probes.iter().any(|probe| probe.result == ProbeResult::PortOpen)
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match &self.result {
            ProbeResult::Ready(_) => "has a leader",
            ProbeResult::PortOpen => "its port is open",
            ProbeResult::Leaderless => "has no leader",
            ProbeResult::OtherDatacenter => "is in another datacenter",
            ProbeResult::Silent(why) => why,
        };
        write!(f, "{} ({state})", self.candidate.gossip)
    }
}

pub const NO_LEADER_HINT: &str =
    "Restore the quorum of Consul's servers: consul operator raft list-peers -stale";

/// The servers to join, or why there are none. With neither, the agent is best left alone.
pub fn eligible(probes: &[Probe], knows_no_server: bool) -> Result<Vec<&Candidate>, Problem> {
    let listed = || probes.iter().filter(|probe| probe.is_listed());
    // Until gossip has given up on the old servers, only our own probe can show that they are gone.
    let are_listed_gone = listed().next().is_some() && listed().all(Probe::is_silent);
    if !knows_no_server && !are_listed_gone {
        return Ok(Vec::new());
    }
    // While a server of the old cluster lives, another cluster is no replacement for it.
    let is_ours = |probe: &Probe| {
        probe.is_listed() && matches!(probe.result, ProbeResult::Ready(_) | ProbeResult::Leaderless)
    };
    let has_ours = probes.iter().any(is_ours);
    let pool: Vec<&Probe> = probes.iter().filter(|probe| !has_ours || is_ours(probe)).collect();
    let with = |wanted: ProbeResult| -> Vec<&Probe> {
        pool.iter().copied().filter(|probe| probe.result == wanted).collect()
    };

    let mut leaders: Vec<&Endpoint> = pool.iter().filter_map(|probe| probe.leader()).collect();
    leaders.sort();
    leaders.dedup();
    if leaders.len() > 1 {
        let message = format!("the servers found have several leaders: {}", some_of(leaders));
        return Err(Problem::new(Reason::SeveralClusters, message).hint(
            "Stop the servers that do not belong to your cluster, or remove them from \
             fallback and retry_join.",
        ));
    }
    let ready = leaders.first().map_or(Vec::new(), |&one| with(ProbeResult::Ready(one.clone())));
    let (leaderless, open) = (with(ProbeResult::Leaderless), with(ProbeResult::PortOpen));
    // A stray server may lead itself while the real ones are still electing, so it takes a majority.
    let chosen = if ready.len() > leaderless.len() {
        ready
    } else if !leaderless.is_empty() {
        // New servers that hear of the old ones from this agent wait for them, and do not bootstrap.
        let servers = some_of(leaderless.iter().map(|probe| probe.candidate.rpc()));
        let message = format!("no leader at {servers}");
        return Err(Problem::new(Reason::NoLeader, message).hint(NO_LEADER_HINT));
    } else if open.is_empty() {
        return Err(nothing_found(probes));
    } else if knows_no_server {
        open
    } else {
        // These may have no leader either, so they wait until the old servers are forgotten.
        Vec::new()
    };
    Ok(chosen.into_iter().map(|probe| &probe.candidate).collect())
}

fn nothing_found(probes: &[Probe]) -> Problem {
    let hint = "Start Consul's servers, or add the new ones to [consul_agent] fallback.";
    let foreign = probes.iter().filter(|probe| probe.result == ProbeResult::OtherDatacenter);
    let foreign = some_of(foreign.map(|probe| &probe.candidate.gossip));
    if !foreign.is_empty() {
        let message = format!("only servers of another datacenter answer: {foreign}");
        return Problem::new(Reason::ServersUnreachable, message).hint(hint);
    }
    let names =
        probes.iter().map(|probe| &probe.candidate.gossip.host).filter(|it| it.ip().is_none());
    let unresolved = some_of(names);
    let message = match probes {
        [] => "there is no server to try".to_owned(),
        _ if !unresolved.is_empty() => {
            format!("no server answers, and the name {unresolved} does not resolve")
        }
        _ => format!("no answer from {}", some_of(probes.iter().map(|it| &it.candidate.gossip))),
    };
    Problem::new(Reason::ServersUnreachable, message).hint(hint).detail(some_of(probes))
}

#[cfg(test)]
mod tests {
    use super::ProbeResult::*;
    use super::*;

    fn ready(leader: &str) -> ProbeResult {
        Ready(format!("{leader}:8300").parse().unwrap())
    }

    /// The hosts chosen, or the reason. The first host is listed as `a`, and the rest are found as
    /// `b` and `c`.
    fn outcome(results: &[ProbeResult], knows_no_server: bool) -> String {
        let probe = |(result, host): (&ProbeResult, &str)| Probe {
            candidate: Candidate {
                gossip: format!("{host}:8301").parse().unwrap(),
                rpc_port: NonZeroU16::MIN,
                source: if host == "a" { Source::LastGoodList } else { Source::Config },
            },
            result: result.clone(),
        };
        let probes: Vec<Probe> = results.iter().zip(["a", "b", "c"]).map(probe).collect();
        match eligible(&probes, knows_no_server) {
            Ok(chosen) => chosen.iter().map(|one| one.gossip.host.to_string()).collect(),
            Err(problem) => problem.reason.to_string(),
        }
    }

    #[test]
    fn only_one_cluster_with_a_leader_is_joined_and_the_old_one_comes_first() {
        let gone = || Silent(String::new());
        // What is chosen while the agent still has the old servers, and once it has none.
        let cases = [
            (vec![gone(), ready("b"), ready("b")], "bc", "bc"),
            (vec![gone(), ready("b"), PortOpen], "b", "b"),
            (vec![gone(), ready("b"), ready("c")], "several_clusters", "several_clusters"),
            (vec![gone(), Leaderless, PortOpen], "no_leader", "no_leader"),
            (vec![gone(), Leaderless, ready("c")], "no_leader", "no_leader"),
            (vec![gone(), PortOpen, OtherDatacenter], "", "b"),
            (vec![gone(), OtherDatacenter], "servers_unreachable", "servers_unreachable"),
            (vec![ready("a"), ready("b")], "", "a"),
            (vec![Leaderless, ready("b")], "", "no_leader"),
            (vec![], "", "servers_unreachable"),
        ];
        for (results, early, stranded) in cases {
            assert_eq!(outcome(&results, false), early, "{results:?}");
            assert_eq!(outcome(&results, true), stranded, "{results:?}");
        }
    }
}
