//! The ways to reload an agent and to probe it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::agents::template::logic::Redaction;
use crate::model::{Problem, Reason};
use crate::system::command::Command;
use crate::system::files::read_text;
use crate::system::http::{Call, Client, Location};

#[derive(Clone, Debug, PartialEq)]
pub enum Reload {
    Command(Command),
    Signal { signal: Signal, pid_file: PathBuf },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Command(Command),
    Http { origin: Location, path: String },
}

impl Reload {
    pub async fn run(&self, limit: Duration, redaction: &Redaction) -> Result<(), Problem> {
        match self {
            Self::Command(command) => {
                command.run(limit, Reason::ReloadFailed, |text| redaction.apply(text)).await
            }
            Self::Signal { signal, pid_file } => send(*signal, pid_file).map_err(|why| {
                Problem::new(
                    Reason::ReloadFailed,
                    format!("cannot signal the process in {}: {why}", pid_file.display()),
                )
            }),
        }
    }
}

fn send(signal: Signal, pid_file: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let text = read_text(pid_file, 4096)?;
    let number = text.lines().next().and_then(|line| line.trim().parse().ok());
    // 0 and below would signal whole groups, and 1 is init.
    let pid =
        number.filter(|number| *number > 1).and_then(Pid::from_raw).filter(|pid| *pid != getpid());
    Ok(kill_process(pid.ok_or("the file holds no agent's process id")?, signal)?)
}

impl Probe {
    pub async fn run(&self, limit: Duration, redaction: &Redaction) -> Result<(), Problem> {
        let (origin, path) = match self {
            Self::Command(command) => {
                return command.run(limit, Reason::ProbeFailed, |text| redaction.apply(text)).await;
            }
            Self::Http { origin, path } => (origin, path),
        };
        // The message leaves out the path, whose query may hold a token.
        let failed = |why: String| {
            Problem::new(Reason::ProbeFailed, format!("the probe of {origin} failed: {why}"))
        };
        match Client::new(origin.clone().into()).call(Call::get(path).within(limit)).await {
            Ok(reply) if reply.status.is_success() => Ok(()),
            Ok(reply) => Err(failed(format!("HTTP {}", reply.status.as_u16()))
                .detail(redaction.apply(&reply.excerpt()))),
            Err(error) => Err(failed(error.to_string())),
        }
    }
}
