//! Carries out the node monitor's actions.

use std::sync::Arc;

use futures_util::future::join_all;

use super::docker::Docker;
use super::{handshake, probe_managers};
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::{JoinToken, MonitorAction, MonitorEvent, Node, NodeHistory};
use crate::agents::target::Context;
use crate::engine::{Diagnostic, Inspection, ServerView};
use crate::model::Reason;
use crate::system::files::{StateFile, off_thread};

pub struct LocalNode {
    pub docker: Docker,
    pub history: StateFile<NodeHistory>,
}

impl LocalNode {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Arc<Self> {
        let history = StateFile::new(&context.state_dir, &context.target.name);
        Arc::new(Self { docker: Docker::new(settings.socket.clone()), history })
    }

    pub fn load_history(&self) -> Option<NodeHistory> {
        // A file that we cannot read may have said that this host was a manager.
        let unreadable = NodeHistory { was_manager: true, ..NodeHistory::default() };
        self.history.load().or_else(|| self.history.exists().then_some(unreadable))
    }

    pub async fn execute(self: Arc<Self>, action: MonitorAction) -> MonitorEvent {
        match action {
            MonitorAction::ReadNode => MonitorEvent::NodeRead(self.docker.read_node().await),
            MonitorAction::SaveHistory(history) => {
                MonitorEvent::HistorySaved(off_thread(move || self.history.save(&history)).await)
            }
            MonitorAction::ProbeOwnManagers(probe) => {
                MonitorEvent::OwnManagersProbed(probe_managers(&probe).await)
            }
        }
    }

    /// The Swarm end of `doctor`. `token` is a worker's, if it has one that it could use.
    pub async fn inspect(
        node: Option<&Node>,
        token: Option<&JoinToken>,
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
                &[TokenMissing, TokenMalformed, TokenRejected, JoinedAsManager],
                token.map(|_| "its form is right, and no manager contradicts it".to_owned()),
            ),
            Diagnostic::new("cluster", &[WrongCluster], node.and_then(|node| node.cluster.clone())),
            Diagnostic::new(
                "membership",
                &[WriteFailed, ReloadFailed, NeverRegistered, NodeDown, NodeRemoved],
                node.and_then(|node| node.id.as_ref()).map(|id| format!("node {id}")),
            ),
        ];
        Inspection { changes: Vec::new(), diagnostics }
    }
}
