//! A whole fleet through one replacement of its servers.

use super::model::Setup;
use super::model::fleet::{Load, nomad_ttl, replace_all_servers};
use crate::harness::{MINUTE, Ms, SECOND};

const BRIEF: Ms = 10 * SECOND;

fn among(hosts: u64, splay: Option<Ms>) -> Setup {
    Setup { ttl: nomad_ttl(hosts), splay, ..Setup::default() }
}

/// `SIMULATION_HOSTS="1000 10000"` with `--nocapture` prints the table of `docs/performance.md`.
#[test]
#[ignore = "slow: make release-check"]
fn the_splay_holds_a_fleet_to_what_a_leader_takes() {
    let sizes = std::env::var("SIMULATION_HOSTS").unwrap_or("1000".into());
    eprintln!(
        "| Simulated hosts | Runs | Median join | Slowest join | Lost nodes | Longest wait for the leader | Probe requests for each push |"
    );
    eprintln!("|---|---|---|---|---|---|---|");
    for hosts in sizes.split_whitespace().map(|size| size.parse().unwrap()) {
        for (tls, has_rejoin) in [(false, true), (false, false), (true, true), (true, false)] {
            let setup = Setup { tls, has_discovery: true, ..among(hosts, None) };
            // After a long outage every host is already probing, which bunches them more.
            let loads = [BRIEF, MINUTE]
                .map(|outage| replace_all_servers(hosts, &setup, has_rejoin, outage));
            let worst = |of: fn(&Load) -> f64| loads.iter().map(of).fold(0., f64::max);
            let lost = worst(|it| it.lost_nodes() as f64);
            let requests = worst(|it| it.probe_requests as f64 / it.pushes as f64);
            eprintln!(
                "| {hosts}{} | {} | {:.1} s | {:.1} s | {lost} | {:.1} s | {} |",
                if tls { ", TLS" } else { "" },
                if has_rejoin { "rejoin" } else { "Nomad alone" },
                worst(|it| it.joins[it.joins.len() / 2] as f64) / 1e3,
                worst(|it| it.slowest_join() as f64) / 1e3,
                worst(|it| it.longest_wait as f64) / 1e3,
                if has_rejoin { format!("{requests:.1}") } else { String::new() },
            );
            assert!(!has_rejoin || lost == 0., "{setup:?}");
            // Too short a splay makes the hosts repeat their probes, and the queue grows tenfold.
            assert!(worst(|it| it.longest_wait as f64) < 5e3, "{setup:?}");
        }
    }
}

#[test]
fn a_host_of_a_large_fleet_waits_for_one_splay_and_asks_one_server() {
    let load = replace_all_servers(100, &among(10_000, None), true, BRIEF);
    assert!(load.peak_pushes <= 20 && load.probe_requests <= 6 * load.pushes, "{load:?}");
    // The longest TTL is 400 s, for a splay of 32 s.
    assert!((16 * SECOND..=33 * SECOND).contains(&load.slowest_join()), "{load:?}");
}

#[test]
fn a_fleet_with_no_splay_makes_the_leader_slow() {
    let setup = Setup { tls: true, ..among(10_000, Some(0)) };
    let load = replace_all_servers(100, &setup, true, BRIEF);
    assert!(load.peak_pushes == 100 && load.longest_wait > 300, "{load:?}");
}

#[test]
fn a_small_fleet_waits_for_no_splay() {
    let load = replace_all_servers(50, &among(500, None), true, BRIEF);
    assert!(load.slowest_join() < SECOND, "{load:?}");
}

#[test]
fn a_set_splay_overrides_the_ttl() {
    let load = replace_all_servers(50, &among(10_000, Some(2 * SECOND)), true, BRIEF);
    assert!((SECOND..3 * SECOND).contains(&load.slowest_join()), "{load:?}");
}
