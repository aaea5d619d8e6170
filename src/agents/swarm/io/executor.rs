//! Carries out the Swarm reconciler's actions.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::docker::Docker;
use super::handshake::probe_managers;
use super::publishing::guarded_keys;
use super::{diagnostics, start_files};
use crate::agents::restart::Restarter;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::{
    Action, Cause, Departure, Event, ManagerData, NodeHistory, NodeReading, SwarmReconciler,
    TokenKey,
};
use crate::agents::target::Context;
use crate::consul::Consul;
use crate::engine::{
    Attempt, BudgetFile, Executor, FILE_WORK, HANG_HINT, Inspection, SecretSource, ServerView,
    TargetSettings,
};
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason};
use crate::system::files::{StateFile, off_thread, write_state};
use crate::telemetry::Metrics;

/// A manager without quorum takes seconds to answer. Much later, the reasons for a leave are old.
const LAST_LOOK: Duration = secs(20);

pub struct SwarmExecutor {
    pub(super) settings: SwarmSettings,
    pub(super) service: String,
    pub(super) docker: Docker,
    pub(super) consul: Arc<Consul>,
    pub(super) metrics: Metrics,
    history: StateFile<NodeHistory>,
    pub guarded_keys: Vec<TokenKey>,
    pub leaves: BudgetFile,
    pub restarter: Restarter,
}

impl SwarmExecutor {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Self {
        let (name, service) = (&context.target.name, &context.target.policy.selector.service);
        Self {
            settings: settings.clone(),
            service: service.clone(),
            docker: Docker::new(settings.socket.clone()),
            consul: context.consul.clone(),
            metrics: context.carryover.metrics.clone(),
            history: StateFile::new(&context.state_dir, name),
            guarded_keys: guarded_keys(settings, service),
            leaves: BudgetFile::new(&context.state_dir, name),
            restarter: Restarter::new(&settings.restart, &format!("{name}.docker"), context),
        }
    }

    pub fn load_history(&self) -> Option<NodeHistory> {
        // A file that we cannot read may have said that this host was a manager.
        let unreadable = NodeHistory { was_manager: true, ..NodeHistory::default() };
        self.history.load().or_else(|| self.history.exists().then_some(unreadable))
    }

    async fn read(&self) -> NodeReading {
        let mut reading = self.docker.read_node().await;
        if let NodeReading::Read(node) = &mut reading
            && node.manager_data == ManagerData::Unknown
            && !self.settings.require_data_folder
        {
            node.manager_data = ManagerData::None;
        }
        reading
    }

    /// A leave that Docker refuses has changed nothing.
    async fn leave(&self, departure: Departure) -> Attempt {
        let reading = timeout(LAST_LOOK, self.read()).await;
        if !reading.is_ok_and(|reading| departure.is_still_right(&reading)) {
            let message = "rejoin did not leave the swarm, because Docker was slow to answer or its state had just changed";
            return Attempt::NotStarted(Problem::new(Reason::ReloadFailed, message));
        }
        let Departure { cause, node_id } = departure;
        let outcome = self.docker.leave(cause.needs_force()).await;
        if cause != Cause::FailedJoin {
            tracing::warn!(node_id, "leaving in order to join again, because {cause}");
            self.metrics.restart(outcome.is_ok());
        }
        outcome.map_or_else(Attempt::NotStarted, |()| Attempt::Done)
    }
}

async fn prepare_start(data_folder: PathBuf, manager: Endpoint) -> Result<(), Problem> {
    let config = start_files::DAEMON_CONFIG.as_ref();
    let write = off_thread(move || start_files::prepare(config, &data_folder, &manager));
    let hangs =
        |_| Problem::new(Reason::WriteFailed, "Docker's folder does not answer").hint(HANG_HINT);
    timeout(FILE_WORK, write).await.map_err(hangs)?
}

impl Executor<SwarmReconciler> for SwarmExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        let Self { docker, consul, settings, .. } = &*self;
        match action {
            Action::ReadNode => Event::NodeRead(self.read().await),
            Action::SaveHistory(history) => {
                Event::HistorySaved(write_state(move || self.history.save(&history)).await)
            }
            Action::ReadTokenFile(path) => {
                Event::TokenFileRead(SecretSource::read_file(path).await)
            }
            Action::ProbeOwnManagers(it) => Event::OwnManagersProbed(probe_managers(&it).await),
            Action::ProbeListedManagers(it) => {
                Event::ListedManagersProbed(probe_managers(&it).await)
            }
            Action::Join { manager, token } => {
                let outcome = docker.join(&manager, &token, settings).await;
                self.metrics.reload(outcome.is_ok());
                Event::Joined(outcome.inspect(|()| tracing::info!(%manager, "joined the swarm")))
            }
            Action::Init => {
                let outcome = docker.init(settings).await;
                self.metrics.reload(outcome.is_ok());
                Event::Initialised(outcome.inspect(|()| tracing::info!("created the swarm")))
            }
            Action::Reset(departure) => Event::Reset(self.leave(departure).await),
            Action::Leave(departure, owner) => Event::Left(
                match consul.read_key(&owner.key).await.and_then(|it| owner.confirm(it)) {
                    Ok(()) => self.leaves.spend(self.leave(departure)).await,
                    Err(problem) => Attempt::NotStarted(problem),
                },
            ),
            Action::RestartDocker { data_folder, manager } => {
                let prepare = prepare_start(data_folder, manager);
                Event::DockerRestarted(self.restarter.run("Docker", prepare).await)
            }
            Action::ReadSwarm => Event::SwarmRead(self.read_swarm().await),
            Action::WriteKeys(writes) => Event::KeysWritten(self.write_keys(writes).await),
            // A renewal fails if the agent has forgotten the service.
            Action::Register { registration, is_registered } => {
                let is_renewed = is_registered && consul.renew(&registration).await.is_ok();
                Event::Registered(if is_renewed {
                    Ok(())
                } else {
                    consul.register(&registration).await
                })
            }
            Action::Deregister(id) => {
                let _ = consul.deregister(&id).await;
                Event::Deregistered
            }
            Action::ReadHosts => Event::HostsRead(consul.live_hosts().await),
            Action::Demote(id) => node_changed("demoted", &id, docker.demote(&id).await),
            Action::Remove(id) => node_changed("removed", &id, docker.remove(&id).await),
            Action::ReadRoster { seeks_traces } => {
                Event::RosterRead(self.read_roster(seeks_traces).await)
            }
            Action::WriteRoster(write) => {
                Event::RosterWritten(consul.write_key(&write).await.map(drop))
            }
            Action::CheckTokenKeys(keys) => {
                Event::TokenKeysChecked(self.check_token_keys(&keys).await)
            }
            Action::WithdrawTokens(keys) => {
                Event::TokensWithdrawn(self.withdraw_tokens(&keys).await)
            }
        }
    }

    fn has_state_file(&self) -> bool {
        self.history.exists()
    }

    async fn inspect(
        self: Arc<Self>,
        _: &TargetSettings,
        swarm: &SwarmReconciler,
        view: &ServerView,
    ) -> Inspection {
        let finding = match &swarm.manager {
            None => swarm
                .token(view)
                .map(|_| "its format is valid, and no manager reports a different token"),
            Some(_) if self.settings.allow_public_tokens => {
                Some("allow_public_tokens is set, so rejoin does not check who can read it")
            }
            Some(manager) => manager
                .publisher
                .guard
                .has_answer()
                .then_some("Consul's ACLs do not let an anonymous caller read it"),
        };
        diagnostics::inspect(swarm.monitor.node(), finding, view).await
    }
}

fn node_changed(what: &str, node: &str, outcome: Result<(), String>) -> Event {
    if outcome.is_ok() {
        tracing::warn!(node, "{what} a node whose host is gone or was rebuilt");
    }
    Event::NodeChanged(outcome.map_err(|why| {
        let message = format!("the node {node} is gone, and could not be {what}");
        Problem::new(Reason::ReloadFailed, message).detail(why)
    }))
}
