//! Carries out the Consul agent reconciler's actions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::api::Api;
use super::file::JoinFile;
use super::{diagnostics, probe};
use crate::agents::consul_agent::config::ConsulAgentSettings;
use crate::agents::consul_agent::logic::{
    Action, ConsulAgentReconciler, Event, RESTART_TIMEOUT, Source,
};
use crate::agents::effects;
use crate::agents::target::Context;
use crate::engine::{BudgetFile, Diagnostic, Executor, Inspection, ServerView, TargetSettings};
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem};
use crate::system::files::off_thread;
use crate::system::tcp::connects;
use crate::telemetry::Metrics;

/// What is left of `doctor`'s time.
const INSPECT_TIMEOUT: Duration = secs(3);

pub struct ConsulAgentExecutor {
    settings: ConsulAgentSettings,
    api: Api,
    file: JoinFile,
    pub restarts: BudgetFile,
    metrics: Metrics,
}

impl ConsulAgentExecutor {
    pub fn new(settings: &ConsulAgentSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            api: Api::new(context.consul.clone(), settings.api.clone()),
            file: JoinFile::new(settings, context),
            restarts: BudgetFile::new(&context.state_dir, &context.target.name),
            metrics: context.carryover.metrics.clone(),
        }
    }

    async fn read_self(&self) -> Event {
        let missing_restart = match self.settings.restart.clone() {
            Some(command) => {
                let missing = off_thread(move || (!command.exists()).then(|| command.to_string()));
                timeout(secs(1), missing).await.unwrap_or_default()
            }
            None => None,
        };
        Event::SelfRead { info: self.api.read_self().await, missing_restart }
    }

    async fn join(&self, server: &Endpoint) -> Result<(), Problem> {
        let outcome = self.api.join(server).await;
        self.metrics.reload(outcome.is_ok());
        if outcome.is_ok() {
            tracing::info!(%server, "joined the Consul agent to a server");
        }
        outcome
    }

    /// Without the right to close, the agent turns to the new servers when gossip tells it to.
    fn close(&self, servers: &[Endpoint]) -> usize {
        let outcome = effects::close_connections("the Consul agent", servers, &self.metrics);
        outcome.inspect_err(|why| tracing::debug!("cannot close connections: {why}")).unwrap_or(0)
    }

    async fn restart(&self) -> Result<(), Problem> {
        let Some(command) = &self.settings.restart else { return Ok(()) };
        effects::restart(
            "the Consul agent",
            command,
            RESTART_TIMEOUT,
            &self.restarts,
            &self.metrics,
        )
        .await
    }
}

impl Executor<ConsulAgentReconciler> for ConsulAgentExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::SyncFile(wanted) => {
                Event::FileSynced(off_thread(move || self.file.sync(&wanted)).await)
            }
            Action::CheckLeader => {
                let (contact, reconnected) = self.api.check_leader().await;
                Event::LeaderChecked { contact, reconnected }
            }
            Action::ReadSelf => self.read_self().await,
            Action::RunCommands => probe::run_commands(&self.settings.commands).await,
            Action::Search(search) => {
                Event::Searched(probe::search(&search, &self.settings.api.tls).await)
            }
            Action::Join(server) => Event::Joined(self.join(&server).await),
            Action::CloseConnections(servers) => Event::ConnectionsClosed(self.close(&servers)),
            Action::Restart => Event::Restarted(self.restart().await),
        }
    }

    async fn inspect(
        self: Arc<Self>,
        target: &TargetSettings,
        reconciler: &ConsulAgentReconciler,
        view: &ServerView,
    ) -> Inspection {
        let (this, wanted, observe_only) =
            (self.clone(), reconciler.wanted_file(view), target.observe_only);
        let file = off_thread(move || this.file.inspect(&wanted, observe_only));
        let search = reconciler.search(view, &mut Clock::new(Instant::now(), &mut Rng::new()));
        let listed = search.candidates.iter().filter(|one| one.source == Source::LastGoodList);
        let ports = listed.map(|one| async { (&one.gossip, connects(&one.gossip).await) });
        let probes = timeout(INSPECT_TIMEOUT, probe::search(&search, &self.settings.api.tls));
        let ((change, file), ports, probes) = tokio::join!(file, join_all(ports), probes);
        let ConsulAgentSettings { commands, restart, .. } = &self.settings;
        let (info, probes) = (reconciler.info(), probes.unwrap_or_default());
        // A real run writes nothing on a server.
        let change = change.filter(|_| !info.is_some_and(|info| info.is_server));
        let diagnostics = vec![
            Diagnostic::ports(ports),
            file,
            diagnostics::agent(info),
            diagnostics::fallback(&search, &probes, info, !commands.is_empty(), restart.is_some()),
            diagnostics::leader(reconciler.contact()),
        ];
        Inspection { changes: change.into_iter().collect(), is_undecided: false, diagnostics }
    }
}
