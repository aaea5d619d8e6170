//! The Swarm end of `doctor`'s chain.

use futures_util::future::join_all;

use super::handshake;
use crate::agents::swarm::logic::Node;
use crate::engine::{Diagnostic, Inspection, ServerView};
use crate::model::Reason;

/// `token_finding` says what is known to be right about the tokens.
pub async fn inspect(
    node: Option<&Node>,
    token_finding: Option<&str>,
    view: &ServerView,
) -> Inspection {
    use Reason::*;
    let probe = |manager| async move { (manager, handshake::handshake(manager).await.map(drop)) };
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
