//! Carries out a worker's actions.

use std::sync::Arc;

use super::logic::{Action, Event, LeavePurpose, WorkerReconciler};
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::io::{LocalNode, probe_managers};
use crate::agents::swarm::logic::JoinToken;
use crate::agents::target::Context;
use crate::engine::{BudgetFile, Executor, Inspection, SecretSource, ServerView, TargetSettings};
use crate::model::{Endpoint, Problem};
use crate::telemetry::Metrics;

pub struct WorkerExecutor {
    pub local: Arc<LocalNode>,
    pub leaves: BudgetFile,
    settings: SwarmSettings,
    metrics: Metrics,
}

impl WorkerExecutor {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Self {
        Self {
            local: LocalNode::new(settings, context),
            leaves: BudgetFile::new(&context.state_dir, &context.target.name),
            settings: settings.clone(),
            metrics: context.carryover.metrics.clone(),
        }
    }

    async fn join(&self, manager: &Endpoint, token: &JoinToken) -> Result<(), Problem> {
        let outcome = self.local.docker.join(manager, token, &self.settings).await;
        self.metrics.reload(outcome.is_ok());
        outcome.inspect(|()| tracing::info!(%manager, "joined the swarm"))
    }

    async fn leave(&self, purpose: LeavePurpose, node_id: Option<&str>) -> Result<(), Problem> {
        let outcome = self.local.docker.leave().await;
        if purpose == LeavePurpose::LeaveDeadSwarm {
            tracing::warn!(node_id, "leaving a dead swarm, to join the live one");
            self.metrics.restart(outcome.is_ok());
        }
        outcome
    }
}

impl Executor<WorkerReconciler> for WorkerExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Monitor(action) => Event::Monitor(self.local.clone().execute(action).await),
            Action::ReadTokenFile(path) => {
                Event::TokenFileRead(SecretSource::read_file(path).await)
            }
            Action::ProbeListedManagers(probe) => {
                Event::ListedManagersProbed(probe_managers(&probe).await)
            }
            Action::Join { manager, token } => Event::Joined(self.join(&manager, &token).await),
            Action::RecordLeave => Event::LeaveRecorded(self.leaves.record().await),
            Action::ReadBeforeLeave(purpose) => {
                Event::ReadBeforeLeave(purpose, self.local.docker.read_node().await)
            }
            Action::Leave { purpose, node_id } => {
                Event::Left(purpose, self.leave(purpose, node_id.as_deref()).await)
            }
        }
    }

    fn has_state_file(&self) -> bool {
        self.local.history.exists()
    }

    async fn inspect(
        self: Arc<Self>,
        _: &TargetSettings,
        worker: &WorkerReconciler,
        view: &ServerView,
    ) -> Inspection {
        let token = worker.token.usable(view).and_then(Result::ok);
        LocalNode::inspect(worker.monitor.node(), token.as_ref(), view).await
    }
}
