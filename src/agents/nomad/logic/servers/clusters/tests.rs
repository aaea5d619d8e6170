use std::time::Instant;

use super::{Clusters, Standing};
use crate::agents::nomad::logic::{
    Candidate, ClientInfo, ClusterId, ProbeResult, Rank, Refusal, ServerInfo,
};
use crate::engine::ServerView;
use crate::model::time::secs;
use crate::model::{Endpoint, Selection, ServerSet};

type Probed = (Candidate, ProbeResult);

fn address(server: u8) -> Endpoint {
    format!("192.0.2.{server}:4647").parse().unwrap()
}

fn list(servers: &[u8]) -> ServerSet {
    servers.iter().copied().map(address).collect()
}

fn probed(server: u8, result: ProbeResult) -> Probed {
    (Candidate { address: address(server), http_port: None, rank: Rank::Passing }, result)
}

fn cluster_in(region: &str, key: &str, servers: &[u8]) -> Vec<Probed> {
    let cluster = ClusterId::new(vec![key.into()], servers.iter().copied().map(address));
    let info = ServerInfo { regions: vec![region.into()], cluster };
    servers.iter().map(|server| probed(*server, ProbeResult::Ready(info.clone()))).collect()
}

/// What the servers of one cluster answer.
fn cluster(key: &str, servers: &[u8]) -> Vec<Probed> {
    cluster_in("global", key, servers)
}

fn own() -> Vec<Probed> {
    cluster("own", &[1, 2, 3])
}

fn client(servers: &[u8]) -> ClientInfo {
    let known_servers = servers.iter().copied().map(address).collect();
    ClientInfo { known_servers, region: "global".into(), ..ClientInfo::default() }
}

fn blank() -> Clusters {
    Clusters::new(None, "nomad".into(), Some("global".into()))
}

/// Consul lists exactly the servers that were probed, and finds those that answer healthy.
fn learn(clusters: &mut Clusters, round: &[&[Probed]], joined: Option<&ClientInfo>, now: Instant) {
    let results = round.concat();
    let answering = results.iter().filter(|(_, result)| !result.is_silent());
    let view = listing(answering.map(|(server, _)| server.address.clone()).collect());
    clusters.learn(&results, joined, &view, now);
}

fn listing(servers: ServerSet) -> ServerView {
    let current = Some(Selection { healthy: servers.clone(), ..Selection::default() });
    ServerView { servers, current, ..ServerView::default() }
}

/// The client is in its own cluster, and these are listed beside it.
fn joined_beside(others: &[Probed]) -> Clusters {
    let mut clusters = blank();
    learn(&mut clusters, &[&own()], Some(&client(&[1, 2, 3])), Instant::now());
    learn(&mut clusters, &[&own(), others], Some(&client(&[1, 2, 3])), Instant::now());
    clusters
}

fn standing(clusters: &Clusters, results: &[Probed]) -> Option<Standing> {
    clusters.standing(&results[0].0, &results[0].1)
}

#[test]
fn a_cluster_becomes_our_own_only_when_the_client_heartbeats_to_it() {
    let mut clusters = blank();
    learn(&mut clusters, &[&own()], None, Instant::now());
    assert_eq!(standing(&clusters, &own()), Some(Standing::Unproven));
    assert!(clusters.record.own.is_none() && clusters.current().is_none());
    learn(&mut clusters, &[&own()], Some(&client(&[1])), Instant::now());
    assert_eq!(standing(&clusters, &own()), Some(Standing::Own));
    assert_eq!(standing(&clusters, &cluster("own", &[7])), Some(Standing::Own));
    assert!(clusters.current().is_some());
}

#[test]
fn a_server_that_cannot_be_asked_is_trusted_only_while_its_check_passes() {
    for (result, if_passing) in [
        (ProbeResult::Silent(String::new()), None),
        (ProbeResult::Leaderless, None),
        (ProbeResult::PortOpen, Some(Standing::Unproven)),
        (ProbeResult::Refuses(Refusal::NoTls), Some(Standing::LastResort)),
    ] {
        let (server, result) = probed(1, result);
        assert_eq!(blank().standing(&server, &result), if_passing, "{result:?}");
        let failing = Candidate { rank: Rank::Failing, ..server };
        assert_eq!(blank().standing(&failing, &result), None, "{result:?}");
    }
}

#[test]
fn another_regions_server_is_left_out_unless_the_list_would_be_empty() {
    let (mut clusters, abroad) = (blank(), cluster_in("asia", "abroad", &[9]));
    learn(&mut clusters, &[&own(), &abroad], None, Instant::now());
    assert_eq!(standing(&clusters, &abroad), None);
    assert_eq!(clusters.servers_to_write(&list(&[1, 9])), list(&[1]));
    assert_eq!(clusters.servers_to_write(&list(&[9])), list(&[9]));
}

#[test]
fn a_new_host_takes_only_a_cluster_that_is_larger_than_any_other() {
    let (stray, twin) = (cluster("stray", &[9]), cluster("twin", &[8]));
    let electing = [1, 2].map(|server| probed(server, ProbeResult::Leaderless));
    for (rest, written) in [(&own()[..], &[1, 2, 3][..]), (&electing, &[1, 2]), (&twin, &[8, 9])] {
        let mut clusters = blank();
        learn(&mut clusters, &[rest, &stray], None, Instant::now());
        assert_eq!(standing(&clusters, &stray), None);
        assert_eq!(standing(&clusters, rest).is_some(), rest.len() == 3);
        let all = rest.iter().chain(&stray).map(|(it, _)| it.address.clone()).collect();
        assert_eq!(clusters.servers_to_write(&all), list(written));
    }
}

#[test]
fn a_cluster_that_ran_beside_ours_stays_out_for_as_long_as_it_runs() {
    let other = cluster("other", &[6, 7, 8, 9]);
    let mut clusters = joined_beside(&other);
    for hours in [0, 23, 25, 100] {
        learn(&mut clusters, &[&other], None, Instant::now() + secs(hours * 3600));
        assert_eq!(standing(&clusters, &other), None, "after {hours} h");
    }
}

#[test]
fn a_successor_is_the_only_cluster_and_is_not_smaller() {
    let silent = |server| probed(server, ProbeResult::Silent(String::new()));
    let leaderless = |server| probed(server, ProbeResult::Leaderless);
    for (servers, beside, is_taken) in [
        (&[4, 5, 6][..], vec![silent(1)], true),
        (&[1, 2, 3], vec![], true),
        (&[4, 5, 6], cluster_in("asia", "abroad", &[9]), true),
        (&[1], vec![], false),
        (&[4, 5], vec![], false),
        (&[4, 5, 6], cluster("stray", &[9]), false),
        (&[4, 5, 6], vec![leaderless(1)], false),
    ] {
        let (mut clusters, new) = (joined_beside(&[]), cluster("new", servers));
        learn(&mut clusters, &[&new, &beside], None, Instant::now());
        assert_eq!(standing(&clusters, &new).is_some(), is_taken, "{servers:?}, {beside:?}");
    }
}

#[test]
fn there_is_no_successor_while_consul_finds_our_own_servers_healthy() {
    let (mut clusters, new) = (joined_beside(&[]), cluster("new", &[4, 5, 6]));
    clusters.learn(&new, None, &listing(list(&[1, 4, 5, 6])), Instant::now());
    assert_eq!(standing(&clusters, &new), None);
    learn(&mut clusters, &[&new], None, Instant::now());
    assert_eq!(standing(&clusters, &new), Some(Standing::Unproven));
}

#[test]
fn a_new_server_that_cannot_be_asked_is_a_stranger_if_ours_could_be() {
    for (server, is_taken) in [(1, true), (9, false)] {
        let (mut clusters, unasked) = (joined_beside(&[]), [probed(server, ProbeResult::PortOpen)]);
        learn(&mut clusters, &[&unasked], None, Instant::now());
        assert_eq!(standing(&clusters, &unasked).is_some(), is_taken);
    }
}

#[test]
fn a_cluster_is_forgotten_a_day_after_it_was_first_missed() {
    let (small, start) = (cluster("small", &[4]), Instant::now());
    let mut clusters = joined_beside(&cluster("stray", &[9]));
    for (seconds, is_remembered) in [(0, true), (86_399, true), (86_400, false)] {
        learn(&mut clusters, &[&small], None, start + secs(seconds));
        assert_eq!(clusters.record.others.len(), usize::from(is_remembered));
        assert_eq!(standing(&clusters, &small).is_none(), is_remembered);
    }
}

#[test]
fn an_old_cluster_that_returns_does_not_get_its_client_back() {
    let (mut clusters, new, client) =
        (joined_beside(&[]), cluster("new", &[4, 5, 6]), client(&[4]));
    learn(&mut clusters, &[&new], Some(&client), Instant::now());
    learn(&mut clusters, &[&own(), &new], Some(&client), Instant::now());
    assert_eq!(standing(&clusters, &new), Some(Standing::Own));
    assert_eq!(standing(&clusters, &own()), None);
}

#[test]
fn an_adopted_cluster_is_our_own_and_the_old_one_cannot_succeed_it() {
    let (mut clusters, small) = (joined_beside(&[]), cluster("small", &[4]));
    learn(&mut clusters, &[&small], None, Instant::now());
    let offer = clusters.seen()[0].clone();
    clusters.record.adopt(&offer);
    assert_eq!(standing(&clusters, &small), Some(Standing::Own));
    assert_eq!(clusters.servers_to_write(&list(&[4])), list(&[4]));
    learn(&mut clusters, &[&own()], None, Instant::now());
    assert_eq!(standing(&clusters, &own()), None);
}

#[test]
fn a_heartbeat_to_a_known_stray_or_an_unlisted_cluster_does_not_make_it_our_own() {
    let other = cluster("other", &[9]);
    for (mut clusters, listed) in [(joined_beside(&other), &[1, 9][..]), (joined_beside(&[]), &[1])]
    {
        let results = [own(), other.clone()].concat();
        clusters.learn(&results, Some(&client(&[9])), &listing(list(listed)), Instant::now());
        assert_eq!(standing(&clusters, &own()), Some(Standing::Own));
    }
}

#[test]
fn a_clients_own_one_node_server_is_never_taken_for_its_cluster() {
    let (mut clusters, client) = (blank(), ClientInfo { is_own_only_server: true, ..client(&[9]) });
    let (real, itself) = (cluster("real", &[1]), cluster("itself", &[9]));
    learn(&mut clusters, &[&real, &itself], Some(&client), Instant::now());
    assert_eq!(clusters.record.own, None);
    assert_eq!(clusters.servers_to_write(&list(&[1, 9])), list(&[1]));
}

#[test]
fn only_an_unknown_server_that_refuses_our_tls_beside_our_cluster_is_left_out() {
    let refuses = |server, why| [probed(server, ProbeResult::Refuses(why))];
    let is_left_out = |round: &[&[Probed]], server| {
        let mut clusters = joined_beside(&[]);
        learn(&mut clusters, round, None, Instant::now());
        clusters.is_kept_out(&address(server))
    };
    assert!(is_left_out(&[&own(), &refuses(9, Refusal::NoTls)], 9));
    assert!(!is_left_out(&[&refuses(9, Refusal::NoTls)], 9));
    assert!(!is_left_out(&[&own(), &refuses(9, Refusal::ConnectionLimit)], 9));
    assert!(!is_left_out(&[&own()[..2], &refuses(3, Refusal::NoTls)], 3));
}

#[test]
fn a_refusal_by_another_clusters_server_is_disregarded() {
    let refusal = ProbeResult::Refuses(Refusal::NoTls);
    let mut results = [probed(1, refusal.clone()), probed(9, refusal.clone())];
    joined_beside(&cluster("stray", &[9])).disregard_refusals_by_others(&mut results);
    assert_eq!(results.map(|(_, result)| result), [refusal, ProbeResult::PortOpen]);
}

#[test]
fn an_address_is_let_in_again_once_a_heartbeat_names_it() {
    let mut clusters = joined_beside(&cluster("stray", &[9]));
    assert!(clusters.is_kept_out(&address(9)));
    clusters.client_was_read(&client(&[1, 9]));
    assert!(!clusters.is_kept_out(&address(9)));
}

#[test]
fn a_client_with_only_new_servers_must_be_identified_again() {
    let mut clusters = joined_beside(&[]);
    assert!(!clusters.client_was_read(&client(&[3, 4])));
    assert!(clusters.current().is_some());
    assert!(clusters.client_was_read(&ClientInfo { region: "asia".into(), ..client(&[5]) }));
    assert!(clusters.current().is_none());
    assert_eq!(clusters.region(), Some("asia"));
}

#[test]
fn what_was_saved_holds_only_for_the_same_selection() {
    let saved = joined_beside(&cluster("stray", &[9])).record;
    for (selection, is_kept) in [("nomad", true), ("another", false)] {
        let clusters = Clusters::new(Some(saved.clone()), selection.into(), None);
        assert_eq!(
            (clusters.record.own.is_some(), clusters.is_kept_out(&address(9))),
            (is_kept, is_kept)
        );
    }
}
