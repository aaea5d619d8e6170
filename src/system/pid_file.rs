//! Signals the process that a pid file names.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};
use rustix::time::{ClockId, clock_gettime};

use super::files::read_text;
use crate::model::time::{millis, secs};

/// Covers coarse file times, and an agent that writes the file and then starts its process anew.
const SLACK: Duration = secs(2);

pub fn signal_pid_file(pid_file: &Path, signal: Signal) -> Result<(), String> {
    let text = read_text(pid_file, 4096).map_err(|error| error.to_string())?;
    let number = text.lines().next().and_then(|line| line.trim().parse().ok());
    // 0 and below would signal whole groups, and 1 is init.
    let pid =
        number.filter(|number| *number > 1).and_then(Pid::from_raw).filter(|pid| *pid != getpid());
    let pid = pid.ok_or("the file does not contain a valid process ID for an agent")?;
    // An agent that died leaves its file behind, and sooner or later another process gets its id.
    let file_age = fs::metadata(pid_file)
        .and_then(|file| file.modified())
        .ok()
        .and_then(|at| at.elapsed().ok());
    if process_age(pid).zip(file_age).is_some_and(|(process, file)| process + SLACK < file) {
        return Err(
            "that process started after the file was written, so it is not the agent".into()
        );
    }
    kill_process(pid, signal).map_err(|error| error.to_string())
}

fn process_age(pid: Pid) -> Option<Duration> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The start time is field 22. Field 2 is the name in brackets, which may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
    let started = millis((ticks * 1000).checked_div(rustix::param::clock_ticks_per_second())?);
    Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.checked_sub(started)
}
