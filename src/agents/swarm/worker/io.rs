//! Carries out a worker's actions.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tokio::time::timeout;

use super::logic::{Action, Event, WorkerReconciler};
use crate::agents::restart::Restarter;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::io::LocalNode;
use crate::agents::target::Context;
use crate::engine::{
    Attempt, BudgetFile, Executor, FILE_WORK, HANG_HINT, Inspection, SecretSource, ServerView,
    TargetSettings,
};
use crate::model::{Endpoint, Problem, Reason};
use crate::system::files::{ManagedFile, off_thread};

pub struct WorkerExecutor {
    pub local: Arc<LocalNode>,
    pub leaves: BudgetFile,
    pub restarter: Restarter,
}

impl WorkerExecutor {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Self {
        let name = &context.target.name;
        Self {
            local: LocalNode::new(settings, context),
            leaves: BudgetFile::new(&context.state_dir, name),
            restarter: Restarter::new(&settings.restart, &format!("{name}.docker"), context),
        }
    }

    /// A leave that Docker refuses has changed nothing.
    async fn leave(&self, node_id: Option<&str>) -> Attempt {
        tracing::warn!(node_id, "leaving a dead swarm, to join the live one");
        let outcome = self.local.docker.leave(false).await;
        self.local.metrics.restart(outcome.is_ok());
        outcome.map_or_else(Attempt::NotStarted, |()| Attempt::Done)
    }
}

/// One manager is enough, because it tells the node of the others.
async fn write_manager(data_folder: PathBuf, manager: Endpoint) -> Result<(), Problem> {
    let file = ManagedFile::private(data_folder.join("swarm/state.json"), 0o600);
    let write = off_thread(move || file.ensure(json!([{"addr": manager}]).to_string().as_bytes()));
    let hangs =
        |_| Problem::new(Reason::WriteFailed, "Docker's folder does not answer").hint(HANG_HINT);
    Ok(timeout(FILE_WORK, write).await.map_err(hangs)?.map(drop)?)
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
            Action::ReadBeforeLeave => Event::ReadBeforeLeave(self.local.read().await),
            Action::Leave { node_id } => {
                Event::Left(self.leaves.spend(self.leave(node_id.as_deref())).await)
            }
            Action::RestartDocker { data_folder, manager } => {
                let prepare = write_manager(data_folder, manager);
                Event::DockerRestarted(self.restarter.run("Docker", prepare).await)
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
        let finding =
            token.map(|_| "its format is valid, and no manager reports a different token");
        LocalNode::inspect(worker.monitor.node(), finding, view).await
    }
}
