//! Compares what the servers say, to tell why there is no leader.

use std::collections::BTreeSet;

use super::{Answer, OwnServer, RaftView};
use crate::model::text::some_of;
use crate::model::{Endpoint, Problem, Reason};

type Answers = [(Endpoint, Answer)];

fn no_leader(message: String, hint: &str) -> Problem {
    Problem::new(Reason::NoLeader, format!("no leader: {message}")).hint(hint)
}

/// Only servers without a leader count as witnesses. On a server, `answers` has its `own` too.
pub fn why_no_leader(answers: &Answers, own: Option<&OwnServer>) -> Problem {
    let views = answers.iter().filter_map(|(server, answer)| Some((server, answer.view()?)));
    let witnesses: Vec<_> = views.filter(|(_, view)| view.leader.is_none()).collect();
    let is_own = |server: &Endpoint| own.is_some_and(|own| own.address == *server);
    let formed = witnesses.iter().filter(|(_, view)| !view.peers.is_empty());
    match formed.max_by_key(|(server, view)| (is_own(server), view.peers.len())) {
        Some((_, view)) => why_lost(&view.peers, &witnesses, answers, own.is_some()),
        None => why_never_formed(&witnesses, answers, own.and_then(|it| it.bootstrap_expect)),
    }
}

fn differences<'a>(answers: impl Iterator<Item = &'a (Endpoint, Answer)>) -> Option<Problem> {
    let differing = some_of(answers.filter_map(|(server, answer)| match answer {
        Answer::Differs(setting) => Some(format!("{server} ({setting})")),
        _ => None,
    }));
    let message = format!("these servers have other settings than the rest: {differing}");
    (!differing.is_empty()).then(|| no_leader(message, "Give all servers the same settings."))
}

fn why_never_formed(
    witnesses: &[(&Endpoint, &RaftView)],
    answers: &Answers,
    expect: Option<usize>,
) -> Problem {
    let servers = some_of(witnesses.iter().map(|(server, _)| server));
    let regions: BTreeSet<_> = witnesses.iter().flat_map(|(_, view)| &view.regions).collect();
    if let Some(problem) = differences(answers.iter()) {
        problem
    } else if regions.len() > 1 {
        no_leader(
            format!(
                "the servers {servers} have not formed a cluster, and name several regions: {}",
                some_of(regions)
            ),
            "Only servers of one region count towards bootstrap_expect. Give them the same region.",
        )
    } else if let Some(expect) = expect.filter(|expect| witnesses.len() < *expect) {
        no_leader(
            format!("bootstrap_expect is {expect}, and the only servers found are {servers}"),
            "Start the missing servers, or lower bootstrap_expect.",
        )
    } else {
        no_leader(
            format!(
                "the servers {servers} have not formed a cluster, because fewer than bootstrap_expect servers have found each other"
            ),
            "Start any missing servers. Compare their bootstrap_expect and gossip keys, and open the gossip port between them.",
        )
    }
}

/// It advises a recovery only if too few of the `peers` are out of sight to have a leader.
fn why_lost(
    peers: &[Endpoint],
    witnesses: &[(&Endpoint, &RaftView)],
    answers: &Answers,
    is_server: bool,
) -> Problem {
    let (size, quorum) = (peers.len(), peers.len() / 2 + 1);
    let members =
        witnesses.iter().filter(|(_, view)| view.peers.iter().any(|it| peers.contains(it)));
    let members: Vec<_> = members.map(|(server, _)| *server).collect();
    let moved: Vec<_> = members.iter().filter(|server| !peers.contains(server)).collect();
    let missing: Vec<_> = peers.iter().filter(|peer| !members.contains(peer)).collect();
    let is_seen = |peer: &Endpoint| {
        answers
            .iter()
            .any(|(server, it)| server == peer && matches!(it, Answer::Down | Answer::Raft(_)))
    };
    let unseen: Vec<_> = missing.iter().filter(|peer| !is_seen(peer)).collect();
    if let Some(problem) = differences(answers.iter().filter(|(server, _)| peers.contains(server)))
    {
        problem
    } else if unseen.len() >= quorum + moved.len() {
        let (members, unseen) = (some_of(members), some_of(unseen));
        let message = format!(
            "{members} has no leader, and rejoin gets no answer from {unseen}, which may have one"
        );
        Problem::new(if is_server { Reason::ServerIsolated } else { Reason::NoLeader }, message)
    } else if !moved.is_empty() && members.len() - moved.len() < quorum {
        no_leader(
            format!(
                "Raft holds the addresses {}, but those servers are now at {}",
                some_of(missing),
                some_of(moved)
            ),
            "Give the servers their old addresses. If you cannot, and this lasts, follow \"Recover with peers.json\" in the runbook.",
        )
    } else if members.len() < quorum {
        no_leader(
            format!(
                "the quorum is lost, because {} of {size} servers answer and it needs {quorum}; missing: {}",
                members.len(),
                some_of(missing)
            ),
            "Start the missing servers with their data, and check that no firewall rejects them.",
        )
    } else {
        no_leader(
            format!(
                "the servers {} are enough for a quorum, but have not elected a leader",
                some_of(members)
            ),
            "If this lasts, open the RPC and gossip ports between the servers, and look at their logs.",
        )
    }
}

/// For when the servers name a leader that takes no call.
pub fn unreachable_leader(leader: &Endpoint) -> Problem {
    let message = format!("the servers have the leader {leader}, but its RPC port does not answer");
    Problem::new(Reason::ServersUnreachable, message)
        .hint("Open that port on the leader, or restart that server.")
}

#[cfg(test)]
mod tests;
