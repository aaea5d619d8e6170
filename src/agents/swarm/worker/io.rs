//! Carries out a worker's actions.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::logic::{Action, Event, RESTART_TIMEOUT, WorkerReconciler};
use crate::agents::effects;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::io::LocalNode;
use crate::agents::target::Context;
use crate::engine::{BudgetFile, Executor, Inspection, SecretSource, ServerView, TargetSettings};
use crate::model::{Endpoint, Problem};
use crate::system::files::{ManagedFile, off_thread};

pub struct WorkerExecutor {
    pub local: Arc<LocalNode>,
    pub leaves: BudgetFile,
    pub restarts: BudgetFile,
}

impl WorkerExecutor {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Self {
        let name = &context.target.name;
        Self {
            local: LocalNode::new(settings, context),
            leaves: BudgetFile::new(&context.state_dir, name),
            restarts: BudgetFile::new(&context.state_dir, &format!("{name}.docker")),
        }
    }

    async fn leave(&self, node_id: Option<&str>) -> Result<(), Problem> {
        tracing::warn!(node_id, "leaving a dead swarm, to join the live one");
        let outcome = self.local.docker.leave(false).await;
        self.local.metrics.restart(outcome.is_ok());
        outcome
    }

    async fn restart_docker(&self) -> Result<(), Problem> {
        let Some(command) = &self.local.settings.restart else { return Ok(()) };
        let metrics = &self.local.metrics;
        effects::restart("Docker", command, RESTART_TIMEOUT, &self.restarts, metrics).await
    }
}

/// One manager is enough, because it tells the node of the others.
fn write_manager(data_folder: &Path, manager: &Endpoint) -> Result<(), Problem> {
    let file = ManagedFile::private(data_folder.join("swarm/state.json"), 0o600);
    file.ensure(json!([{"addr": manager}]).to_string().as_bytes())?;
    Ok(())
}

impl Executor<WorkerReconciler> for WorkerExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Monitor(action) => Event::Monitor(self.local.clone().monitor(action).await),
            Action::Join(action) => Event::Join(self.local.join(action).await),
            Action::Reset(action) => Event::Reset(self.local.reset(action).await),
            Action::ReadTokenFile(path) => {
                Event::TokenFileRead(SecretSource::read_file(path).await)
            }
            Action::RecordLeave => Event::LeaveRecorded(self.leaves.record().await),
            Action::RefundLeave => {
                self.leaves.refund().await;
                Event::LeaveRefunded
            }
            Action::ReadBeforeLeave => Event::ReadBeforeLeave(self.local.read().await),
            Action::Leave { node_id } => Event::Left(self.leave(node_id.as_deref()).await),
            Action::WriteManager { data_folder, manager } => Event::ManagerWritten(
                off_thread(move || write_manager(&data_folder, &manager)).await,
            ),
            Action::RestartDocker => Event::DockerRestarted(self.restart_docker().await),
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
        let finding =
            token.map(|_| "its format is valid, and no manager reports a different token");
        LocalNode::inspect(worker.monitor.node(), finding, view).await
    }
}
