//! The commands, one to a file.

mod arguments;
mod completions;
mod doctor;
mod fleet;
mod once;
mod output;
mod pass;
mod pause;
mod status;
mod validate;
mod wait;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
pub use completions::definition;

use crate::config::ConfigError;
use crate::daemon;
use crate::daemon::{Config, DaemonError, Flags};
use crate::model::time::secs;
use crate::telemetry::logging;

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
    let Arguments { global, command } = Arguments::parse();
    logging::start(global.log_format, global.log_level);
    let Err(failure) = run_to_end(command, global.flags()) else { return ExitCode::SUCCESS };
    if !matches!(failure, Failure::NotReady) {
        output::complain(format_args!("rejoin: {failure}"));
    }
    ExitCode::from(if matches!(failure, Failure::Config(_) | Failure::Usage(_)) { 2 } else { 1 })
}

fn run_to_end(command: Command, flags: Flags) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::Other(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(dispatch(command, flags));
    // A write in progress may finish, but a hung disk or resolver does not hold up the exit.
    runtime.shutdown_timeout(secs(1));
    outcome
}

async fn dispatch(command: Command, flags: Flags) -> Result<(), Failure> {
    let config = || Config::load(&flags)?.with_targets();
    match command {
        Command::Run => Ok(daemon::run(config()?, flags.clone()).await?),
        Command::Once { dry_run } => once::run(&config()?, dry_run).await,
        Command::Validate => validate::run(&config()?),
        Command::Status { json } => status::run(&flags, json).await,
        Command::Wait { timeout } => wait::run(&flags, timeout).await,
        Command::Doctor { json } => doctor::run(&flags, json).await,
        Command::Fleet { json, service, datacenter } => {
            fleet::run(&Config::load(&flags)?, &service, datacenter.as_deref(), json).await
        }
        Command::Pause { target } => pause::run(&config()?, target.as_deref(), true),
        Command::Resume { target } => pause::run(&config()?, target.as_deref(), false),
        Command::Completions { shell } => completions::run(shell),
    }
}
