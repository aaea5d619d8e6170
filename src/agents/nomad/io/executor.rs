//! Carries out the Nomad reconciler's actions.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use futures_util::future::{OptionFuture, join_all};

use super::api::Api;
use super::files::JoinFiles;
use super::probe::{checks_tls, probe_server};
use super::registration::Registration;
use super::{client_log, config_diagnostics, diagnostics};
use crate::agents::effects;
use crate::agents::nomad::config::NomadSettings;
use crate::agents::nomad::logic::{
    Acls, Action, AgentSelf, Event, HostFacts, Liveness, LogExcerpt, LogSource, Memory,
    NomadReconciler, RESTART_TIMEOUT, servers,
};
use crate::agents::target::Context;
use crate::engine::{BudgetFile, Executor, Inspection, ServerView, TargetSettings};
use crate::model::text::some_of;
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem, ServerSet};
use crate::system::files::{StateFile, off_thread, write_state};
use crate::system::http::TokenSource;
use crate::system::lock;
use crate::system::tcp::{any_answers, is_dead, resolve};
use crate::telemetry::Metrics;

/// What is left of `doctor`'s time.
const INSPECT_TIMEOUT: Duration = secs(3);

pub struct NomadExecutor {
    settings: NomadSettings,
    api: Api,
    acls: Acls,
    registration: Registration,
    files: JoinFiles,
    pub restarts: BudgetFile,
    pub memory: StateFile<Memory>,
    metrics: Metrics,
    /// The last push that was logged, so that repeats are not.
    last_logged_push: Mutex<Vec<Endpoint>>,
}

impl NomadExecutor {
    pub fn new(settings: &NomadSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            api: Api::new(settings.api.clone()),
            acls: settings.acls(context.mode),
            registration: Registration::new(settings.agent.client_state_dir.as_ref()),
            files: JoinFiles::new(settings, context),
            restarts: BudgetFile::new(&context.state_dir, "nomad"),
            memory: StateFile::new(&context.state_dir, "nomad"),
            metrics: context.carryover.metrics.clone(),
            last_logged_push: Mutex::default(),
        }
    }

    fn check_host(&self, state_dir: Option<PathBuf>) -> HostFacts {
        let NomadSettings { restart, api, agent, .. } = &self.settings;
        let state_dir = state_dir.or(agent.client_state_dir.clone());
        HostFacts {
            other_files: self.files.other_files(),
            missing_restart: restart.as_ref().filter(|it| !it.exists()).map(ToString::to_string),
            certificate: api.tls.own_certificate(),
            intro_token: state_dir.map(|it| it.join("intro_token.jwt")).filter(|it| it.exists()),
            addresses: if_addrs::get_if_addrs().iter().flatten().map(|it| it.ip()).collect(),
            token_modified: match &api.token {
                Some((_, TokenSource::File(path))) => {
                    path.metadata().and_then(|it| it.modified()).ok()
                }
                _ => None,
            },
            at: Some(SystemTime::now()),
        }
    }

    async fn read_self(&self) -> AgentSelf {
        if self.acls == Acls::On && self.registration.is_outstanding(&self.api).await {
            return AgentSelf::Blocked;
        }
        let read = self.api.read_self().await;
        if matches!(&read, AgentSelf::Read(info) if !info.heartbeat_ttl.is_zero()) {
            self.registration.note_open();
        }
        read
    }

    async fn wake(&self) -> Result<(), String> {
        if self.registration.is_outstanding(&self.api).await {
            return Err(String::new());
        }
        self.api.wake().await
    }

    async fn read_log(&self, source: LogSource) -> LogExcerpt {
        let text = match source {
            LogSource::Monitor => self.api.next_errors().await,
            LogSource::Stored => client_log::tail(self.settings.agent.log_file.clone()).await,
        };
        LogExcerpt::of(&text, SystemTime::now())
    }

    async fn ask_servers(&self, node_id: Option<String>, checks_token: bool) -> Event {
        let record = OptionFuture::from(node_id.as_ref().map(|id| self.api.node_record(id))).await;
        let flaw = OptionFuture::from(checks_token.then(|| self.api.token_flaw())).await;
        Event::ServersAsked { record, token_flaw: flaw.flatten() }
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
        effects::restart("the client", command, RESTART_TIMEOUT, &self.restarts, &self.metrics)
            .await
    }
}

impl Executor<NomadReconciler> for NomadExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::SyncFiles(wanted) => {
                Event::FilesSynced(off_thread(move || self.files.sync(&wanted)).await)
            }
            Action::CheckHost { state_dir } => {
                Event::HostChecked(off_thread(move || self.check_host(state_dir)).await)
            }
            Action::SaveMemory(memory) => {
                Event::MemorySaved(write_state(move || self.memory.save(&memory)).await)
            }
            Action::ReadLog(source) => Event::LogRead(source, self.read_log(source).await),
            Action::AskServers { node_id, checks_token } => {
                self.ask_servers(node_id, checks_token).await
            }
            Action::CheckHealth => {
                let (health, reconnected) = self.api.check_health().await;
                if reconnected {
                    self.registration.forget();
                }
                Event::HealthChecked { health, reconnected }
            }
            Action::ReadSelf => Event::SelfRead(self.read_self().await),
            Action::ProbeKnown(servers) => {
                Event::KnownProbed { silent: (!any_answers(&servers).await).then_some(servers) }
            }
            Action::ProbeServer { round, candidate, client } => {
                let probe = probe_server(&candidate, &client, &self.settings.api).await;
                Event::ServerProbed { round, candidate, probe }
            }
            Action::CheckLiveness(server) => {
                let found = if is_dead(&server).await { Liveness::Dead } else { Liveness::Alive };
                Event::LivenessChecked(server, found)
            }
            Action::CloseConnections(servers) => {
                let outcome = effects::close_connections("the client", &servers, &self.metrics);
                Event::ConnectionsClosed(outcome.map_err(|error| error.to_string()))
            }
            Action::Resolve(names) => {
                let found = join_all(names.iter().map(resolve)).await;
                Event::Resolved(Vec::from_iter(BTreeSet::from_iter(found.concat())))
            }
            Action::Push(servers) => Event::Pushed(self.push(servers).await),
            Action::Wake => Event::Woke(self.wake().await),
            Action::Restart => Event::Restarted(self.restart().await),
        }
    }

    fn has_state_file(&self) -> bool {
        self.memory.exists()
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
        let (this, wanted, observe_only) =
            (self.clone(), reconciler.files_at_rest(view), target.observe_only);
        let files = off_thread(move || this.files.inspect(&wanted, observe_only));
        let client = &reconciler.client;
        let join = client.info().map(|info| &info.join);
        let candidates =
            servers::candidates(view, &mut Clock::new(Instant::now(), &mut Rng::new()));
        let (api, profile) = (&self.settings.api, &client.profile());
        let probes = candidates.into_iter().map(|candidate| async move {
            let probe =
                tokio::time::timeout(INSPECT_TIMEOUT, probe_server(&candidate, profile, api)).await;
            Some((candidate, probe.ok()?.result))
        });
        let (results, static_servers, (changes, file)) =
            tokio::join!(join_all(probes), diagnostics::static_servers(join), files);
        let mut results: Vec<_> = results.into_iter().flatten().collect();
        results.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
        let mut diagnostics = vec![diagnostics::ports(&results), file];
        diagnostics.extend(checks_tls(profile, api).then(|| diagnostics::tls(&results)));
        diagnostics.extend(diagnostics::agent(client));
        diagnostics.extend([
            config_diagnostics::drop_in(join, reconciler.outlook.other_files()),
            static_servers,
            diagnostics::region(client, &results),
            diagnostics::cluster(&results),
            diagnostics::node(client),
            diagnostics::heartbeat(client),
        ]);
        diagnostics.extend(config_diagnostics::settings(&self.settings));
        Inspection { changes, is_undecided: false, diagnostics }
    }
}
