//! One host with a Nomad client, and its servers.

pub mod agent;
pub mod cluster;
mod executor;
pub mod faults;
pub mod fleet;
pub mod host;
mod moves;
pub mod rules;
pub mod world;

use std::ops::RangeInclusive;

use crate::harness::{Ms, SECOND};

/// What stays the same throughout a run.
#[derive(Clone, Debug)]
pub struct Setup {
    /// How many servers run at the start.
    pub servers: usize,
    /// How many the second cluster has, whenever it runs.
    pub second_servers: u8,
    pub second_takes_clients: bool,
    pub rpc_port: u16,
    pub ttl: RangeInclusive<Ms>,
    pub acls: bool,
    /// Only the splay depends on it.
    pub tls: bool,
    /// Like 1.3: it ignores `exec=`, and gives up on a token where a newer one hangs.
    pub old_nomad: bool,
    /// The host has no files, and its client has yet to start. Otherwise it starts out joined.
    pub first_boot: bool,
    /// A later file's `retry_join`, which names no live server, replaces ours.
    pub shadowed: bool,
    /// That file is in a folder that rejoin does not read.
    pub is_shadow_unseen: bool,
    /// rejoin has the right to close the client's sockets.
    pub can_close: bool,
    /// `fallback` has a name that leads to whichever servers are up.
    pub has_fallback: bool,
    /// The client has `client_auto_join`, and so looks in Consul after a failed heartbeat.
    pub has_discovery: bool,
    pub min_servers: usize,
    pub remove_after: Ms,
    pub splay: Option<Ms>,
    /// Absent when there is no restart command.
    pub restart_min_interval: Option<Ms>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            servers: 3,
            second_servers: 1,
            second_takes_clients: false,
            rpc_port: 4647,
            ttl: 10 * SECOND..=20 * SECOND,
            acls: false,
            tls: false,
            old_nomad: false,
            first_boot: false,
            shadowed: false,
            is_shadow_unseen: false,
            can_close: true,
            has_fallback: false,
            has_discovery: false,
            min_servers: 1,
            remove_after: 30 * SECOND,
            splay: None,
            restart_min_interval: None,
        }
    }
}
