//! Chooses, from one round of probes, the one cluster that could be joined.

use std::fmt;
use std::num::NonZeroU16;

use super::memory::{Cluster, Marks};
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
    /// The host's own cluster last had a server there.
    Remembered,
    /// A name or an address in `fallback`, or a name in the agent's own `retry_join`.
    Config,
    /// An address in the `retry_join` of an agent that has been pointed elsewhere.
    NewRetryJoin,
    /// An `exec=` entry printed it.
    Command,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub candidate: Candidate,
    pub result: ProbeResult,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Ready {
        leader: Endpoint,
        marks: Marks,
    },
    /// Its gossip port is open, and its RPC port will not talk to us, as under mutual TLS.
    PortOpen,
    Leaderless,
    OtherDatacenter,
    Silent(String),
}

impl Probe {
    fn leader(&self) -> Option<&Endpoint> {
        match &self.result {
            ProbeResult::Ready { leader, .. } => Some(leader),
            _ => None,
        }
    }

    pub fn is_remembered(&self) -> bool {
        self.candidate.source == Source::Remembered
    }

    /// Whether a server of the cluster with these marks answered. Its address counts only where
    /// there are no marks to compare, because addresses are reused.
    pub fn is_own(&self, own: &Marks) -> bool {
        match &self.result {
            ProbeResult::Ready { marks, .. } if !marks.is_empty() && !own.is_empty() => {
                !marks.is_disjoint(own)
            }
            ProbeResult::Ready { .. } | ProbeResult::Leaderless | ProbeResult::PortOpen => {
                self.is_remembered()
            }
            ProbeResult::OtherDatacenter | ProbeResult::Silent(_) => false,
        }
    }

    pub fn is_silent(&self) -> bool {
        matches!(self.result, ProbeResult::Silent(_))
    }
}

/// The servers of one cluster.
#[derive(Clone, Debug)]
pub struct Found {
    pub servers: Vec<Candidate>,
    /// It is absent if they will not talk to us. They may then be of several clusters.
    pub leader: Option<Endpoint>,
    pub marks: Marks,
    pub is_own: bool,
}

impl Found {
    /// The first mark is the most lasting one.
    pub fn id(&self) -> String {
        let address = self.leader.clone().or(self.servers.iter().map(Candidate::rpc).min());
        self.marks.first().cloned().or(address.map(|it| it.to_string())).unwrap_or_default()
    }

    /// What is known to be the cluster of `joined`, which is one of its servers.
    pub fn cluster(&self, joined: &Candidate) -> Cluster {
        let servers = self.servers.iter().filter(|it| self.leader.is_some() || *it == joined);
        Cluster { servers: servers.map(Candidate::rpc).collect(), marks: self.marks.clone() }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match &self.result {
            ProbeResult::Ready { .. } => "has a leader",
            ProbeResult::PortOpen => "its port is open",
            ProbeResult::Leaderless => "has no leader",
            ProbeResult::OtherDatacenter => "is in another datacenter",
            ProbeResult::Silent(why) => why,
        };
        write!(f, "{} ({state})", self.candidate.gossip)
    }
}

/// The cluster to join, or why there is none. With neither, the agent is best left alone.
pub fn choose(
    probes: &[Probe],
    own: &Marks,
    knows_no_server: bool,
) -> Result<Option<Found>, Problem> {
    let remembered = || probes.iter().filter(|probe| probe.is_remembered());
    // Until gossip has given up on the old servers, only our own probe can show that they are gone.
    let are_gone = remembered().next().is_some() && remembered().all(Probe::is_silent);
    if !knows_no_server && !are_gone {
        return Ok(None);
    }
    // While a server of the own cluster lives, neither a copy of it nor a stranger replaces it.
    let in_place = Vec::from_iter(remembered().filter(|probe| probe.is_own(own)));
    let moved = Vec::from_iter(probes.iter().filter(|probe| probe.is_own(own)));
    let is_own = !moved.is_empty();
    let is_meant = |it: &&Probe| it.candidate.source == Source::NewRetryJoin && !it.is_silent();
    let meant = Vec::from_iter(probes.iter().filter(is_meant));
    let pool = [in_place, moved, meant].into_iter().find(|pool| !pool.is_empty());
    let pool = pool.unwrap_or_else(|| probes.iter().collect());
    let with = |wanted: ProbeResult| -> Vec<&Probe> {
        pool.iter().copied().filter(|probe| probe.result == wanted).collect()
    };

    let mut leaders: Vec<&Endpoint> = pool.iter().filter_map(|probe| probe.leader()).collect();
    leaders.sort();
    leaders.dedup();
    if leaders.len() > 1 {
        let message = format!("the servers found have several leaders: {}", some_of(leaders));
        return Err(Problem::new(Reason::SeveralClusters, message).hint(
            "Make fallback and the agent's retry_join lead to one cluster only, or run \
             `consul join ADDRESS` with a server of the right one.",
        ));
    }
    let ready = Vec::from_iter(pool.iter().copied().filter(|probe| probe.leader().is_some()));
    let (leaderless, open) = (with(ProbeResult::Leaderless), with(ProbeResult::PortOpen));
    // A stray server may lead itself while the real ones are still electing, so it takes a majority.
    let (chosen, leader) = if ready.len() > leaderless.len() {
        (ready, leaders.first().copied().cloned())
    } else if !leaderless.is_empty() {
        // New servers that hear of the old ones from this agent wait for them, and do not bootstrap.
        let servers = some_of(leaderless.iter().map(|probe| probe.candidate.rpc()));
        let message = format!("no leader at {servers}");
        return Err(Problem::new(Reason::NoLeader, message));
    } else if open.is_empty() {
        return Err(nothing_found(probes));
    } else {
        (open, None)
    };
    // A join tells the servers of those that the agent still holds as alive. Only its own cluster
    // may hear of them, and only once it has a leader.
    let may_hear = is_own && leader.is_some();
    let marks = chosen.iter().filter_map(|probe| match &probe.result {
        ProbeResult::Ready { marks, .. } => Some(marks),
        _ => None,
    });
    let marks = marks.flatten().cloned().collect();
    let servers = chosen.iter().map(|probe| probe.candidate.clone()).collect();
    Ok((knows_no_server || may_hear).then_some(Found { servers, leader, marks, is_own }))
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

    fn ready(leader: &str, mark: &str) -> ProbeResult {
        Ready { leader: format!("{leader}:8300").parse().unwrap(), marks: [mark.into()].into() }
    }

    /// The hosts chosen, with a `?` if they are not known to be the own cluster, or the reason. The
    /// first host is remembered as `a`, and the rest are found as `b` and `c`.
    fn outcome(results: &[ProbeResult], knows_no_server: bool) -> String {
        let probe = |(result, host): (&ProbeResult, &str)| Probe {
            candidate: Candidate {
                gossip: format!("{host}:8301").parse().unwrap(),
                rpc_port: NonZeroU16::MIN,
                source: if host == "a" { Source::Remembered } else { Source::Config },
            },
            result: result.clone(),
        };
        let probes: Vec<Probe> = results.iter().zip(["a", "b", "c"]).map(probe).collect();
        match choose(&probes, &["own".into()].into(), knows_no_server) {
            Ok(None) => String::new(),
            Ok(Some(found)) => {
                let hosts = found.servers.iter().map(|one| one.gossip.host.to_string());
                hosts.chain((!found.is_own).then(|| "?".into())).collect()
            }
            Err(problem) => problem.reason.to_string(),
        }
    }

    #[test]
    fn only_one_cluster_with_a_leader_is_chosen_and_the_own_one_comes_first() {
        let gone = || Silent(String::new());
        // What is chosen while the agent still has the old servers, and once it has none.
        let cases = [
            (vec![gone(), ready("b", "own"), ready("b", "own")], "bc", "bc"),
            (vec![gone(), ready("b", "x"), ready("b", "x")], "", "bc?"),
            (vec![gone(), ready("b", "x"), ready("c", "own")], "c", "c"),
            (vec![gone(), ready("b", "x"), PortOpen], "", "b?"),
            (
                vec![gone(), ready("b", "x"), ready("c", "y")],
                "several_clusters",
                "several_clusters",
            ),
            (vec![gone(), Leaderless, PortOpen], "no_leader", "no_leader"),
            (vec![gone(), Leaderless, ready("c", "x")], "no_leader", "no_leader"),
            (vec![gone(), PortOpen, OtherDatacenter], "", "b?"),
            (vec![gone(), OtherDatacenter], "servers_unreachable", "servers_unreachable"),
            (vec![ready("a", "own"), ready("b", "own")], "", "a"),
            (vec![ready("a", "x")], "", "a?"),
            (vec![PortOpen, ready("b", "x")], "", "a"),
            (vec![Leaderless, ready("b", "x")], "", "no_leader"),
            (vec![], "", "servers_unreachable"),
        ];
        for (results, early, stranded) in cases {
            assert_eq!(outcome(&results, false), early, "{results:?}");
            assert_eq!(outcome(&results, true), stranded, "{results:?}");
        }
    }
}
