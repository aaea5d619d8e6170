//! How a Nomad client fares when its servers fail, with rejoin and with its own auto-join.
//!
//! Clients of both kinds share one cluster, so they face the same fault and the same leader.
//! Times come from the agents' logs, because asking a client can itself cause a heartbeat.

mod client;
mod cluster;
mod control_plane;
mod discovery;
mod impaired;
mod log;
mod network;
mod plan;
mod relay;
mod replaced;
mod results;
mod silent;
mod site;
mod steering;
mod workload;

use cluster::Role;
use replaced::Case;

use crate::figure::Figure;
use crate::lab::Lab;
use crate::{Pace, Scenario};

pub const SCENARIOS: &[Scenario] = &[
    counted("recovery-silent-follower-open", |lab, is_short| {
        silent::server(lab, Role::Follower, false, is_short)
    }),
    counted("recovery-silent-follower-acls", |lab, is_short| {
        silent::server(lab, Role::Follower, true, is_short)
    }),
    counted("recovery-silent-leader-open", |lab, is_short| {
        silent::server(lab, Role::Leader, false, is_short)
    }),
    counted("recovery-silent-leader-acls", |lab, is_short| {
        silent::server(lab, Role::Leader, true, is_short)
    }),
    counted("recovery-cut", silent::path),
    timed("recovery-replaced-refusing-open", |lab, is_short| {
        replaced::servers(lab, Case::Refusing, false, is_short)
    }),
    timed("recovery-replaced-refusing-acls", |lab, is_short| {
        replaced::servers(lab, Case::Refusing, true, is_short)
    }),
    timed("recovery-replaced-silent-open", |lab, is_short| {
        replaced::servers(lab, Case::BlackHoled, false, is_short)
    }),
    timed("recovery-replaced-silent-acls", |lab, is_short| {
        replaced::servers(lab, Case::BlackHoled, true, is_short)
    }),
    timed("recovery-replaced-at-once-open", |lab, is_short| {
        replaced::servers(lab, Case::AtOnce, false, is_short)
    }),
    timed("recovery-replaced-at-once-acls", |lab, is_short| {
        replaced::servers(lab, Case::AtOnce, true, is_short)
    }),
    timed("recovery-control-plane", control_plane::replaced),
    counted("recovery-impaired-slow", |lab, is_short| {
        impaired::server(lab, impaired::slow, is_short)
    }),
    counted("recovery-impaired-frozen", |lab, is_short| {
        impaired::server(lab, impaired::frozen, is_short)
    }),
    timed("recovery-first-join", replaced::first_join),
];

const fn timed(name: &'static str, run: fn(&Lab, bool) -> Vec<Figure>) -> Scenario {
    Scenario { name, pace: Pace::WaitsAndTimes, run }
}

const fn counted(name: &'static str, run: fn(&Lab, bool) -> Vec<Figure>) -> Scenario {
    Scenario { name, pace: Pace::WaitsAndCounts, run }
}
