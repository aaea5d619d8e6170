//! One configured target, and what it is connected to while it runs.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::Instrument;

use super::Agent;
use super::nomad::Defaults;
use crate::consul::{Consul, ConsulPool, ConsulSettings, Priority, Subscriber};
use crate::engine::{Executor, Inspection, Mode, Reconciler, Report, Runner, TargetSettings};
use crate::model::time::secs;
use crate::system::files::{Destination, ManagedFile, Removals, StateDir, StateFile, off_thread};
use crate::system::lock;
use crate::telemetry::{Journal, Metrics, StatusStore, TransitionLog};

#[derive(Clone, Debug)]
pub struct Target {
    pub settings: TargetSettings,
    pub agent: Arc<dyn Agent>,
    pub consul: ConsulSettings,
    pub priority: Priority,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        (&self.settings, &self.consul) == (&other.settings, &other.consul)
            && (*self.agent).equals(&*other.agent as &dyn Any)
    }
}

/// What a kind builds its reconciler and executor from.
pub struct Context {
    pub target: TargetSettings,
    pub mode: Mode,
    pub consul: Arc<Consul>,
    pub state_dir: StateDir,
    pub carryover: Carryover,
    pub nomad_config: watch::Sender<Option<Defaults>>,
    priority: Priority,
    statuses: StatusStore,
    file: Option<Destination>,
    stop: watch::Receiver<()>,
}

/// What all targets share.
#[derive(Clone)]
pub struct Shared {
    pub mode: Mode,
    pub consuls: Arc<ConsulPool>,
    pub state_dir: StateDir,
    pub statuses: StatusStore,
    /// Nomad's own config, each time that its target has read it.
    pub nomad_config: watch::Sender<Option<Defaults>>,
}

/// What outlives a change to a target's section.
#[derive(Clone)]
pub struct Carryover {
    pub metrics: Metrics,
    pub journal: Arc<Journal>,
    /// When the agent was last reloaded.
    pub last_reload: Arc<Mutex<Option<Instant>>>,
    log: Arc<Mutex<TransitionLog>>,
    removals: Removals,
}

impl Carryover {
    pub fn new(target: &str) -> prometheus::Result<Self> {
        let metrics = Metrics::new(target)?;
        let log = Arc::new(Mutex::new(TransitionLog::new(metrics.clone())));
        let journal = Arc::new(Journal::new(target, metrics.clone()));
        Ok(Self {
            metrics,
            journal,
            last_reload: Arc::default(),
            log,
            removals: Removals::default(),
        })
    }
}

impl Target {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Keeps the target joined until the sender of `stop` is dropped, or a single pass is done.
    pub fn run(
        &self,
        shared: &Shared,
        carryover: Carryover,
        stop: watch::Receiver<()>,
    ) -> impl Future<Output = Inspection> + use<> {
        let (settings, Shared { mode, consuls, state_dir, statuses, nomad_config }) =
            (self.settings.clone(), shared.clone());
        statuses.mark_started(self.name());
        let (target, consul) = match mode {
            Mode::Daemon => (settings, self.consul.clone()),
            _ => (settings.for_single_pass(), self.consul.clone().for_single_pass()),
        };
        let (consul, priority) = (consuls.get(&consul), self.priority);
        let file = self.agent.file().cloned();
        let context = Context {
            target,
            mode,
            consul,
            state_dir,
            carryover,
            nomad_config,
            priority,
            statuses,
            file,
            stop,
        };
        let agent = self.agent.clone();
        // At debug level, so that the lines of the default level keep their form.
        let span = tracing::debug_span!("target", name = %self.name());
        async move { off_thread(move || agent.start(context)).await.await }.instrument(span)
    }
}

impl Context {
    /// The agent's file. The target warns if something keeps removing it.
    pub fn managed_file(&self, file: &Destination) -> ManagedFile {
        ManagedFile::tracked(file.clone(), self.carryover.removals.clone())
    }

    pub fn run<R: Reconciler>(
        self,
        reconciler: R,
        executor: impl Executor<R>,
    ) -> BoxFuture<'static, Inspection> {
        let Self {
            target, mode, consul, state_dir, carryover, priority, statuses, file, stop, ..
        } = self;
        let Carryover { metrics, journal, log, removals, .. } = carryover;
        let history_file = Arc::new(StateFile::new(&state_dir, &target.name));
        if mode == Mode::Daemon {
            journal.open(&history_file);
        }
        let path = file.as_ref().map(|file| file.path.clone());
        let (same_consul, same_journal) = (consul.clone(), journal.clone());
        let on_report = Box::new(move |mut report: Report, now| {
            same_consul.report_certificate(&mut report.status);
            if let Some(warning) = path.as_ref().and_then(|path| removals.warning(path, now)) {
                report.status.warn(warning);
            }
            if mode == Mode::Daemon && !report.is_provisional {
                lock(&log).record(&report.status, now);
                same_journal.note_status(&report.status);
            }
            report.repairs.drain(..).for_each(|repair| same_journal.note_repair(repair));
            statuses.record(report, now);
        });
        let on_query = Box::new(move |outcome| metrics.consul_request(outcome));
        let subscriber = Arc::new(Subscriber { priority, on_query });
        let runner = Runner { target, mode, consul, state_dir, file, stop, subscriber, on_report };
        Box::pin(async move {
            let inspection = tokio::select! {
                inspection = runner.run(reconciler, executor) => inspection,
                never = journal.keep_saving(&history_file) => match never {},
            };
            // A state folder that hangs must not hold up the stop.
            let _ = timeout(secs(1), journal.save(&history_file)).await;
            inspection
        })
    }
}
