//! One configured target, and what it is connected to while it runs.

use std::any::Any;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tracing::Instrument;

use super::Agent;
use crate::consul::Consul;
use crate::engine::{Executor, Inspection, Mode, Reconciler, Report, Runner, TargetSettings};
use crate::system::files::{Destination, StateDir};
use crate::telemetry::{Metrics, StatusStore, TransitionLog};

#[derive(Clone, Debug)]
pub struct Target {
    pub settings: TargetSettings,
    pub agent: Arc<dyn Agent>,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings && (*self.agent).equals(&*other.agent as &dyn Any)
    }
}

/// What a kind builds its reconciler and executor from.
pub struct Context {
    pub target: TargetSettings,
    pub mode: Mode,
    pub consul: Arc<Consul>,
    pub state_dir: StateDir,
    pub metrics: Metrics,
    statuses: StatusStore,
    file: Option<Destination>,
}

impl Target {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Keeps the target joined. It ends only in the modes that make a single pass.
    pub fn run(
        &self,
        mode: Mode,
        consul: &Arc<Consul>,
        state_dir: &StateDir,
        statuses: &StatusStore,
        metrics: Metrics,
    ) -> impl Future<Output = Inspection> + use<> {
        let settings = self.settings.clone();
        let context = Context {
            target: if mode == Mode::Daemon { settings } else { settings.for_single_pass() },
            mode,
            consul: consul.clone(),
            state_dir: state_dir.clone(),
            metrics,
            statuses: statuses.clone(),
            file: self.agent.file().cloned(),
        };
        let agent = self.agent.clone();
        // At debug level, so that the lines of the default level keep their form.
        let span = tracing::debug_span!("target", name = %self.name());
        async move { agent.start(context).await }.instrument(span)
    }
}

impl Context {
    pub fn run<R: Reconciler>(
        self,
        reconciler: R,
        executor: impl Executor<R>,
    ) -> BoxFuture<'static, Inspection> {
        let Self { target, mode, consul, state_dir, metrics, statuses, file } = self;
        let mut log = TransitionLog::new(metrics.clone());
        let on_report = Box::new(move |report: Report, now| {
            if mode == Mode::Daemon && !report.is_provisional {
                log.record(&report.status, now);
            }
            statuses.record(report, now);
        });
        let on_query = Arc::new(move |outcome| metrics.consul_request(outcome));
        let runner = Runner { target, mode, consul, state_dir, file, on_query, on_report };
        Box::pin(runner.run(reconciler, executor))
    }
}
