//! A whole fleet through one replacement of its servers.

use rejoin::agents::nomad::logic::pace::{RESCUES_PER_SECOND, RESCUES_PER_SECOND_WITH_TLS};

use super::model::Setup;
use super::model::fleet::{nomad_ttl, replace_all_servers};
use crate::harness::{MINUTE, Ms, SECOND};

const BRIEF: Ms = 10 * SECOND;
/// Hosts whose heartbeat has just become late wait for no splay. Nomad lets up to 50 heartbeats
/// fall due in each of the 10 s of grace.
const IN_GRACE: u32 = 500;

fn among(hosts: u64, splay: Option<Ms>) -> Setup {
    Setup { ttl: nomad_ttl(hosts), splay, ..Setup::default() }
}

/// `SIMULATION_HOSTS="1000 10000"` with `--nocapture` prints the table of `docs/performance.md`.
#[test]
#[ignore = "slow: make release-check"]
fn the_splay_holds_a_fleet_to_what_a_leader_takes() {
    let sizes = std::env::var("SIMULATION_HOSTS").unwrap_or("1000".into());
    eprintln!(
        "| Simulated hosts | Peak pushes a second | Peak probe requests a second | Slowest join |"
    );
    eprintln!("|---|---|---|---|");
    for hosts in sizes.split_whitespace().map(|size| size.parse().unwrap()) {
        for (tls, rate) in [(false, RESCUES_PER_SECOND), (true, RESCUES_PER_SECOND_WITH_TLS)] {
            let setup = Setup { tls, ..among(hosts, None) };
            // After a long outage every host is already probing, which bunches them more.
            let [brief, long] = [BRIEF, MINUTE].map(|outage| {
                let load = replace_all_servers(hosts, &setup, outage);
                let is_grace_over = outage > setup.ttl.end() + 10 * SECOND;
                let most = if is_grace_over { rate } else { rate + IN_GRACE };
                assert!(hosts <= 500 || load.peak_pushes <= most as usize, "{setup:?}: {load:?}");
                load
            });
            eprintln!(
                "| {hosts}{} | {} | {} | {:.1} s |",
                if tls { ", TLS" } else { "" },
                brief.peak_pushes.max(long.peak_pushes),
                brief.peak_probe_requests.max(long.peak_probe_requests),
                brief.slowest_join.max(long.slowest_join) as f64 / SECOND as f64,
            );
        }
    }
}

#[test]
fn a_long_ttl_spreads_the_pushes() {
    let splayed = replace_all_servers(100, &among(10_000, None), BRIEF);
    let bunched = replace_all_servers(100, &among(10_000, Some(0)), BRIEF);
    assert_eq!(bunched.peak_pushes, 100);
    assert!(splayed.peak_pushes <= 15, "{splayed:?}");
    assert!(splayed.peak_probe_requests * 5 < bunched.peak_probe_requests, "{splayed:?}");
    // The longest TTL is 400 s, for a splay of 67 s before the probe and again before the probe.
    assert!((33 * SECOND..=134 * SECOND).contains(&splayed.slowest_join), "{splayed:?}");
}

#[test]
fn a_small_fleet_waits_for_no_splay() {
    let load = replace_all_servers(50, &among(500, None), BRIEF);
    assert!(load.slowest_join < SECOND, "{load:?}");
}

#[test]
fn a_set_splay_overrides_the_ttl() {
    let load = replace_all_servers(50, &among(10_000, Some(2 * SECOND)), BRIEF);
    assert!((SECOND..3 * SECOND).contains(&load.slowest_join), "{load:?}");
}
