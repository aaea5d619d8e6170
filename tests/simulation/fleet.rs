//! A whole fleet through one replacement of its servers.

use crate::model::SECOND;
use crate::model::fleet::{nomad_ttl, replace_all_servers};

/// `SIMULATION_HOSTS=N` with `--nocapture` prints the load of a real fleet of that size.
#[test]
fn the_splay_never_raises_a_fleets_peak_load() {
    let hosts = std::env::var("SIMULATION_HOSTS").map_or(1000, |count| count.parse().unwrap());
    let splayed = replace_all_servers(hosts, nomad_ttl(hosts), None);
    let bunched = replace_all_servers(hosts, nomad_ttl(hosts), Some(0));
    eprintln!("{hosts} hosts\n  default splay: {splayed:?}\n  no splay: {bunched:?}");
    assert!(splayed.peak_pushes <= bunched.peak_pushes);
    assert!(splayed.peak_survey_requests <= bunched.peak_survey_requests);
}

#[test]
fn a_long_ttl_spreads_the_pushes() {
    let splayed = replace_all_servers(100, nomad_ttl(10_000), None);
    let bunched = replace_all_servers(100, nomad_ttl(10_000), Some(0));
    assert_eq!(bunched.peak_pushes, 100);
    assert!(splayed.peak_pushes <= 15, "{splayed:?}");
    assert!(splayed.peak_survey_requests * 5 < bunched.peak_survey_requests, "{splayed:?}");
    // The longest TTL is 400 s, for a splay of 38 s before the probe and again before the survey.
    assert!((18 * SECOND..=77 * SECOND).contains(&splayed.slowest_join), "{splayed:?}");
}

#[test]
fn a_small_fleet_waits_for_no_splay() {
    let load = replace_all_servers(50, nomad_ttl(500), None);
    assert!(load.slowest_join < SECOND, "{load:?}");
}

#[test]
fn a_set_splay_overrides_the_ttl() {
    let load = replace_all_servers(50, nomad_ttl(10_000), Some(2 * SECOND));
    assert!((SECOND..3 * SECOND).contains(&load.slowest_join), "{load:?}");
}
