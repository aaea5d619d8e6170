//! A whole fleet through one replacement of its servers.

use super::model::fleet::{nomad_ttl, replace_all_servers};
use crate::harness::{MINUTE, Ms, SECOND};

const BRIEF: Ms = 10 * SECOND;

/// `SIMULATION_HOSTS=N` with `--nocapture` prints the load of a real fleet of that size.
#[test]
fn the_splay_holds_a_fleet_to_500_pushes_a_second() {
    let hosts = std::env::var("SIMULATION_HOSTS").map_or(1000, |count| count.parse().unwrap());
    // After a long outage every host is already probing, which bunches them more.
    for outage in [BRIEF, MINUTE] {
        let load = replace_all_servers(hosts, nomad_ttl(hosts), None, outage);
        eprintln!("{hosts} hosts, after {} s: {load:?}", outage / SECOND);
        assert!(load.peak_pushes <= 500, "{load:?}");
    }
}

#[test]
fn a_long_ttl_spreads_the_pushes() {
    let splayed = replace_all_servers(100, nomad_ttl(10_000), None, BRIEF);
    let bunched = replace_all_servers(100, nomad_ttl(10_000), Some(0), BRIEF);
    assert_eq!(bunched.peak_pushes, 100);
    assert!(splayed.peak_pushes <= 15, "{splayed:?}");
    assert!(splayed.peak_probe_requests * 5 < bunched.peak_probe_requests, "{splayed:?}");
    // The longest TTL is 400 s, for a splay of 67 s before the probe and again before the probe.
    assert!((33 * SECOND..=134 * SECOND).contains(&splayed.slowest_join), "{splayed:?}");
}

#[test]
fn a_small_fleet_waits_for_no_splay() {
    let load = replace_all_servers(50, nomad_ttl(500), None, BRIEF);
    assert!(load.slowest_join < SECOND, "{load:?}");
}

#[test]
fn a_set_splay_overrides_the_ttl() {
    let load = replace_all_servers(50, nomad_ttl(10_000), Some(2 * SECOND), BRIEF);
    assert!((SECOND..3 * SECOND).contains(&load.slowest_join), "{load:?}");
}
