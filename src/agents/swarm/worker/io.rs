//! Carries out a worker's actions.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::timeout;

use super::logic::{Action, Event, WorkerReconciler};
use super::start_files::{DAEMON_CONFIG, prepare};
use crate::agents::restart::Restarter;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::io::LocalNode;
use crate::agents::target::Context;
use crate::engine::{
    BudgetFile, Executor, FILE_WORK, HANG_HINT, Inspection, SecretSource, ServerView,
    TargetSettings,
};
use crate::model::{Endpoint, Problem, Reason};
use crate::system::files::off_thread;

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
}

async fn prepare_start(data_folder: PathBuf, manager: Endpoint) -> Result<(), Problem> {
    let write = off_thread(move || prepare(DAEMON_CONFIG.as_ref(), &data_folder, &manager));
    let hangs =
        |_| Problem::new(Reason::WriteFailed, "Docker's folder does not answer").hint(HANG_HINT);
    timeout(FILE_WORK, write).await.map_err(hangs)?
}

impl Executor<WorkerReconciler> for WorkerExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Monitor(action) => Event::Monitor(self.local.clone().monitor(action).await),
            Action::Join(action) => Event::Join(self.local.join(action).await),
            Action::Reset(departure) => Event::Reset(self.local.leave(departure).await),
            Action::ReadTokenFile(path) => {
                Event::TokenFileRead(SecretSource::read_file(path).await)
            }
            Action::Leave(departure) => {
                Event::Left(self.leaves.spend(self.local.leave(departure)).await)
            }
            Action::RestartDocker { data_folder, manager } => {
                let prepare = prepare_start(data_folder, manager);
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
