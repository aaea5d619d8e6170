//! Resolves and probes the candidates of one search, and runs the `exec=` entries.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::rpc;
use crate::agents::consul_agent::logic::{
    Candidate, Event, JoinAddress, Marks, Probe, ProbeResult, Search,
};
use crate::engine::raft::{Answer, RaftView};
use crate::model::Endpoint;
use crate::model::time::secs;
use crate::system::command::Command;
use crate::system::tcp::{connects, resolve};
use crate::system::tls::TlsSettings;

const COMMAND_TIMEOUT: Duration = secs(20);
const MAX_ADDRESSES_PER_NAME: usize = 16;
/// One more than can be down in a cluster of five that has a leader.
const MAX_ASKED_FOR_MARKS: usize = 3;

pub async fn search(search: &Search, tls: &TlsSettings) -> Vec<Probe> {
    let datacenter = search.datacenter.as_deref();
    let each = search.candidates.iter().map(|candidate| async move {
        let addresses = resolve(&candidate.gossip).await;
        if addresses.is_empty() {
            let result = ProbeResult::Silent("the name does not resolve to an address".into());
            return vec![Probe { candidate: candidate.clone(), result }];
        }
        let resolved = addresses.into_iter().take(MAX_ADDRESSES_PER_NAME);
        let resolved = resolved.map(|gossip| Candidate { gossip, ..candidate.clone() });
        join_all(resolved.map(|candidate| probe(candidate, datacenter, tls))).await
    });
    let mut probes: Vec<Probe> = join_all(each).await.into_iter().flatten().collect();
    // A name may lead to a remembered server. The order also keeps messages the same between rounds.
    probes.sort_by_key(|probe| (probe.candidate.gossip.clone(), probe.candidate.source));
    probes.dedup_by(|later, first| later.candidate.gossip == first.candidate.gossip);
    probes
}

async fn probe(candidate: Candidate, datacenter: Option<&str>, tls: &TlsSettings) -> Probe {
    let rpc_port = candidate.rpc();
    let asked = Box::pin(rpc::ask(&rpc_port, datacenter, tls));
    let result = match tokio::join!(asked, connects(&candidate.gossip)) {
        (Some((result, _)), _) => result,
        (_, Ok(())) => ProbeResult::PortOpen,
        (_, Err(why)) => ProbeResult::Silent(why),
    };
    Probe { candidate, result }
}

/// Asks each of these servers about Raft. A name stands for all its addresses.
pub async fn ask_all(
    servers: &[Endpoint],
    datacenter: Option<&str>,
    tls: &TlsSettings,
) -> Vec<(Endpoint, Answer)> {
    let resolved = join_all(servers.iter().map(resolve)).await.into_iter();
    let servers: BTreeSet<_> =
        resolved.flat_map(|it| it.into_iter().take(MAX_ADDRESSES_PER_NAME)).collect();
    let ask = async |server: Endpoint| {
        let answer = match Box::pin(rpc::ask(&server, datacenter, tls)).await {
            Some((ProbeResult::Ready { leader, marks }, peers)) => {
                Answer::Raft(RaftView { leader: Some(leader), peers, marks, regions: Vec::new() })
            }
            Some((ProbeResult::OtherDatacenter, _)) => Answer::Differs("datacenter"),
            Some((_, peers)) => Answer::Raft(RaftView { peers, ..RaftView::default() }),
            None if tls.identity.is_some()
                && Box::pin(rpc::refuses_certificate(&server, tls)).await =>
            {
                Answer::Differs("TLS")
            }
            None => connects(&server)
                .await
                .map_or_else(|why| Answer::of_failure(&why), |()| Answer::Closed),
        };
        (server, answer)
    };
    join_all(servers.into_iter().map(ask)).await
}

/// Asks a few of one cluster's servers in turn, until one tells its marks.
pub async fn marks(servers: &[Endpoint], datacenter: Option<&str>, tls: &TlsSettings) -> Marks {
    let mut servers = Vec::from_iter(servers);
    fastrand::shuffle(&mut servers);
    for server in servers.into_iter().take(MAX_ASKED_FOR_MARKS) {
        let answer = Box::pin(rpc::ask(server, datacenter, tls)).await;
        if let Some((ProbeResult::Ready { marks, .. }, _)) = answer {
            return marks;
        }
    }
    Marks::new()
}

pub async fn run_commands(commands: &[Command]) -> Event {
    let outputs = join_all(commands.iter().map(|command| command.output(COMMAND_TIMEOUT))).await;
    // Any word of a warning on stderr would pass for a name, so only IP addresses count.
    let words = outputs.iter().flatten().flat_map(|output| output.split_whitespace());
    let addresses = words.filter_map(|word| word.parse::<JoinAddress>().ok());
    let failed = commands.iter().zip(&outputs).filter(|(_, output)| output.is_none());
    Event::CommandsRan {
        found: addresses.filter(|address| address.host.ip().is_some()).collect(),
        failed: failed.map(|(command, _)| command.to_string()).collect(),
    }
}
