//! The Nomad end of `doctor`'s chain.

use futures_util::future::join_all;

use crate::agents::nomad::logic::servers::choice;
use crate::agents::nomad::logic::{
    ClientMonitor, HealthCheck, JoinConfig, ProbeResult, RPC_PORT, ServerTable,
};
use crate::engine::{Diagnostic, Finding};
use crate::model::Endpoint;
use crate::model::Reason::{self, *};
use crate::model::text::some_of;
use crate::system::tcp;

pub fn ports(table: &ServerTable) -> Diagnostic {
    Diagnostic::ports(table.probes().map(|(server, result)| match result {
        ProbeResult::Silent(why) => (&server.address, Err(why.clone())),
        _ => (&server.address, Ok(())),
    }))
}

pub fn agent(client: &ClientMonitor) -> [Diagnostic; 2] {
    let answers = match client.health() {
        Some(HealthCheck::HasServers | HealthCheck::NoServers) => Some("a client answers"),
        Some(HealthCheck::OnlyServer) => Some("a server answers"),
        _ => None,
    };
    let token = client.info().map(|_| "rejoin may read the client's state".to_owned());
    [
        Diagnostic::new("agent", &[AgentUnreachable], answers.map(str::to_owned)),
        Diagnostic::new("agent token", &[AgentDenied], token),
    ]
}

/// A dead address in `client.servers` turns off Nomad's discovery and slows every rescue.
pub async fn static_servers(config: Option<&JoinConfig>) -> Diagnostic {
    let link = |finding: Finding| Diagnostic::new("client.servers", &[], finding);
    let Some(config) = config else { return link(Finding::Skipped) };
    let dead = join_all(config.servers.iter().take(32).map(|entry| async move {
        let with_port = || entry.parse().ok().map(|host| Endpoint { host, port: RPC_PORT });
        let server = entry.parse().ok().or_else(with_port);
        let is_alive = match server {
            Some(server) => tcp::answers(&server, tcp::TIMEOUT).await.is_ok(),
            None => false,
        };
        (!is_alive).then_some(entry)
    }));
    let dead: Vec<&String> = dead.await.into_iter().flatten().collect();
    link(match dead.is_empty() {
        true => Finding::Ok("it has no dead address".into()),
        false => Finding::warning(
            format!("it has dead addresses: {}", some_of(dead)),
            "Remove client.servers from the client's config. Dead addresses there slow \
             down every start and recovery.",
        ),
    })
}

pub fn region(client: &ClientMonitor, table: &ServerTable) -> Diagnostic {
    let own = client.info().map(|info| info.region.as_str());
    let was_asked = table.ready().next().is_some();
    let finding = match (choice::wrong_region(table, own), own) {
        (Some(problem), _) => Finding::Failed(problem),
        (None, Some(own)) if was_asked => {
            Finding::Ok(format!("the servers know the region {own:?}"))
        }
        _ => Finding::Skipped,
    };
    Diagnostic::new("region", &[WrongRegion], finding)
}

pub fn tls(table: &ServerTable) -> Diagnostic {
    let is_fine = |(_, result): &(_, &ProbeResult)| {
        !matches!(result, ProbeResult::Silent(_) | ProbeResult::Refuses(_))
    };
    let fine = some_of(table.probes().filter(is_fine).map(|(server, _)| &server.address));
    Diagnostic::new(
        "tls",
        &[TlsFailed],
        (!fine.is_empty()).then(|| format!("no TLS problem with {fine}")),
    )
}

pub fn cluster(table: &ServerTable) -> Diagnostic {
    let has_leader = table.ready().next().is_some();
    let evidence = has_leader.then(|| "the servers have a leader".to_owned());
    Diagnostic::new(
        "cluster",
        &[ServerIsolated, NoLeader, SeveralClusters, UnknownCluster, WrongCluster],
        evidence,
    )
}

pub fn node(client: &ClientMonitor) -> Diagnostic {
    let registered = client.heartbeat().and(client.info());
    let evidence = registered.map(|info| format!("it has registered as {}", info.node.id));
    Diagnostic::new("node", &[DuplicateNode, NodeRejected, NodeFailed], evidence)
}

pub fn heartbeat(client: &ClientMonitor) -> Diagnostic {
    const REASONS: &[Reason] = &[RestartNeeded, ReloadFailed, NeverRegistered, HeartbeatStale];
    let seen = client.heartbeat().map(|beat| {
        let (age, ttl) = (beat.age_when_seen.as_secs_f32(), beat.ttl.as_secs_f32());
        format!("{age:.1} s ago, with a TTL of {ttl:.1} s")
    });
    Diagnostic::new("heartbeat", REASONS, seen)
}
