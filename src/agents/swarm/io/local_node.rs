//! Carries out the actions that workers and managers share.

use std::sync::Arc;

use futures_util::future::join_all;

use super::docker::Docker;
use super::{handshake, probe_managers};
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::reset::Cause;
use crate::agents::swarm::logic::{
    JoinAction, JoinEvent, ManagerData, MonitorAction, MonitorEvent, Node, NodeHistory,
    NodeReading, ResetAction, ResetEvent,
};
use crate::agents::target::Context;
use crate::engine::{Diagnostic, Inspection, ServerView};
use crate::model::Reason;
use crate::system::files::{StateFile, write_state};
use crate::telemetry::Metrics;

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

    pub async fn read(&self) -> NodeReading {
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

    pub async fn reset(&self, action: ResetAction) -> ResetEvent {
        match action {
            ResetAction::Confirm(cause) => {
                let is_unused = match cause {
                    Cause::UnpublishedSwarm => self.docker.is_swarm_unused().await,
                    _ => None,
                };
                ResetEvent::Confirmed { reading: self.read().await, is_unused }
            }
            ResetAction::Leave(cause) => {
                let outcome = self.docker.leave(cause.needs_force()).await;
                if cause != Cause::FailedJoin {
                    tracing::warn!("leaving in order to join again, because {cause}");
                    self.metrics.restart(outcome.is_ok());
                }
                ResetEvent::Left(outcome)
            }
        }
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
                &[WrongCluster, NoLeader, SeveralClusters],
                node.and_then(|node| node.cluster.clone()),
            ),
            Diagnostic::new(
                "membership",
                &[WriteFailed, ReloadFailed, NeverRegistered, NodeDown, NodeRemoved, DuplicateNode],
                node.and_then(|node| node.id.as_ref()).map(|id| format!("node {id}")),
            ),
        ];
        Inspection { diagnostics, ..Inspection::default() }
    }
}
