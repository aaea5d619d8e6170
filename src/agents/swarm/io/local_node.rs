//! Carries out the actions that workers and managers share.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::docker::Docker;
use super::handshake::{self, probe_managers};
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::{
    Cause, Departure, JoinAction, JoinEvent, ManagerData, MonitorAction, MonitorEvent, Node,
    NodeHistory, NodeReading,
};
use crate::agents::target::Context;
use crate::engine::{Attempt, Diagnostic, Inspection, ServerView};
use crate::model::time::secs;
use crate::model::{Problem, Reason};
use crate::system::files::{StateFile, write_state};
use crate::telemetry::Metrics;

/// A manager without quorum takes seconds to answer. Much later, the reasons for a leave are old.
const LAST_LOOK: Duration = secs(20);

pub struct LocalNode {
    pub docker: Docker,
    pub history: StateFile<NodeHistory>,
    pub settings: SwarmSettings,
    pub metrics: Metrics,
}

impl LocalNode {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Arc<Self> {
        Arc::new(Self {
            docker: Docker::new(settings.socket.clone()),
            history: StateFile::new(&context.state_dir, &context.target.name),
            settings: settings.clone(),
            metrics: context.carryover.metrics.clone(),
        })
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

    pub async fn join(&self, action: JoinAction) -> JoinEvent {
        match action {
            JoinAction::ProbeListedManagers(probe) => {
                JoinEvent::ListedManagersProbed(probe_managers(&probe).await)
            }
            JoinAction::Join { manager, token } => {
                let outcome = self.docker.join(&manager, &token, &self.settings).await;
                self.metrics.reload(outcome.is_ok());
                JoinEvent::Joined(
                    outcome.inspect(|()| tracing::info!(%manager, "joined the swarm")),
                )
            }
        }
    }

    /// A leave that Docker refuses has changed nothing.
    pub async fn leave(&self, departure: Departure) -> Attempt {
        let reading = timeout(LAST_LOOK, self.read()).await;
        if !reading.is_ok_and(|reading| departure.is_still_right(&reading)) {
            let message =
                "Docker was slow or had changed just before the leave, so it did not leave";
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

    pub async fn monitor(self: Arc<Self>, action: MonitorAction) -> MonitorEvent {
        match action {
            MonitorAction::ReadNode => MonitorEvent::NodeRead(self.read().await),
            MonitorAction::SaveHistory(history) => {
                MonitorEvent::HistorySaved(write_state(move || self.history.save(&history)).await)
            }
            MonitorAction::ProbeOwnManagers(probe) => {
                MonitorEvent::OwnManagersProbed(probe_managers(&probe).await)
            }
        }
    }

    /// The Swarm end of `doctor`. `token_finding` says what is known to be right about the tokens.
    pub async fn inspect(
        node: Option<&Node>,
        token_finding: Option<&str>,
        view: &ServerView,
    ) -> Inspection {
        use Reason::*;
        let probe =
            |manager| async move { (manager, handshake::handshake(manager).await.map(drop)) };
        let probes = join_all(view.servers.addresses().take(16).map(probe)).await;
        let diagnostics = vec![
            Diagnostic::ports(probes),
            Diagnostic::new(
                "agent",
                &[AgentUnreachable, AgentDenied, SwarmLocked, NotAManager],
                node.map(|_| "Docker answers".to_owned()),
            ),
            Diagnostic::new(
                "join token",
                &[TokensPublic, TokenMissing, TokenMalformed, TokenRejected, JoinedAsManager],
                token_finding.map(str::to_owned),
            ),
            Diagnostic::new(
                "cluster",
                &[WrongCluster, ServerIsolated, NoLeader, SeveralClusters],
                node.and_then(|node| node.cluster.clone()),
            ),
            Diagnostic::new(
                "membership",
                &[
                    WriteFailed,
                    TlsFailed,
                    ReloadFailed,
                    NeverRegistered,
                    NodeDown,
                    NodeRemoved,
                    DuplicateNode,
                ],
                node.and_then(|node| node.id.as_ref()).map(|id| format!("node {id}")),
            ),
        ];
        Inspection { diagnostics, ..Inspection::default() }
    }
}
