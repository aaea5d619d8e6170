//! Asks a server whether it could take a client. It sends no token.

use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::sleep;

use crate::agents::nomad::logic::{Candidate, ProbeResult};
use crate::model::Endpoint;
use crate::model::time::{millis, secs};
use crate::system::http::{Call, Client, ClientSettings, Location, json};
use crate::system::tcp::answers;
use crate::system::tls::TlsSettings;

const TIMEOUT: Duration = secs(1);
const KEYRING_POLL: Duration = millis(50);
const KEYRING_POLLS: usize = 30;

/// `local` is how we reach the client, whose certificates also open the servers' API.
pub async fn probe_server(
    candidate: &Candidate,
    region: Option<&str>,
    local: &ClientSettings,
) -> ProbeResult {
    match (answers(&candidate.address).await, server_api(candidate, region, local)) {
        (Err(why), _) => ProbeResult::Silent(why),
        (Ok(()), Some(api)) => ask(&api).await.unwrap_or(ProbeResult::PortOpen),
        (Ok(()), None) => ProbeResult::PortOpen,
    }
}

fn server_api(
    candidate: &Candidate,
    region: Option<&str>,
    local: &ClientSettings,
) -> Option<Client> {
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
    Some(Client::new(ClientSettings { tls, ..location.into() }))
}

async fn ask(api: &Client) -> Option<ProbeResult> {
    if get::<String>(api, "/v1/status/leader?stale").await?.is_empty() {
        // Without `stale`, the server holds the call until it has a leader.
        let elected = get::<String>(api, "/v1/status/leader").await;
        if elected.is_none_or(|leader| leader.is_empty()) {
            return Some(ProbeResult::Leaderless);
        }
    }
    wait_for_keyring(api).await;
    Some(ProbeResult::Ready { regions: get(api, "/v1/regions").await? })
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
    let reply = api.call(Call::get(path).within(TIMEOUT)).await.ok()?;
    json::parse(&reply.body).ok().filter(|_| reply.status.is_success())
}
