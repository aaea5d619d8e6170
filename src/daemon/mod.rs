//! The daemon: its signals, its HTTP server and its reloads.
//!
//! This thread serves `/health` and handles signals, and does nothing that can block. The targets
//! run on another.

mod config;
mod descriptors;
mod follower;
pub mod init;
mod registrar;
mod supervisor;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

pub use config::{Config, Flags, local_address};
use follower::Follower;
pub use registrar::own_service;
use supervisor::Supervisor;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::config::{ConfigError, DEFAULT_PATH, Origin};
use crate::model::time::secs;
use crate::system::files::LockError;
use crate::telemetry::routes::Routes;
use crate::telemetry::server;
use crate::telemetry::systemd::Notifier;

/// Work that may block shares this many threads, however many targets there are.
const MAX_BLOCKING_THREADS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("cannot listen on {0}: {1}; stop the program that uses this port, or change `listen`")]
    Listen(SocketAddr, io::Error),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a target stopped, which is a bug: {0}")]
    Bug(#[from] tokio::task::JoinError),
}

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).build()
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Runs until SIGTERM or SIGINT, and leaves the files as they are.
pub async fn run(flags: Flags) -> Result<(), DaemonError> {
    // First of all, because each of these would otherwise end the process.
    let hangup = signal(SignalKind::hangup())?;
    let mut stop = StopSignals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
    };
    let notifier = Notifier::start();
    let (mut supervisor, text) = tokio::select! {
        started = start(&flags, &notifier) => started?,
        () = stop.next() => return Ok(()),
    };
    let outcome = tokio::select! {
        Err(error) = serve(&mut supervisor, text, hangup, &flags, &notifier) => Err(error),
        () = stop.next() => Ok(()),
    };
    notifier.stopping();
    tracing::info!("stopping");
    let keep_asking_for_time = async {
        loop {
            sleep(secs(2)).await;
            notifier.extend_stop(secs(10));
        }
    };
    tokio::select! {
        () = supervisor.stop() => {}
        () = keep_asking_for_time => {}
        // A person who presses Ctrl-C again does not want to wait.
        _ = stop.interrupt.recv() => {}
    }
    outcome
}

async fn start(flags: &Flags, notifier: &Notifier) -> Result<(Supervisor, Arc<str>), DaemonError> {
    let (config, text) = Config::load_with_text(flags).await?;
    let config = config.with_targets()?;
    let routes = Routes::default();
    let mut supervisor = Supervisor::new(config.clone(), routes.clone()).await?;
    let listener = TcpListener::bind(config.listen).await;
    let listener = listener.map_err(|error| DaemonError::Listen(config.listen, error))?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, listen = %config.listen, config = %config.origin, "started");
    supervisor.apply(config)?;
    notifier.follow(&routes.statuses);
    tokio::spawn(server::serve(listener, routes));
    Ok((supervisor, text))
}

async fn serve(
    supervisor: &mut Supervisor,
    mut text: Arc<str>,
    mut hangup: Signal,
    flags: &Flags,
    notifier: &Notifier,
) -> Result<Infallible, DaemonError> {
    loop {
        let follower = Follower {
            text: text.clone(),
            config: Arc::new(supervisor.config().clone()),
            flags: flags.clone(),
            statuses: supervisor.shared().statuses.clone(),
        };
        let readings = supervisor.shared().nomad_config.subscribe();
        let registrar = registrar::run(follower.config.clone(), follower.statuses.clone());
        // The targets' thread is awake on each beat anyway. Dropping the set ends the tasks.
        let mut following = JoinSet::new();
        following.spawn_on(follower.next_change(readings), supervisor.thread());
        following.spawn_on(async { match registrar.await {} }, supervisor.thread());
        loop {
            tokio::select! {
                _ = hangup.recv() => {
                    break notifier.during_reload(reload(supervisor, &mut text, flags)).await?;
                }
                Some(config) = following.join_next() => break follow(supervisor, config?)?,
                outcome = supervisor.next_ended() => outcome?,
            }
        }
    }
}

fn follow(supervisor: &mut Supervisor, config: Config) -> Result<(), DaemonError> {
    if config != *supervisor.config() {
        tracing::info!("loaded new settings from an agent's own config, or a new token file");
    }
    supervisor.apply(config)
}

async fn reload(
    supervisor: &mut Supervisor,
    text: &mut Arc<str>,
    flags: &Flags,
) -> Result<(), DaemonError> {
    let loaded = Config::load_with_text(flags).await.and_then(|(config, text)| {
        Ok((reloadable(supervisor.config(), config.with_targets()?)?, text))
    });
    match loaded {
        Ok((config, new_text)) => {
            *text = new_text;
            tracing::info!("reloaded the config");
            supervisor.shared().statuses.set_config_error(None);
            supervisor.apply(config)
        }
        Err(error) => {
            tracing::error!("keeping the old config: {error}");
            supervisor.shared().statuses.set_config_error(Some(error.to_string()));
            Ok(())
        }
    }
}

fn reloadable(old: &Config, new: Config) -> Result<Config, ConfigError> {
    if (new.listen, &new.state_dir) != (old.listen, &old.state_dir) {
        return Err(ConfigError::new(new.origin, "a new listen or state_dir needs a restart"));
    }
    if new.origin == Origin::Defaults && old.origin != Origin::Defaults {
        return Err(ConfigError::new(DEFAULT_PATH, "the file no longer exists"));
    }
    Ok(new)
}
