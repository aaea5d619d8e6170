//! The lines of `doctor` for a Consul agent.

use crate::agents::consul_agent::logic::{AgentInfo, Contact, Probe, ProbeResult, Search, Source};
use crate::consul::node::NodeEntry;
use crate::engine::{Diagnostic, Finding};
use crate::model::Reason;
use crate::model::text::some_of;

pub fn agent(info: Option<&AgentInfo>) -> Diagnostic {
    let evidence = info.map(|info| {
        let role = if info.is_server { "server" } else { "client" };
        format!("a {role} in datacenter {}", info.datacenter)
    });
    let reasons = &[Reason::AgentUnreachable, Reason::AgentDenied];
    Diagnostic::new("agent", reasons, evidence)
}

/// Whether the agent would find servers that are not on its list.
pub fn fallback(
    search: &Search,
    probes: &[Probe],
    info: Option<&AgentInfo>,
    has_commands: bool,
    may_restart: bool,
) -> Diagnostic {
    let is_named = search.candidates.iter().any(|one| one.source == Source::Config);
    let is_dead_end = |probe: &&Probe| {
        !probe.is_remembered()
            && (probe.is_silent() || probe.result == ProbeResult::OtherDatacenter)
    };
    let dead_ends = some_of(probes.iter().filter(is_dead_end));
    let finding = if !dead_ends.is_empty() {
        Finding::warning(
            format!("no server of this datacenter was found at {dead_ends}"),
            "Correct [consul_agent] fallback, the agent's retry_join, or their DNS records.",
        )
    } else if is_named && probes.is_empty() {
        // The probes ran out of time.
        Finding::Skipped
    } else if is_named {
        let named = search.candidates.iter().filter(|one| one.source == Source::Config);
        Finding::Ok(format!("answers from {}", some_of(named.map(|one| &one.gossip))))
    } else if has_commands {
        Finding::Ok("it has an exec= entry, which runs only when no server answers".into())
    } else if may_restart && info.is_some_and(|info| info.retry_join.has_auto_join()) {
        Finding::Ok("the agent uses cloud auto-join after rejoin restarts it".into())
    } else {
        Finding::warning(
            "if all the servers are replaced, the agent cannot find the new ones",
            "Put a DNS name in [consul_agent] fallback. If the agent uses cloud \
             auto-join, set [consul_agent] restart.",
        )
    };
    Diagnostic::new("fallback", &[], finding)
}

pub fn leader(contact: Option<&Contact>) -> Diagnostic {
    let evidence = match contact {
        Some(Contact::Leader(leader)) => Some(format!("the agent reaches {leader}")),
        _ => None,
    };
    let reasons = &[
        Reason::TlsFailed,
        Reason::ServerIsolated,
        Reason::NoLeader,
        Reason::SeveralClusters,
        Reason::UnknownCluster,
        Reason::RestartNeeded,
        Reason::ReloadFailed,
    ];
    Diagnostic::new("leader", reasons, evidence)
}

pub fn node(entry: Option<&NodeEntry>) -> Diagnostic {
    let evidence =
        entry.map(|entry| format!("the catalog lists this node as alive, at {}", entry.address));
    let reasons =
        &[Reason::DuplicateNode, Reason::GossipFailed, Reason::NodeFailed, Reason::SyncFailed];
    Diagnostic::new("node", reasons, evidence)
}
