//! Carries out the Nomad reconciler's actions.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;

use super::api::Api;
use super::diagnostics;
use super::files::JoinFiles;
use super::probe::probe_server;
use crate::agents::nomad::config::NomadSettings;
use crate::agents::nomad::logic::{
    Action, Event, HostFacts, NomadReconciler, RESTART_TIMEOUT, WantedFiles, servers,
};
use crate::agents::target::Context;
use crate::engine::{BudgetFile, Executor, Inspection, ServerView, TargetSettings};
use crate::model::text::some_of;
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem, Reason, ServerSet};
use crate::system::files::off_thread;
use crate::system::lock;
use crate::system::tcp::any_answers;
use crate::telemetry::Metrics;

/// What is left of `doctor`'s time.
const INSPECT_TIMEOUT: Duration = secs(3);

pub struct NomadExecutor {
    settings: NomadSettings,
    api: Api,
    files: JoinFiles,
    pub restarts: BudgetFile,
    metrics: Metrics,
    /// The last push that was logged, so that repeats are not.
    last_logged_push: Mutex<Vec<Endpoint>>,
}

impl NomadExecutor {
    pub fn new(settings: &NomadSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            api: Api::new(settings.api.clone()),
            files: JoinFiles::new(settings, context),
            restarts: BudgetFile::new(&context.state_dir, "nomad"),
            metrics: context.carryover.metrics.clone(),
            last_logged_push: Mutex::default(),
        }
    }

    fn check_host(&self) -> HostFacts {
        let missing = self.settings.restart.as_ref().filter(|command| !command.exists());
        HostFacts {
            other_files: self.files.other_files(),
            missing_restart: missing.map(ToString::to_string),
        }
    }

    async fn push(&self, servers: Vec<Endpoint>) -> Result<(), Problem> {
        let outcome = self.api.push(&servers).await;
        self.metrics.reload(outcome.is_ok());
        let mut last_logged_push = lock(&self.last_logged_push);
        if outcome.is_ok() && *last_logged_push != servers {
            tracing::info!(servers = some_of(&servers), "pushed servers to the stranded client");
            *last_logged_push = servers;
        }
        outcome
    }

    async fn restart(&self) -> Result<(), Problem> {
        let Some(command) = &self.settings.restart else { return Ok(()) };
        self.restarts.record().await?;
        tracing::warn!("restarting the client with {command}");
        let outcome = command.run(RESTART_TIMEOUT, Reason::ReloadFailed, str::to_owned).await;
        self.metrics.restart(outcome.is_ok());
        outcome
    }
}

impl Executor<NomadReconciler> for NomadExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::SyncFiles(wanted) => {
                Event::FilesSynced(off_thread(move || self.files.sync(&wanted)).await)
            }
            Action::CheckHost => Event::HostChecked(off_thread(move || self.check_host()).await),
            Action::CheckHealth => {
                let (health, reconnected) = self.api.check_health().await;
                Event::HealthChecked { health, reconnected }
            }
            Action::ReadSelf => Event::SelfRead(self.api.read_self().await),
            Action::ProbeKnown(servers) => {
                Event::KnownProbed { silent: (!any_answers(&servers).await).then_some(servers) }
            }
            Action::ProbeServer { round, candidate, region } => {
                let result = probe_server(&candidate, region.as_deref(), &self.settings.api).await;
                Event::ServerProbed { round, candidate, result }
            }
            Action::Push(servers) => Event::Pushed(self.push(servers).await),
            Action::Wake => Event::Woke { forwarded: self.api.wake().await },
            Action::Restart => Event::Restarted(self.restart().await),
        }
    }

    fn written_servers(&self) -> ServerSet {
        self.files.written_servers()
    }

    async fn inspect(
        self: Arc<Self>,
        target: &TargetSettings,
        reconciler: &NomadReconciler,
        view: &ServerView,
    ) -> Inspection {
        let (this, servers, observe_only) =
            (self.clone(), view.servers.clone(), target.observe_only);
        let files = off_thread(move || {
            this.files.inspect(
                &WantedFiles { offered: servers.clone(), servers, may_hurry: true },
                observe_only,
            )
        });
        let client = &reconciler.client;
        let (region, join) = client.info().map(|info| (info.region.as_str(), &info.join)).unzip();
        let candidates =
            servers::candidates(view, &mut Clock::new(Instant::now(), &mut Rng::new()));
        let api = &self.settings.api;
        let probes = candidates.into_iter().map(|candidate| async move {
            let probe = probe_server(&candidate, region, api);
            let result = tokio::time::timeout(INSPECT_TIMEOUT, probe).await.ok()?;
            Some((candidate, result))
        });
        let (results, static_servers, (changes, file)) =
            tokio::join!(join_all(probes), diagnostics::static_servers(join), files);
        let mut results: Vec<_> = results.into_iter().flatten().collect();
        results.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
        let mut diagnostics = vec![diagnostics::ports(&results), file];
        diagnostics.extend(diagnostics::agent(client));
        diagnostics.extend([
            super::config_diagnostics::drop_in(
                join,
                &self.settings.file.path,
                reconciler.outlook.other_files(),
            ),
            static_servers,
            diagnostics::region(client, &results),
            diagnostics::heartbeat(client),
        ]);
        Inspection { changes, diagnostics }
    }
}
