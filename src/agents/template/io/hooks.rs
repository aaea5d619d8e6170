//! The ways to reload an agent and to probe it.

use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::timeout;

use crate::agents::template::logic::Redaction;
use crate::model::{Problem, Reason};
use crate::system::command::Command;
use crate::system::files::off_thread;
use crate::system::http::{Call, Client, Location};
use crate::system::pid_file::signal_pid_file;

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
            Self::Signal { signal, pid_file } => {
                let (signal, path) = (*signal, pid_file.clone());
                let sent = timeout(limit, off_thread(move || signal_pid_file(&path, signal))).await;
                sent.unwrap_or(Err("reading the file timed out".into())).map_err(|why| {
                    let message =
                        format!("cannot signal the process in {}: {why}", pid_file.display());
                    Problem::new(Reason::ReloadFailed, message)
                })
            }
        }
    }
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
        let call = Call::get(path).within(limit).for_status_only();
        match Client::new(origin.clone().into()).call(call).await {
            Ok(reply) if reply.status.is_success() => Ok(()),
            Ok(reply) => Err(failed(format!("HTTP {}", reply.status.as_u16()))
                .detail(redaction.apply(&reply.excerpt()))),
            Err(error) => Err(failed(error.to_string())),
        }
    }
}
