//! Stands in for init when rejoin is the first process of a container.
//!
//! That process inherits every orphan, such as a daemon that a reload started, and must reap them.
//! Reaping inside the daemon would take the exit statuses of its own commands. So the daemon runs
//! as a child, and this process only reaps and passes signals on.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

pub fn is_first_process() -> bool {
    getpid().is_init()
}

/// Ends with the daemon's exit code.
pub async fn run_daemon_as_child() -> io::Result<ExitCode> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut command = Command::new(std::env::current_exe()?);
    // In a group of its own, or it would get a terminal's Ctrl-C twice.
    let daemon =
        Pid::from_child(&command.args(std::env::args_os().skip(1)).process_group(0).spawn()?);
    loop {
        let received = tokio::select! {
            _ = child_ended.recv() => None,
            _ = hangup.recv() => Some(Signal::HUP),
            _ = terminate.recv() => Some(Signal::TERM),
            _ = interrupt.recv() => Some(Signal::INT),
        };
        if let Some(signal) = received {
            kill_process(daemon, signal)?;
        }
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == daemon {
                let code =
                    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok(code
                    .and_then(|code| u8::try_from(code).ok())
                    .map_or(ExitCode::FAILURE, ExitCode::from));
            }
        }
    }
}
