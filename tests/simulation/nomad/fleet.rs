//! A whole fleet through one replacement of its servers.

use rejoin::agents::nomad::logic::splay::{RESCUES_PER_SECOND, RESCUES_PER_SECOND_WITH_TLS};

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

/// `SIMULATION_HOSTS=N` with `--nocapture` prints the load of a real fleet of that size.
#[test]
fn the_splay_holds_a_fleet_to_what_a_leader_takes() {
    let hosts = std::env::var("SIMULATION_HOSTS").map_or(1000, |count| count.parse().unwrap());
    for (tls, rate) in [(false, RESCUES_PER_SECOND), (true, RESCUES_PER_SECOND_WITH_TLS)] {
        let setup = Setup { tls, ..among(hosts, None) };
        // After a long outage every host is already probing, which bunches them more.
        for outage in [BRIEF, MINUTE] {
            let load = replace_all_servers(hosts, &setup, outage);
            eprintln!("{hosts} hosts, TLS {tls}, after {} s: {load:?}", outage / SECOND);
            let is_grace_over = outage > setup.ttl.end() + 10 * SECOND;
            let most = if is_grace_over { rate } else { rate + IN_GRACE };
            assert!(hosts <= 500 || load.peak_pushes <= most as usize, "{load:?}");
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
