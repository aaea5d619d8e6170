//! The commands, one to a file.

mod adopt;
mod arguments;
mod completions;
mod deregister;
mod doctor;
mod dry_run;
mod fleet;
mod history;
mod once;
mod output;
mod pass;
mod pause;
mod status;
mod targets;
mod validate;
mod wait;

use std::io::Write;
use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
pub use completions::definition;

use crate::agents::template::renderer;
use crate::config::ConfigError;
use crate::daemon;
use crate::daemon::{Config, DaemonError, Flags, init};
use crate::model::text::escaped;
use crate::model::time::secs;
use crate::telemetry::{LogQueue, logging};

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Daemon(#[from] DaemonError),
    #[error("{0}")]
    Other(String),
    /// The command has already said why.
    #[error("not ready")]
    NotReady,
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == renderer::CHILD_ARGUMENT) {
        return renderer::serve();
    }
    let Arguments { global, command } = Arguments::parse();
    let queue = matches!(command, Command::Run).then(LogQueue::start).and_then(Result::ok);
    logging::start(global.log_format, global.log_level, queue);
    let outcome = run_to_end(command, global.flags());
    renderer::stop();
    match (&outcome, queue) {
        (Ok(_) | Err(Failure::NotReady), _) => {}
        (Err(failure), None) => output::complain(format_args!("rejoin: {failure}")),
        (Err(failure), Some(mut queue)) => {
            drop(queue.write(format!("rejoin: {}\n", escaped(&failure.to_string())).as_bytes()))
        }
    }
    queue.into_iter().for_each(LogQueue::drain);
    outcome.unwrap_or_else(|failure| match failure {
        Failure::Config(_) | Failure::Daemon(DaemonError::Config(_)) | Failure::Usage(_) => {
            2.into()
        }
        Failure::Daemon(_) | Failure::Other(_) | Failure::NotReady => ExitCode::FAILURE,
    })
}

fn run_to_end(command: Command, flags: Flags) -> Result<ExitCode, Failure> {
    let runtime = daemon::runtime().map_err(DaemonError::from)?;
    if matches!(command, Command::Run) && init::is_first_process() {
        return Ok(runtime.block_on(init::run_daemon_as_child()).map_err(DaemonError::from)?);
    }
    let outcome = runtime.block_on(dispatch(command, flags));
    // A write in progress may finish, but a hung disk or resolver does not hold up the exit.
    runtime.shutdown_timeout(secs(1));
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn dispatch(command: Command, flags: Flags) -> Result<(), Failure> {
    let config = async || Config::load(&flags).await?.with_targets();
    match command {
        Command::Run => Ok(Box::pin(daemon::run(flags.clone())).await?),
        Command::Once { dry_run } => once::run(&config().await?, dry_run).await,
        Command::Validate => validate::run(&config().await?).await,
        Command::Status { json } => status::run(&flags, json).await,
        Command::Wait { timeout } => wait::run(&flags, timeout).await,
        Command::Doctor { json } => doctor::run(&flags, json).await,
        Command::Fleet { json, service, datacenter } => {
            fleet::run(&Config::load(&flags).await?, &service, datacenter.as_deref(), json).await
        }
        Command::Adopt { target } => adopt::run(&flags, &target).await,
        Command::History { target, since, json } => {
            history::run(&flags, target.as_deref(), since, json).await
        }
        Command::Pause { target, reason, span } => {
            pause::pause(&flags, target.as_deref(), &reason.unwrap_or_default(), span).await
        }
        Command::Resume { target } => pause::resume(&flags, target.as_deref()).await,
        Command::Deregister => deregister::run(&Config::load(&flags).await?).await,
        Command::Completions { shell } => completions::run(shell),
    }
}
