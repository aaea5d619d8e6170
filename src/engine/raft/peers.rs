//! Which servers are of the local server's cluster. A join cannot be undone, so it needs proof.

use std::collections::BTreeSet;

use super::{Answer, RaftView, Reading};
use crate::model::Endpoint;

/// Whether nothing speaks against it. That is enough for a message, but not for a join.
pub fn may_be_a_peer(reading: &Reading, other: &RaftView, marks: &BTreeSet<String>) -> bool {
    let marks_differ =
        !marks.is_empty() && !other.marks.is_empty() && marks.is_disjoint(&other.marks);
    // A copy that was restored elsewhere has the same marks, and no address in common.
    !marks_differ && other.peers.iter().any(|peer| reading.view.peers.contains(peer))
}

/// A rebuilt cluster often has the old one's addresses, so one in common proves nothing.
fn is_surely_a_peer(
    reading: &Reading,
    own: &Endpoint,
    (server, other): (&Endpoint, &RaftView),
    marks: &BTreeSet<String>,
) -> bool {
    let ours = BTreeSet::from_iter(&reading.view.peers);
    let has_our_marks = !marks.is_disjoint(&other.marks);
    // Its cluster dials this host anyway.
    let counts_us = other.peers.contains(own);
    let has_moved_too = !ours.contains(server) && ours == BTreeSet::from_iter(&other.peers);
    may_be_a_peer(reading, other, marks) && (has_our_marks || counts_us || has_moved_too)
}

/// The gossip addresses of the servers that may be joined.
pub fn join_targets(
    reading: &Reading,
    answers: &[(Endpoint, Answer)],
    marks: &BTreeSet<String>,
) -> Vec<Endpoint> {
    let Ok(own) = &reading.own else { return Vec::new() };
    let views = || answers.iter().filter_map(|(server, answer)| Some((server, answer.view()?)));
    // New servers may meet each other, unless a cluster may be there that they are meant for.
    let has_no_cluster = |(_, answer): &(_, Answer)| match answer {
        Answer::Raft(view) => view.peers.is_empty() && view.leader.is_none(),
        other => *other == Answer::Down,
    };
    let are_all_new = reading.view.peers.is_empty() && answers.iter().all(has_no_cluster);
    let is_peer = |other: &(&Endpoint, &RaftView)| match are_all_new {
        true => other.1.regions == reading.view.regions,
        false => is_surely_a_peer(reading, &own.address, *other, marks),
    };
    let peers: Vec<_> = views().filter(|it| *it.0 != own.address && is_peer(it)).collect();
    let leaders: BTreeSet<_> = peers.iter().filter_map(|(_, view)| view.leader.as_ref()).collect();
    let gossip = |server: &Endpoint| Endpoint { host: server.host.clone(), port: own.gossip_port };
    peers.iter().filter(|_| leaders.len() <= 1).map(|(server, _)| gossip(server)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::raft::{Autopilot, OwnServer};

    #[test]
    fn new_servers_meet_only_if_no_listed_server_can_have_a_cluster() {
        let at = |name: &str| format!("{name}:1").parse::<Endpoint>().unwrap();
        let own = OwnServer {
            address: at("a"),
            held_at: None,
            gossip_port: at("a").port,
            bootstrap_expect: None,
        };
        let reading =
            Reading { view: RaftView::default(), own: Ok(own), autopilot: Autopilot::Denied };
        let old = Answer::Raft(RaftView { peers: vec![at("c")], ..RaftView::default() });
        for (third, joins) in
            [(Answer::Down, true), (Answer::Silent, false), (Answer::Closed, false), (old, false)]
        {
            let answers = [(at("b"), Answer::Raft(RaftView::default())), (at("c"), third)];
            let targets = join_targets(&reading, &answers, &BTreeSet::new());
            assert_eq!(targets, Vec::from_iter(joins.then(|| at("b"))), "{answers:?}");
        }
    }
}
