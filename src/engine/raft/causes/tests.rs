use super::Answer::*;
use super::*;

fn at(server: u8) -> Endpoint {
    format!("10.0.0.{server}:1").parse().unwrap()
}

fn holding(peers: &[u8]) -> Answer {
    Raft(RaftView { peers: peers.iter().copied().map(at).collect(), ..RaftView::default() })
}

fn blank_in(region: &str) -> Answer {
    Raft(RaftView { regions: vec![region.into()], ..RaftView::default() })
}

/// The answers are those of the servers 1, 2 and so on. This host is the first, or a client.
fn line(answers: &[Answer], is_server: bool) -> String {
    let answers: Vec<_> = (1..).map(at).zip(answers.iter().cloned()).collect();
    let own = OwnServer {
        address: at(1),
        held_at: None,
        gossip_port: at(1).port,
        bootstrap_expect: Some(3),
    };
    let problem = why_no_leader(&answers, is_server.then_some(&own));
    format!("{problem} / {}", problem.hint).replace("10.0.0.", "").replace(":1", "")
}

#[test]
fn each_cause_is_told_from_the_others_and_names_its_servers() {
    let (three, blank) = (|| holding(&[1, 2, 3]), || blank_in("a"));
    for (answers, is_server, words) in [
        (
            vec![three(), Silent, Silent],
            true,
            "server_isolated: 1 has no leader, and rejoin gets no answer from 2, 3",
        ),
        (
            vec![three(), Closed],
            false,
            "no_leader: 1 has no leader, and rejoin gets no answer from 2, 3",
        ),
        (vec![three(), Down, Down], true, "1 of 3 servers answer and it needs 2; missing: 2, 3"),
        (vec![three(), Down, Silent], false, "the quorum is lost"),
        (vec![three(), blank(), blank()], true, "the quorum is lost"),
        (vec![three(), three(), Silent], true, "the servers 1, 2 are enough for a quorum"),
        (vec![three(), Differs("TLS"), Down], true, "than the rest: 2 (TLS)"),
        (
            vec![holding(&[7, 8, 9]); 3],
            true,
            "holds the addresses 7, 8, 9, but those servers are now at 1, 2, 3",
        ),
        (
            vec![blank(), blank(), Down],
            true,
            "bootstrap_expect is 3, and the only servers found are 1, 2",
        ),
        (vec![blank(), blank()], false, "the servers 1, 2 have not formed a cluster"),
        (vec![blank(), blank_in("b"), blank_in("c")], false, "several regions: a, b, c"),
        (vec![blank(), blank(), Differs("datacenter")], true, "3 (datacenter)"),
    ] {
        let line = line(&answers, is_server);
        assert!(line.contains(words), "{line}");
    }
}

#[test]
fn a_server_that_moved_alone_is_not_told_to_recover_a_cluster_that_may_be_fine() {
    let line = line(&[holding(&[7, 2, 3]), Silent, Silent], true);
    assert!(line.starts_with("server_isolated") && !line.contains("peers.json"), "{line}");
}
