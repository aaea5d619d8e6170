//! Asks servers whether they are fit for a client. It sends them no token.

use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout_at};

use super::{Candidate, Finding};
use crate::schedule::{millis, secs};
use crate::servers::Endpoint;
use crate::target::probe::answers;
use crate::transport::{Call, Client, Location, Settings, TlsSettings, json};

const PATIENCE: Duration = secs(1);
/// Once one server is fit, the others get about this long, so that a dead one delays nothing.
const GRACE: Duration = millis(25);
const KEYRING_POLL: Duration = millis(50);
const KEYRING_POLLS: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    OneIsFit,
    AllHaveAnswered,
}

/// `local` is how we reach the client, whose certificates also open the servers' API.
pub async fn survey(
    candidates: Vec<Candidate>,
    region: Option<&str>,
    local: &Settings,
    until: Until,
) -> Vec<(Candidate, Finding)> {
    let started = Instant::now();
    let mut probes = JoinSet::new();
    for candidate in candidates {
        let api = server_api(&candidate, region, local);
        probes.spawn(async move {
            let finding = examine(&candidate.address, api).await;
            (candidate, finding)
        });
    }
    let mut findings = Vec::new();
    let mut deadline = started + if until == Until::OneIsFit { secs(10) } else { secs(3) };
    while let Ok(Some(Ok((candidate, finding)))) =
        timeout_at(deadline.into(), probes.join_next()).await
    {
        if until == Until::OneIsFit && finding.is_fit(candidate.rank, region) {
            deadline = deadline.min(Instant::now() + GRACE);
        }
        findings.push((candidate, finding));
    }
    findings.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
    findings
}

fn server_api(candidate: &Candidate, region: Option<&str>, local: &Settings) -> Option<Client> {
    let endpoint = Endpoint { host: candidate.address.host.clone(), port: candidate.http_port? };
    // Through our own client, these calls could hang.
    if local.location.endpoint() == Some(&endpoint) {
        return None;
    }
    let own_name = local.tls.server_name.as_ref().map(ServerName::to_str);
    let named =
        own_name.as_deref().and_then(|name| name.strip_prefix("client.")?.strip_suffix(".nomad"));
    let server_name = format!("server.{}.nomad", region.or(named).unwrap_or("global"));
    let tls = TlsSettings { server_name: server_name.try_into().ok(), ..local.tls.clone() };
    let location =
        Location::Tcp { endpoint, tls: local.location.uses_tls(), prefix: String::new() };
    Some(Client::new(Settings { tls, ..location.into() }))
}

async fn examine(rpc: &Endpoint, api: Option<Client>) -> Finding {
    match (answers(rpc).await, api) {
        (Err(why), _) => Finding::Silent(why),
        (Ok(()), Some(api)) => ask(&api).await.unwrap_or(Finding::Answers),
        (Ok(()), None) => Finding::Answers,
    }
}

async fn ask(api: &Client) -> Option<Finding> {
    if get::<String>(api, "/v1/status/leader?stale").await?.is_empty() {
        // Without `stale`, the server holds the call until it has a leader.
        let elected = get::<String>(api, "/v1/status/leader").await;
        if elected.is_none_or(|leader| leader.is_empty()) {
            return Some(Finding::Leaderless);
        }
    }
    wait_for_keyring(api).await;
    Some(Finding::Ready { regions: get(api, "/v1/regions").await? })
}

/// A new leader refuses registrations until it has made its first key, and a refused client backs
/// off for 15 to 30 s.
async fn wait_for_keyring(api: &Client) {
    #[derive(Deserialize)]
    struct Keyring {
        keys: Vec<IgnoredAny>,
    }
    for _ in 0..KEYRING_POLLS {
        match get::<Keyring>(api, "/.well-known/jwks.json?stale").await {
            Some(keyring) if keyring.keys.is_empty() => sleep(KEYRING_POLL).await,
            _ => return,
        }
    }
}

async fn get<T: DeserializeOwned>(api: &Client, path: &str) -> Option<T> {
    let reply = api.call_anonymously(Call::get(path).within(PATIENCE)).await.ok()?;
    json::parse(&reply.body).ok().filter(|_| reply.status.is_success())
}
