//! Reads from a Nomad agent's log when something happened.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use crate::lab::{Lab, within};

pub const LEADERSHIP: &str = "entering leader state";
pub const REGISTRATION: &str = "node registration complete";
/// Logged at trace level, after each heartbeat that a server accepted.
pub const HEARTBEAT: &str = "next heartbeat";

/// Waits for the first line with `words` that is no older than `since`, and returns its time.
pub fn await_line(lab: &Lab, agent: &str, words: &str, since: SystemTime) -> SystemTime {
    within(180, &format!("{agent} to log {words:?}"), || {
        let log = lab.read(&format!("{agent}.log"));
        let mut times = log.lines().filter(|line| line.contains(words)).filter_map(time_of);
        let found = times.find(|time| *time >= since);
        if found.is_none() {
            // The line carries its own time, so reading seldom costs no precision.
            sleep(Duration::from_millis(200));
        }
        found
    })
}

/// It leaves out the zone, so these times can be compared only with each other.
fn time_of(line: &str) -> Option<SystemTime> {
    let stamp = line.trim_start().get(.."2000-01-01T00:00:00.000".len())?;
    humantime::parse_rfc3339_weak(stamp).ok()
}
