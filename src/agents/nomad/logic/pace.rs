//! Slows each host down as its fleet grows, so that the servers' load stays the same. The only sign
//! of the fleet's size is the client's heartbeat TTL.

use std::time::Duration;

use crate::model::time::secs;

/// Up to 500 clients, every fleet has TTLs of at most this, so its size cannot be told.
const SMALL_FLEET_TTL: Duration = secs(20);
/// A larger fleet has 25 to 50 clients for each second of a client's TTL. After a long outage
/// their retries bunch up, so that the busiest second is that of a fleet twice as large.
const CLIENTS_PER_TTL_SECOND: u32 = 80;
/// A rescue that finds an election takes two splays, and a new leader allows 300 s for a first heartbeat.
const MAX: Duration = secs(120);

/// About what a leader serves with one core. With TLS, `make bench BENCH=capacity` measures from 295
/// to 440, and the simulated fleet recovers with a leader that serves 310.
fn rescues_per_second(uses_tls: bool) -> u32 {
    if uses_tls { 380 } else { 1000 }
}

pub fn default_splay(ttl: Duration, uses_tls: bool) -> Duration {
    if ttl <= SMALL_FLEET_TTL {
        return Duration::ZERO;
    }
    (ttl.saturating_mul(CLIENTS_PER_TTL_SECOND) / rescues_per_second(uses_tls)).min(MAX)
}

/// How often a healthy host may ask the servers something. No fleet then asks more than about 17
/// times a second.
pub fn ask_period(ttl: Duration) -> Duration {
    (ttl.saturating_sub(SMALL_FLEET_TTL) * 10).max(secs(30))
}
