//! Keeps the running targets in step with the config, on a thread of their own.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::future::ready;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, thread};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::{Config, DaemonError, runtime};
use crate::agents::{Carryover, Shared, Target};
use crate::engine::{FILE_WORK, Mode};
use crate::model::time::secs;
use crate::system::files::{Lock, LockError, PauseFiles, StateDir, on_state_thread};
use crate::system::lock;
use crate::system::timer::Timer;
use crate::telemetry::routes::Routes;

/// How often to make sure that the state folder's lock has not been deleted.
const LOCK_PERIOD: Duration = secs(4);
/// If the targets' thread runs no task for this long, it hangs, and a stop does not wait for it.
const HUNG_AFTER: Duration = secs(5);

struct Running {
    target: Target,
    /// Dropping it asks the target to stop.
    keep_running: Option<watch::Sender<()>>,
}

pub struct Supervisor {
    config: Config,
    shared: Shared,
    routes: Routes,
    thread: Handle,
    /// By name, and including those that are still stopping.
    running: HashMap<String, Running>,
    carryovers: HashMap<String, Carryover>,
    /// Each ends with its target's name.
    tasks: JoinSet<String>,
    lock_keeper: JoinHandle<Result<Infallible, DaemonError>>,
}

impl Supervisor {
    /// Takes the state folder's lock. It starts no target until `apply`.
    pub async fn new(config: Config, routes: Routes) -> Result<Self, DaemonError> {
        let targets = runtime()?;
        let thread = targets.handle().clone();
        thread::Builder::new()
            .name("targets".into())
            .spawn(move || targets.block_on(std::future::pending::<()>()))?;
        // If the folder hangs, the targets report that. They change nothing until they have seen it.
        let mut locking = thread.spawn(ensure_lock(config.state_dir.clone(), None));
        let locking = match timeout(FILE_WORK, &mut locking).await {
            Ok(lock) => ready(Ok(Ok(lock??))).left_future(),
            Err(_) => locking.right_future(),
        };
        let folder = config.state_dir.clone();
        let shared = Shared {
            mode: Mode::Daemon,
            consuls: Arc::default(),
            state_dir: config.state_dir.clone(),
            statuses: routes.statuses.clone(),
            nomad_config: watch::Sender::default(),
        };
        Ok(Self {
            lock_keeper: thread.spawn(async move { keep_lock(folder, locking.await??).await }),
            config,
            shared,
            routes,
            thread,
            running: HashMap::new(),
            carryovers: HashMap::new(),
            tasks: JoinSet::new(),
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    /// The targets' thread.
    pub fn thread(&self) -> &Handle {
        &self.thread
    }

    /// A target whose settings have not changed runs on undisturbed.
    pub fn apply(&mut self, config: Config) -> Result<(), DaemonError> {
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        self.routes.remote_details.store(config.remote_details, Ordering::Relaxed);
        let wanted: HashMap<&str, &Target> =
            config.targets.iter().map(|it| (it.name(), it)).collect();
        for (name, running) in &mut self.running {
            if wanted.get(name.as_str()) != Some(&&running.target) {
                running.keep_running = None;
            }
        }
        let mut old = mem::take(&mut self.carryovers);
        for name in wanted.keys() {
            let carryover = old.remove(*name).map_or_else(|| Carryover::new(name), Ok)?;
            self.carryovers.insert(name.to_string(), carryover);
        }
        *lock(&self.routes.metrics) =
            self.carryovers.values().map(|it| it.metrics.clone()).collect();
        self.shared.statuses.set_targets(config.targets.iter().map(|target| &target.settings));
        self.config = config;
        self.start_missing();
        Ok(())
    }

    /// A target waits for any that is still stopping and has its name or its file. Otherwise two
    /// reloads of one agent could overlap.
    fn start_missing(&mut self) {
        let file_of = |target: &Target| target.agent.file().map(|file| file.path.clone());
        let stopping: Vec<&Running> =
            self.running.values().filter(|it| it.keep_running.is_none()).collect();
        let busy_files: HashSet<PathBuf> =
            stopping.iter().filter_map(|it| file_of(&it.target)).collect();
        if stopping.is_empty() {
            self.forget_removed_targets();
        }
        for target in &self.config.targets {
            let must_wait = self.running.contains_key(target.name())
                || file_of(target).is_some_and(|file| busy_files.contains(&file));
            let Some(carryover) = self.carryovers.get(target.name()).filter(|_| !must_wait) else {
                continue;
            };
            let (keep_running, stop) = watch::channel(());
            let (run, name) =
                (target.run(&self.shared, carryover.clone(), stop), target.name().to_owned());
            self.running.insert(
                name.clone(),
                Running { target: target.clone(), keep_running: Some(keep_running) },
            );
            self.tasks.spawn_on(run.map(|_| name), &self.thread);
        }
    }

    fn forget_removed_targets(&self) {
        let (folder, names): (_, HashSet<String>) =
            (self.shared.state_dir.clone(), self.carryovers.keys().cloned().collect());
        self.thread.spawn(on_state_thread(move || {
            PauseFiles::forget_targets(&folder, |name| !names.contains(name))
        }));
    }

    /// Waits until a target has stopped, and starts what was waiting for it.
    pub async fn next_ended(&mut self) -> Result<(), DaemonError> {
        tokio::select! {
            Some(ended) = self.tasks.join_next() => {
                self.running.remove(&ended?);
                self.start_missing();
                Ok(())
            }
            kept = &mut self.lock_keeper => {
                let Err(taken) = kept?;
                Err(taken)
            }
        }
    }

    /// Stops every target, and waits for what they have begun to finish.
    pub async fn stop(&mut self) {
        self.running.clear();
        let thread_hangs = async {
            while timeout(HUNG_AFTER, self.thread.spawn(async { sleep(secs(1)).await }))
                .await
                .is_ok()
            {}
        };
        tokio::select! {
            () = async { while self.tasks.join_next().await.is_some() {} } => {}
            () = thread_hangs => {}
        }
    }
}

/// A state folder that cannot be written is reported by the targets, and must not stop them.
async fn ensure_lock(folder: StateDir, lock: Option<Lock>) -> Result<Option<Lock>, LockError> {
    on_state_thread(move || match lock.filter(Lock::is_held).map_or_else(|| folder.lock(), Ok) {
        Err(LockError::Failed(_)) => Ok(None),
        outcome => outcome.map(Some),
    })
    .await
}

/// Ends only if another daemon has taken the lock.
async fn keep_lock(folder: StateDir, mut lock: Option<Lock>) -> Result<Infallible, DaemonError> {
    let mut timer = Timer::new();
    loop {
        timer.sleep_on_beat(LOCK_PERIOD).await;
        lock = ensure_lock(folder.clone(), lock).await?;
    }
}
