use std::time::Instant;

use super::{Clusters, Standing};
use crate::agents::nomad::logic::{
    Candidate, ClientInfo, ClusterId, ProbeResult, Rank, Refusal, ServerInfo,
};
use crate::model::time::secs;
use crate::model::{Endpoint, Reason, ServerSet};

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

/// Consul lists exactly the servers that were probed.
fn learn(clusters: &mut Clusters, round: &[&[Probed]], joined: Option<&ClientInfo>, now: Instant) {
    let results = round.concat();
    let listed = results.iter().map(|(server, _)| server.address.clone()).collect();
    clusters.learn(&results, joined, &listed, now);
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
    assert!(!clusters.has_own() && !clusters.has_identified_the_client());
    learn(&mut clusters, &[&own()], Some(&client(&[1])), Instant::now());
    assert_eq!(standing(&clusters, &own()), Some(Standing::Own));
    assert_eq!(standing(&clusters, &cluster("own", &[7])), Some(Standing::Own));
    assert!(clusters.has_identified_the_client());
    assert_eq!(clusters.wrong_cluster(&client(&[1])), None);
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
fn a_new_host_prefers_the_largest_of_several_clusters_and_says_so() {
    let (mut clusters, stray, all) = (blank(), cluster("stray", &[9]), list(&[1, 2, 3, 9]));
    learn(&mut clusters, &[&own(), &stray], None, Instant::now());
    assert_eq!(standing(&clusters, &stray), None);
    assert_eq!(clusters.servers_to_write(&all), list(&[1, 2, 3]));
    assert!(clusters.several_clusters(&all).unwrap().message.contains("prefers the largest"));
}

#[test]
fn a_stray_beside_our_cluster_stays_out_even_after_ours_has_died() {
    let stray = cluster("stray", &[9]);
    let mut clusters = joined_beside(&stray);
    assert_eq!(clusters.several_clusters(&list(&[1, 2, 3, 9])), None);
    for later in [0, 3600] {
        learn(&mut clusters, &[&stray], None, Instant::now() + secs(later));
        assert_eq!(standing(&clusters, &stray), None);
        assert_eq!(clusters.servers_to_write(&list(&[9])), list(&[1, 2, 3]));
    }
}

#[test]
fn a_larger_cluster_beside_ours_is_left_out_and_reported() {
    let larger = cluster("larger", &[6, 7, 8, 9]);
    let clusters = joined_beside(&larger);
    assert_eq!(standing(&clusters, &larger), None);
    let problem = clusters.several_clusters(&list(&[1, 6])).unwrap();
    assert!(problem.message.contains("keeps the smaller one"), "{problem:?}");
}

#[test]
fn a_replacement_is_offered_at_once_unless_it_is_smaller_and_elsewhere() {
    for (servers, wait) in [(&[4, 5, 6][..], 0), (&[1], 0), (&[4], 300)] {
        let (mut clusters, new, start) =
            (joined_beside(&[]), cluster("new", servers), Instant::now());
        for after in [0, 299, 300] {
            learn(&mut clusters, &[&new], None, start + secs(after));
            let expected = (after >= wait).then_some(Standing::Unproven);
            assert_eq!(standing(&clusters, &new), expected, "{servers:?} after {after} s");
        }
    }
}

#[test]
fn the_previous_cluster_wins_if_it_returns() {
    let (mut clusters, new, client) =
        (joined_beside(&[]), cluster("new", &[4, 5, 6]), client(&[4]));
    learn(&mut clusters, &[&new], Some(&client), Instant::now());
    assert_eq!(standing(&clusters, &new), Some(Standing::Own));
    assert!(!clusters.is_client_astray());
    learn(&mut clusters, &[&own(), &new], Some(&client), Instant::now());
    assert_eq!(standing(&clusters, &own()), Some(Standing::Own));
    assert_eq!(standing(&clusters, &new), None);
    assert!(clusters.is_client_astray());
    assert_eq!(clusters.wrong_cluster(&client).unwrap().reason, Reason::WrongCluster);
}

#[test]
fn a_client_in_an_unlisted_cluster_is_reported_and_not_moved() {
    let (mut clusters, client) = (joined_beside(&cluster("other", &[9])), client(&[9]));
    let results = [own(), cluster("other", &[9])].concat();
    clusters.learn(&results, Some(&client), &list(&[1, 2, 3]), Instant::now());
    assert!(!clusters.is_client_astray());
    let problem = clusters.wrong_cluster(&client).unwrap();
    assert!(problem.message.contains("Consul lists another cluster"), "{problem:?}");
}

#[test]
fn a_clients_own_one_node_server_is_never_taken_for_its_cluster() {
    let (mut clusters, client) = (blank(), ClientInfo { is_own_only_server: true, ..client(&[9]) });
    let (real, itself) = (cluster("real", &[1]), cluster("itself", &[9]));
    learn(&mut clusters, &[&real, &itself], Some(&client), Instant::now());
    assert!(!clusters.has_own());
    assert_eq!(clusters.servers_to_write(&list(&[1, 9])), list(&[1]));
    assert!(clusters.wrong_cluster(&client).unwrap().message.contains("its own one-node server"));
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
    assert!(clusters.has_identified_the_client());
    assert!(clusters.client_was_read(&ClientInfo { region: "asia".into(), ..client(&[5]) }));
    assert!(!clusters.has_identified_the_client());
    assert_eq!(clusters.region(), Some("asia"));
}

#[test]
fn what_was_saved_holds_only_for_the_same_selection() {
    let saved = joined_beside(&cluster("stray", &[9])).record;
    for (selection, is_kept) in [("nomad", true), ("another", false)] {
        let clusters = Clusters::new(Some(saved.clone()), selection.into(), None);
        assert_eq!((clusters.has_own(), clusters.is_kept_out(&address(9))), (is_kept, is_kept));
    }
}
