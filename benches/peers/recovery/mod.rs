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

use crate::Scenario;
use crate::lab::Lab;
use crate::row::Row;

pub const SCENARIOS: &[Scenario] = &[
    patient("recovery-silent-open", |lab, is_short| silent::server(lab, false, is_short)),
    patient("recovery-silent-acls", |lab, is_short| silent::server(lab, true, is_short)),
    patient("recovery-cut", silent::path),
    patient("recovery-replaced-open", |lab, is_short| replaced::servers(lab, false, is_short)),
    patient("recovery-replaced-acls", |lab, is_short| replaced::servers(lab, true, is_short)),
    patient("recovery-control-plane", control_plane::replaced),
    patient("recovery-impaired", impaired::server),
    patient("recovery-first-join", replaced::first_join),
];

const fn patient(name: &'static str, run: fn(&Lab, bool) -> Vec<Row>) -> Scenario {
    Scenario { name, is_patient: true, run }
}
