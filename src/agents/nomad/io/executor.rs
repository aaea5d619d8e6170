//! Carries out the Nomad reconciler's actions.

use std::collections::BTreeSet;
use std::future::ready;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::sync::watch;

use super::api::Api;
use super::certificate::LoadedCertificate;
use super::config_folder::ConfigFolder;
use super::files::JoinFiles;
use super::probe::{KEYS_PATH, checks_tls, key_ids, probe_server};
use super::registration::Registration;
use super::{client_log, config_diagnostics, diagnostics};
use crate::agents::nomad::Defaults;
use crate::agents::nomad::config::NomadSettings;
use crate::agents::nomad::logic::servers::choice;
use crate::agents::nomad::logic::{
    Acls, Action, AgentSelf, Candidate, ClusterRecord, Event, HostFacts, Liveness, LogExcerpt,
    LogSource, NomadReconciler, Past, ServerTable,
};
use crate::agents::restart::Restarter;
use crate::agents::target::{Carryover, Context};
use crate::agents::{connections, raft};
use crate::engine::raft::{RaftEvent, Reading};
use crate::engine::{Executor, INSPECT_TIMEOUT, Inspection, ServerView, TargetSettings};
use crate::model::text::some_of;
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, ServerSet};
use crate::system::files::{StateFile, off_thread, write_state};
use crate::system::http::{Call, json};
use crate::system::lock;
use crate::system::tcp::{first_to_answer, is_dead, resolve};

pub struct NomadExecutor {
    settings: NomadSettings,
    api: Api,
    acls: Acls,
    registration: Registration,
    certificate: LoadedCertificate,
    files: JoinFiles,
    folder: ConfigFolder,
    readings: watch::Sender<Option<Defaults>>,
    pub restarter: Restarter,
    pub record: StateFile<ClusterRecord>,
    carryover: Carryover,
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
            certificate: LoadedCertificate::default(),
            files: JoinFiles::new(settings, context),
            restarter: Restarter::new(&settings.restart, "nomad", context),
            folder: ConfigFolder::new(&settings.file.path, &settings.defaults),
            readings: context.nomad_config.clone(),
            record: StateFile::new(&context.state_dir, "nomad"),
            carryover: context.carryover.clone(),
            last_logged_push: Mutex::default(),
        }
    }

    fn check_host(&self, state_dir: Option<PathBuf>) -> HostFacts {
        let NomadSettings { restart, api, agent, .. } = &self.settings;
        let state_dir = state_dir.or(agent.client_state_dir.clone());
        HostFacts {
            missing_restart: restart.warning(),
            certificate: None,
            intro_token: state_dir.map(|it| it.join("intro_token.jwt")).filter(|it| it.exists()),
            addresses: if_addrs::get_if_addrs().iter().flatten().map(|it| it.ip()).collect(),
            token_modified: api.token_file().and_then(|path| path.metadata().ok()?.modified().ok()),
            at: Some(SystemTime::now()),
        }
    }

    async fn read_self(&self) -> AgentSelf {
        if self.acls == Acls::On && self.registration.is_outstanding(&self.api).await {
            return AgentSelf::Blocked(Past::NeverRegistered);
        }
        let read = self.api.read_self().await;
        if matches!(&read, AgentSelf::Read(info) if !info.heartbeat_ttl.is_zero()) {
            self.registration.note_open();
        }
        read
    }

    async fn read_server(&self) -> Result<Reading, Problem> {
        let mut reading = raft::read_server("Nomad", &self.api.calls, &self.api.calls).await?;
        let get = async |path| self.api.calls.call(Call::get(path).without_token()).await.ok();
        if reading.view.leader.is_none() {
            let regions = get("/v1/regions").await.and_then(|it| json::parse(&it.body).ok());
            reading.view.regions = regions.unwrap_or_default();
        } else {
            let keys = get(KEYS_PATH).await.as_ref().and_then(key_ids);
            reading.view.marks.extend(keys.into_iter().flatten());
        }
        Ok(reading)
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
        let mut excerpt = LogExcerpt::of(&text, SystemTime::now());
        // Only a client that shows its log is known to answer a call with a token.
        if source == LogSource::Monitor && text.contains("Permission denied") {
            excerpt.has_identity_expired = self.api.has_identity_expired().await;
        }
        excerpt
    }

    async fn push(&self, servers: Vec<Endpoint>) -> Result<(), Problem> {
        let outcome = self.api.push(&servers).await;
        self.carryover.metrics.reload(outcome.is_ok());
        let mut last_logged_push = lock(&self.last_logged_push);
        if outcome.is_ok() && *last_logged_push != servers {
            tracing::info!(servers = some_of(&servers), "pushed servers to the stranded client");
            *last_logged_push = servers;
        }
        outcome
    }
}

impl Executor<NomadReconciler> for NomadExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::ReadConfig => {
                let this = self.clone();
                let (other_files, defaults) = off_thread(move || this.folder.read()).await;
                self.readings.send_replace(Some(defaults));
                Event::ConfigRead(other_files)
            }
            Action::WriteDropIn(wanted) => {
                Event::DropInWritten(off_thread(move || self.files.write_drop_in(&wanted)).await)
            }
            Action::WriteIpFile(servers) => {
                Event::IpFileWritten(write_state(move || self.files.write_ip_file(&servers)).await)
            }
            Action::CheckHost { state_dir, process } => {
                let this = self.clone();
                let look =
                    move || (this.check_host(state_dir), this.settings.api.tls.own_certificate());
                let (facts, on_disk) = off_thread(look).await;
                let certificate = self.certificate.find(on_disk, process, &self.settings.api).await;
                Event::HostChecked(HostFacts { certificate: Some(certificate), ..facts }.into())
            }
            Action::SaveRecord(record) => {
                Event::RecordSaved(write_state(move || self.record.save(&record)).await)
            }
            Action::ReadLog(source) => Event::LogRead(source, self.read_log(source).await),
            Action::AskServers(question) => {
                Event::ServersAsked(self.api.ask_servers(question).await)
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
                Event::KnownProbed(first_to_answer(&servers).await.ok_or(servers))
            }
            Action::ProbeServer { round, candidate, client } => {
                let probe = probe_server(&candidate, &client, &self.settings.api).await;
                Event::ServerProbed { round, candidate, probe }
            }
            Action::CheckLiveness(server) => {
                let found = if is_dead(&server).await { Liveness::Dead } else { Liveness::Alive };
                Event::LivenessChecked(server, found)
            }
            Action::CloseConnections(servers) => Event::ConnectionsClosed(connections::close(
                "the client",
                &self.settings.api.location,
                &servers,
                &self.carryover,
            )),
            Action::Resolve(names) => {
                let found = join_all(names.iter().map(resolve)).await;
                Event::Resolved(Vec::from_iter(BTreeSet::from_iter(found.concat())))
            }
            Action::Push(servers) => Event::Pushed(self.push(servers).await),
            Action::Wake => Event::Woke(self.wake().await),
            Action::ReadServer => {
                Event::Raft(RaftEvent::ServerRead(self.read_server().await.into()))
            }
            Action::AskPeers(servers, client) => {
                let ask = async |server: Candidate| {
                    let probe = probe_server(&server, &client, &self.settings.api).await;
                    (server.address, probe.result.answer(probe.raft.as_ref()))
                };
                Event::Raft(RaftEvent::Asked(join_all(servers.into_iter().map(ask)).await))
            }
            Action::JoinPeers(servers) => {
                let outcome = self.api.join(&servers).await;
                raft::note_join("Nomad", &servers, &outcome, &self.carryover.metrics);
                Event::Raft(RaftEvent::Joined(outcome))
            }
            Action::Restart => {
                Event::Restarted(self.restarter.run("the client", ready(Ok(()))).await)
            }
        }
    }

    fn has_state_file(&self) -> bool {
        self.record.exists()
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
        let (this, (drop_in, offered), observe_only) =
            (self.clone(), reconciler.wanted_files(view), target.observe_only);
        let files = off_thread(move || this.files.inspect(&drop_in, &offered, observe_only));
        let client = &reconciler.client;
        let join = client.info().map(|info| &info.join);
        let candidates = choice::candidates(view, &mut Clock::new(Instant::now(), &mut Rng::new()));
        let (api, profile) = (&self.settings.api, &client.profile());
        let probes = candidates.into_iter().map(|candidate| async move {
            let probe =
                tokio::time::timeout(INSPECT_TIMEOUT, probe_server(&candidate, profile, api)).await;
            Some((candidate, probe.ok()?.result))
        });
        let (results, static_servers, (changes, file)) =
            tokio::join!(join_all(probes), diagnostics::static_servers(join), files);
        let mut table = ServerTable::default();
        table.note_round(results.into_iter().flatten().collect(), true, Instant::now());
        let mut diagnostics = vec![diagnostics::ports(&table), file];
        diagnostics.extend(checks_tls(profile, api).then(|| diagnostics::tls(&table)));
        diagnostics.extend(diagnostics::agent(client));
        diagnostics.extend([
            config_diagnostics::drop_in(join, &reconciler.files.other_files, observe_only),
            static_servers,
            diagnostics::region(client, &table),
            diagnostics::cluster(&table),
            diagnostics::node(client),
            diagnostics::heartbeat(client),
        ]);
        diagnostics.extend(config_diagnostics::settings(&self.settings));
        Inspection { changes, is_undecided: false, diagnostics }
    }
}
