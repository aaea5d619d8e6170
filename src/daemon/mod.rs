//! Wires the targets to the HTTP server, and handles signals.

mod config;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

pub use config::{Config, Flags};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use crate::agents::Target;
use crate::config::{ConfigError, DEFAULT_PATH, Origin};
use crate::consul::Consul;
use crate::engine::{Inspection, Mode};
use crate::model::time::secs;
use crate::system::files::{Lock, LockError, StateDir, off_thread};
use crate::system::lock;
use crate::telemetry::routes::Routes;
use crate::telemetry::systemd::Notifier;
use crate::telemetry::{Metrics, server};

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("cannot listen on {0}: {1}; stop what holds it, or set another `listen`")]
    Listen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(#[from] io::Error),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a target stopped, which is a bug: {0}")]
    Bug(#[from] tokio::task::JoinError),
}

struct Running {
    target: Target,
    metrics: Metrics,
    task: AbortHandle,
}

struct Daemon {
    config: Config,
    consul: Arc<Consul>,
    routes: Routes,
    running: Vec<Running>,
    tasks: JoinSet<Inspection>,
}

/// Runs until SIGTERM or SIGINT, and leaves the files as they are.
pub async fn run(config: Config, flags: Flags) -> Result<(), DaemonError> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let notifier = Notifier::start();
    let mut lock = lock_if_possible(&config.state_dir)?;
    let listener = TcpListener::bind(config.listen).await;
    let listener = listener.map_err(|error| DaemonError::Listen(config.listen, error))?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, listen = %config.listen, config = %config.origin, "started");

    let mut daemon = Daemon {
        consul: Arc::new(Consul::new(config.consul.clone())),
        config: config.clone(),
        routes: Routes::default(),
        running: Vec::new(),
        tasks: JoinSet::new(),
    };
    daemon.apply(config)?;
    tokio::spawn(server::serve(listener, daemon.routes.clone()));
    notifier.follow(&daemon.routes.statuses);
    loop {
        tokio::select! {
            _ = hangup.recv() => notifier.during_reload(daemon.reload(flags.clone())).await?,
            () = sleep(secs(2)), if lock.is_none() => lock = lock_if_possible(&daemon.config.state_dir)?,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(Err(error)) = daemon.tasks.join_next() => if error.is_panic() {
                return Err(error.into());
            }
        }
    }
    notifier.stopping();
    tracing::info!("stopping");
    daemon.tasks.shutdown().await;
    Ok(())
}

/// A state folder that cannot be written is reported by the targets, and must not stop them.
fn lock_if_possible(folder: &StateDir) -> Result<Option<Lock>, LockError> {
    match folder.lock() {
        Err(LockError::Failed(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Daemon {
    async fn reload(&mut self, flags: Flags) -> Result<(), DaemonError> {
        let loaded = off_thread(move || Config::load(&flags)?.with_targets()).await;
        match loaded.and_then(|config| self.reloadable(config)) {
            Ok(config) => {
                tracing::info!("reloaded the config");
                self.routes.statuses.set_config_error(None);
                self.apply(config)?;
            }
            Err(error) => {
                tracing::error!("keeping the old config: {error}");
                self.routes.statuses.set_config_error(Some(error.to_string()));
            }
        }
        Ok(())
    }

    fn reloadable(&self, config: Config) -> Result<Config, ConfigError> {
        if (config.listen, &config.state_dir) != (self.config.listen, &self.config.state_dir) {
            return Err(ConfigError::new(
                config.origin,
                "a new listen or state_dir needs a restart",
            ));
        }
        if config.origin == Origin::Defaults && self.config.origin != Origin::Defaults {
            return Err(ConfigError::new(DEFAULT_PATH, "it has disappeared"));
        }
        Ok(config)
    }

    /// Starts the config's targets. One whose settings have not changed runs on undisturbed.
    fn apply(&mut self, config: Config) -> Result<(), DaemonError> {
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        let same_consul = config.consul == self.config.consul;
        if !same_consul {
            self.consul = Arc::new(Consul::new(config.consul.clone()));
        }
        let is_outdated = |old: &mut Running| !same_consul || !config.targets.contains(&old.target);
        let stopped: Vec<Running> = self.running.extract_if(.., is_outdated).collect();
        stopped.iter().for_each(|old| old.task.abort());
        self.routes.statuses.set_targets(config.targets.iter().map(|target| &target.settings));
        for target in &config.targets {
            if self.running.iter().any(|running| running.target == *target) {
                continue;
            }
            let metrics = match stopped.iter().find(|old| old.target.name() == target.name()) {
                Some(old) => old.metrics.clone(),
                None => Metrics::new(target.name())?,
            };
            let Self { consul, routes, .. } = self;
            let run = target.run(
                Mode::Daemon,
                consul,
                &config.state_dir,
                &routes.statuses,
                metrics.clone(),
            );
            let task = self.tasks.spawn(run);
            self.running.push(Running { target: target.clone(), metrics, task });
        }
        *lock(&self.routes.metrics) = self.running.iter().map(|one| one.metrics.clone()).collect();
        self.config = config;
        Ok(())
    }
}
