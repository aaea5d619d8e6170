//! Carries out the Nomad reconciler's actions.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;

use super::api::Api;
use super::probe::probe_server;
use super::{config_folder, diagnostics};
use crate::agents::nomad::config::NomadSettings;
use crate::agents::nomad::logic::drop_in::DropIn;
use crate::agents::nomad::logic::other_files::OtherFiles;
use crate::agents::nomad::logic::{
    Action, Event, NomadReconciler, RESTART_TIMEOUT, SyncResult, WantedFiles, drop_in, files,
    servers,
};
use crate::agents::target::Context;
use crate::engine::{
    BudgetFile, Diagnostic, Executor, FileChange, Inspection, ServerView, TargetSettings,
};
use crate::model::text::some_of;
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem, Reason, ServerSet};
use crate::system::files::{Backup, ManagedFile, StateDir, off_thread};
use crate::system::lock;
use crate::system::tcp::any_answers;
use crate::telemetry::Metrics;

/// What is left of `doctor`'s time.
const INSPECT_TIMEOUT: Duration = secs(3);

pub struct NomadExecutor {
    settings: NomadSettings,
    api: Api,
    state_dir: StateDir,
    drop_in: ManagedFile,
    backup: Backup,
    ip_file: ManagedFile,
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
            state_dir: context.state_dir.clone(),
            drop_in: ManagedFile::new(settings.file.clone()),
            backup: Backup::new(&context.state_dir, &context.target.name),
            ip_file: ManagedFile::private(context.state_dir.file("nomad.ips"), 0o644),
            restarts: BudgetFile::new(&context.state_dir, "nomad"),
            metrics: context.carryover.metrics.clone(),
            last_logged_push: Mutex::default(),
        }
    }

    fn render(&self, servers: &ServerSet, other_files: &OtherFiles) -> String {
        let NomadSettings { syntax, fallback, .. } = &self.settings;
        DropIn { syntax: *syntax, servers, ip_file: self.ip_file.path(), fallback, other_files }
            .render()
    }

    fn sync(&self, wanted: &WantedFiles) -> SyncResult {
        let other_files = config_folder::other_files(self.drop_in.path());
        let text = self.render(&wanted.servers, &other_files);
        let kept = self.backup.keep(&self.drop_in, text.as_bytes());
        let drop_in = kept.and_then(|()| Ok(self.drop_in.ensure(text.as_bytes())?));
        self.metrics.write(self.drop_in.path(), drop_in.as_ref().copied().ok());
        let ips = ip_lines(&wanted.offered);
        let ip_file = self.state_dir.create().and_then(|()| self.ip_file.ensure(ips.as_bytes()));
        SyncResult {
            problems: drop_in.err().into_iter().chain(ip_file.err().map(Problem::from)).collect(),
            shadowed_by: other_files.own_list_in,
        }
    }

    fn inspect_files(
        &self,
        servers: &ServerSet,
        observe_only: bool,
    ) -> (Vec<FileChange>, Diagnostic, OtherFiles) {
        let other_files = config_folder::other_files(self.drop_in.path());
        let drop_in = self.render(servers, &other_files);
        let files = [(&self.drop_in, drop_in), (&self.ip_file, ip_lines(servers))];
        let stale = files
            .into_iter()
            .filter(|(file, text)| !file.is_current(text.as_bytes()).unwrap_or(false));
        let changes = stale.map(|(file, text)| FileChange {
            path: file.path().to_owned(),
            before: without_credentials(&file.text()),
            after: without_credentials(&text),
        });
        let changes: Vec<FileChange> = changes.collect();
        let is_current = !changes.iter().any(|change| change.path == self.drop_in.path());

        (changes, Diagnostic::file(&self.drop_in, is_current, observe_only), other_files)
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

fn ip_lines(servers: &ServerSet) -> String {
    files::ips(servers.addresses()).iter().map(|ip| format!("{ip}\n")).collect()
}

/// Discovery entries other than our own can hold credentials.
fn without_credentials(text: &str) -> String {
    let hide =
        |line: &str| match ["provider=", "exec="].iter().filter_map(|kind| line.find(kind)).min() {
            Some(start) if !drop_in::is_ours(line) || line.matches('=').count() > 1 => {
                format!("{}[redacted]\n", &line[..start])
            }
            _ => line.to_owned(),
        };
    text.split_inclusive('\n').map(hide).collect()
}

impl Executor<NomadReconciler> for NomadExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::SyncFiles(wanted) => {
                Event::FilesSynced(off_thread(move || self.sync(&wanted)).await)
            }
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
        drop_in::servers_in(&self.drop_in.text())
    }

    async fn inspect(
        self: Arc<Self>,
        target: &TargetSettings,
        reconciler: &NomadReconciler,
        view: &ServerView,
    ) -> Inspection {
        let (this, servers, observe_only) =
            (self.clone(), view.servers.clone(), target.observe_only);
        let files = off_thread(move || this.inspect_files(&servers, observe_only));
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
        let (results, static_servers, (changes, file, other_files)) =
            tokio::join!(join_all(probes), diagnostics::static_servers(join), files);
        let mut results: Vec<_> = results.into_iter().flatten().collect();
        results.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
        let mut diagnostics = vec![diagnostics::ports(&results), file];
        diagnostics.extend(diagnostics::agent(client));
        diagnostics.extend([
            diagnostics::drop_in(join, self.drop_in.path(), other_files.own_list_in.as_deref()),
            static_servers,
            diagnostics::region(client, &results),
            diagnostics::heartbeat(client),
        ]);
        Inspection { changes, diagnostics }
    }
}
