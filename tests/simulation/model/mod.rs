//! One host and its cluster. Nothing here reads a clock or does I/O, so a seed decides a whole run.

pub mod agent;
pub mod cluster;
pub mod consul;
pub mod faults;
pub mod fleet;
mod hands;
pub mod host;
pub mod rules;
pub mod world;

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Milliseconds, which is also how fine the timers of the real driver are.
pub type Ms = u64;

pub const SECOND: Ms = 1000;
pub const MINUTE: Ms = 60 * SECOND;
pub const NEVER: Ms = Ms::MAX;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn instant(moment: Ms) -> Instant {
    *START + Duration::from_millis(moment)
}

fn rounded_up(span: Duration) -> Ms {
    span.as_secs() * SECOND + Ms::from(span.subsec_nanos().div_ceil(1_000_000))
}

/// What stays the same throughout a run.
#[derive(Clone, Debug)]
pub struct Setup {
    /// How many servers run at the start.
    pub servers: usize,
    pub rpc_port: u16,
    pub ttl: RangeInclusive<Ms>,
    pub acls: bool,
    /// Like 1.3: it ignores `exec=`, and gives up on a token where a newer one hangs.
    pub old_nomad: bool,
    /// The host has no files, and its client has yet to start. Otherwise it starts out joined.
    pub first_boot: bool,
    /// A later file's `retry_join`, which names no live server, replaces ours.
    pub shadowed: bool,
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
            rpc_port: 4647,
            ttl: 10 * SECOND..=20 * SECOND,
            acls: false,
            old_nomad: false,
            first_boot: false,
            shadowed: false,
            min_servers: 1,
            remove_after: 30 * SECOND,
            splay: None,
            restart_min_interval: None,
        }
    }
}
