//! Reads from a Nomad agent's log when something happened.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use crate::lab::{Lab, within};

pub const LEADERSHIP: &str = "entering leader state";
pub const REGISTRATION: &str = "node registration complete";
/// Logged at trace level, after each heartbeat that a server accepted.
pub const HEARTBEAT: &str = "next heartbeat";

#[derive(Clone, Copy)]
pub struct Heartbeat {
    pub at: SystemTime,
    pub next_due: SystemTime,
}

pub fn heartbeats(lab: &Lab, client: &str) -> Vec<Heartbeat> {
    let parse = |line: &str| {
        let at = time_of(line)?;
        let period = humantime::parse_duration(line.split_once("period=")?.1).ok()?;
        Some(Heartbeat { at, next_due: at + period })
    };
    let log = lab.read(&format!("{client}.log"));
    log.lines().filter(|line| line.contains(HEARTBEAT)).filter_map(parse).collect()
}

/// The time of the first line with `words` that is no older than `since`.
pub fn find_line(lab: &Lab, agent: &str, words: &str, since: SystemTime) -> Option<SystemTime> {
    let log = lab.read(&format!("{agent}.log"));
    let mut times = log.lines().filter(|line| line.contains(words)).filter_map(time_of);
    times.find(|time| *time >= since)
}

/// Waits for `find_line` to succeed for any of the agents.
pub fn await_line(lab: &Lab, agents: &[&str], words: &str, since: SystemTime) -> SystemTime {
    within(180, &format!("{} to log {words:?}", agents.join(" or ")), || {
        let found = agents.iter().filter_map(|agent| find_line(lab, agent, words, since)).min();
        if found.is_none() {
            // The line carries its own time, so reading seldom costs no precision.
            sleep(Duration::from_millis(200));
        }
        found
    })
}

fn time_of(line: &str) -> Option<SystemTime> {
    let stamp = line.trim_start().get(.."2000-01-01T00:00:00.000".len())?;
    humantime::parse_rfc3339_weak(stamp).ok()
}
