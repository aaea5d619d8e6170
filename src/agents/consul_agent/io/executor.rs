//! Carries out the Consul agent reconciler's actions.

use std::future::ready;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::api::{self, Api};
use super::{diagnostics, probe};
use crate::agents::consul_agent::config::ConsulAgentSettings;
use crate::agents::consul_agent::logic::drop_in::{WantedFile, port_in, render};
use crate::agents::consul_agent::logic::{
    Action, Cluster, ConsulAgentReconciler, Event, Memory, Setup, Source,
};
use crate::agents::drop_in::DropInFile;
use crate::agents::restart::Restarter;
use crate::agents::target::{Carryover, Context};
use crate::agents::{connections, raft};
use crate::consul::Consul;
use crate::engine::raft::{RaftAction, RaftEvent};
use crate::engine::{
    Diagnostic, Executor, INSPECT_TIMEOUT, Inspection, ServerView, TargetSettings,
};
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem};
use crate::system::files::{StateFile, off_thread, write_state};
use crate::system::tcp::{connects, is_dead};

/// Its name in the log.
const AGENT: &str = "the Consul agent";

pub struct ConsulAgentExecutor {
    settings: ConsulAgentSettings,
    api: Api,
    consul: Arc<Consul>,
    drop_in: DropInFile,
    pub memory: StateFile<Memory>,
    pub restarter: Restarter,
    carryover: Carryover,
}

impl ConsulAgentExecutor {
    pub fn new(settings: &ConsulAgentSettings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            api: Api::new(context.consul.clone(), settings.api.clone()),
            consul: context.consul.clone(),
            drop_in: DropInFile::new(&settings.file, context),
            memory: StateFile::new(&context.state_dir, &context.target.name),
            restarter: Restarter::new(&settings.restart, &context.target.name, context),
            carryover: context.carryover.clone(),
        }
    }

    async fn read_self(&self) -> Event {
        let (restart, defaults) = (self.settings.restart.clone(), self.settings.defaults.clone());
        let files = off_thread(move || (restart.warning(), defaults.retry_join()));
        let (missing_restart, configured) = timeout(secs(1), files).await.unwrap_or_default();
        let info = self.api.read_self().await.map(Box::new);
        Event::SelfRead { info, configured, missing_restart }
    }

    async fn identify(&self, datacenter: Option<&str>) -> Option<Cluster> {
        let servers = self.api.peers().await?;
        let marks = probe::marks(&servers, datacenter, &self.settings.api.tls).await;
        Some(Cluster { servers, marks })
    }

    async fn join(&self, server: &Endpoint, setup: Setup) -> Result<(), Problem> {
        // An agent that refuses our token shows a move only in its files.
        let defaults = self.settings.defaults.clone();
        let configured = timeout(secs(1), off_thread(move || defaults.retry_join())).await;
        let outcome = match configured.is_ok_and(|it| it != setup.configured) {
            true => Err(api::moved()),
            false => self.api.join_unless_moved(server, setup.loaded).await,
        };
        self.carryover.metrics.reload(outcome.is_ok());
        if outcome.is_ok() {
            tracing::info!(%server, "joined the Consul agent to a server");
        }
        outcome
    }

    /// The servers' port in the drop-in that an earlier process wrote. It may block.
    pub fn written_port(&self) -> Option<NonZeroU16> {
        port_in(&self.drop_in.file.text())
    }

    /// The drop-in's text, unless the file is to stay as it is. It may block.
    fn text(&self, wanted: &WantedFile) -> Option<String> {
        let path = self.drop_in.file.path();
        let entries =
            wanted.entries(path.is_file(), || !self.settings.defaults.retry_join().is_empty())?;
        // An agent in a container has no config folder on the host, and an empty list needs none.
        (!entries.is_empty() || self.has_folder()).then(|| render(entries, self.settings.syntax))
    }

    fn has_folder(&self) -> bool {
        self.drop_in.file.path().parent().is_some_and(Path::exists)
    }
}

impl Executor<ConsulAgentReconciler> for ConsulAgentExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::SyncFile(wanted) => {
                let write = move || self.text(&wanted).map_or(Ok(()), |it| self.drop_in.write(&it));
                Event::FileSynced(off_thread(write).await)
            }
            Action::SaveMemory(memory) => {
                Event::MemorySaved(write_state(move || self.memory.save(&memory)).await)
            }
            Action::Identify(datacenter) => {
                Event::Identified(self.identify(datacenter.as_deref()).await)
            }
            Action::ListServers => Event::ServersListed(self.api.live_servers().await),
            Action::Forget => Event::Forgot(self.api.forget_former_servers().await),
            Action::CheckLeader => match self.api.check_leader().await {
                Ok((contact, reconnected)) => Event::LeaderChecked { contact, reconnected },
                Err(rate_limit) => Event::CheckRefused(rate_limit),
            },
            Action::ReadEntry(query) => Event::EntryRead(self.consul.read_node(&query).await),
            Action::WatchEntry(name) => {
                Event::EntryWatched(self.consul.await_node_failure(&name).await)
            }
            Action::ReadLog => Event::LogRead(self.api.read_log().await),
            Action::ReadSelf => self.read_self().await,
            Action::RunCommands => probe::run_commands(&self.settings.commands).await,
            Action::Search(search) => {
                Event::Searched(probe::search(&search, &self.settings.api.tls).await)
            }
            Action::Join { server, setup } => Event::Joined(self.join(&server, setup).await),
            Action::CheckDead(servers) => {
                let check = |server| async { is_dead(&server).await.then_some(server) };
                let dead = join_all(servers.into_iter().map(check)).await;
                Event::DeadChecked(dead.into_iter().flatten().collect())
            }
            Action::CloseConnections(servers) => Event::ConnectionsClosed(connections::close(
                AGENT,
                &self.settings.api.location,
                &servers,
                &self.carryover,
            )),
            Action::Raft(action, datacenter) => Event::Raft(match action {
                RaftAction::ReadServer => {
                    RaftEvent::ServerRead(self.api.read_server().await.into())
                }
                RaftAction::Ask(servers) => RaftEvent::Asked(
                    probe::ask_all(&servers, datacenter.as_deref(), &self.settings.api.tls).await,
                ),
                RaftAction::Join(servers) => {
                    let outcomes =
                        join_all(servers.iter().map(|server| self.api.join(server))).await;
                    let outcome = outcomes.into_iter().reduce(Result::or).unwrap_or(Ok(()));
                    raft::note_join("Consul", &servers, &outcome, &self.carryover.metrics);
                    RaftEvent::Joined(outcome)
                }
            }),
            Action::Restart => Event::Restarted(self.restarter.run(AGENT, ready(Ok(()))).await),
        }
    }

    fn has_state_file(&self) -> bool {
        self.memory.exists()
    }

    async fn inspect(
        self: Arc<Self>,
        _: &TargetSettings,
        reconciler: &ConsulAgentReconciler,
        view: &ServerView,
    ) -> Inspection {
        let (this, wanted) = (self.clone(), reconciler.wanted_file(view));
        let file = off_thread(move || match this.text(&wanted) {
            None if !this.has_folder() => {
                (None, Diagnostic::new("file", &[], Some("the agent needs no drop-in".to_owned())))
            }
            text => this.drop_in.inspect(text.as_deref()),
        });
        let search = reconciler.search(view, &mut Clock::new(Instant::now(), &mut Rng::new()));
        let listed = search.candidates.iter().filter(|one| one.source == Source::Remembered);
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
            diagnostics::fallback(
                &search,
                &probes,
                info,
                !commands.is_empty(),
                restart.command.is_some(),
            ),
            diagnostics::leader(reconciler.contact()),
            diagnostics::node(reconciler.entry()),
            Diagnostic::new("consul settings", &[], Some(self.settings.sources.to_string())),
        ];
        Inspection { changes: change.into_iter().collect(), is_undecided: false, diagnostics }
    }
}
