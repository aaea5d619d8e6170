//! Asks a server whether it could take a client. It sends no token.

use std::time::{Duration, Instant};

use hyper::StatusCode;
use rustls::pki_types::ServerName;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::rpc::{self, Handshake};
use crate::agents::nomad::logic::{
    Candidate, ClientProfile, ClusterId, Probe, ProbeResult, Refusal, ServerInfo,
};
use crate::engine::raft::RaftView;
use crate::model::Endpoint;
use crate::model::text::url_part;
use crate::model::time::{millis, secs};
use crate::system::http::{Call, Client, ClientSettings, Location, Reply, json};
use crate::system::tls::TlsSettings;

const TIMEOUT: Duration = secs(1);
const LEADER_POLL: Duration = millis(100);
const KEYRING_POLL: Duration = millis(50);
pub const KEYS_PATH: &str = "/.well-known/jwks.json?stale";
const KEYRING_POLLS: usize = 30;

/// `local` is how we reach the client, whose certificates also open the servers' API.
pub async fn probe_server(
    candidate: &Candidate,
    client: &ClientProfile,
    local: &ClientSettings,
) -> Probe {
    let port = match checks_tls(client, local) {
        true => rpc::handshake(&candidate.address, client, &local.tls).await,
        false => rpc::knock(&candidate.address, client).await,
    };
    let (certificate, refusal, round_trip) = match port {
        Err(why) => return ProbeResult::Silent(why).into(),
        // A server of another region refuses our certificate too, and its HTTP API can say so.
        Ok(Handshake {
            certificate,
            refusal: refusal @ (None | Some(Refusal::OurCertificate { .. })),
            round_trip,
        }) => (certificate, refusal, round_trip),
        Ok(Handshake { refusal: Some(refusal), .. }) => {
            return ProbeResult::Refuses(refusal).into();
        }
    };
    let names = certificate.as_ref().map_or(&[][..], |it| &it.dns_names);
    let is_worth_asking = refusal.is_none() || client.expects_another_name(names);
    let asked = match server_api(candidate, client, names, local).filter(|_| is_worth_asking) {
        Some(api) => {
            ask(
                &ServerApi { client: api, timeout: round_trip.allow(TIMEOUT) },
                client.region.as_deref(),
            )
            .await
        }
        None => None,
    };
    let (asked, raft) = asked.unzip();
    let mut result = asked.unwrap_or(ProbeResult::PortOpen).given_handshake(names, refusal, client);
    // A handshake has shown that already.
    if client.is_long_stranded
        && certificate.is_none()
        && matches!(result, ProbeResult::Ready(_) | ProbeResult::PortOpen)
        && let Some(refusal) = rpc::slow_refusal(&candidate.address, client).await
    {
        result = ProbeResult::Refuses(refusal);
    }
    Probe { result, certificate_ends: certificate.map(|it| it.not_after), raft }
}

pub fn checks_tls(client: &ClientProfile, local: &ClientSettings) -> bool {
    let has_means = local.location.uses_tls() || local.tls.identity.is_some();
    has_means && client.uses_rpc_tls.unwrap_or(local.location.uses_tls())
}

/// `names` are those in the certificate of its RPC port.
fn server_api(
    candidate: &Candidate,
    client: &ClientProfile,
    names: &[String],
    local: &ClientSettings,
) -> Option<Client> {
    let endpoint = Endpoint { host: candidate.address.host.clone(), port: candidate.http_port? };
    // Through our own client, these calls could hang.
    if local.location.endpoint() == Some(&endpoint) && !client.is_server {
        return None;
    }
    let own_name = local.tls.server_name.as_ref().map(ServerName::to_str);
    let named =
        own_name.as_deref().and_then(|name| name.strip_prefix("client.")?.strip_suffix(".nomad"));
    let usual = format!("server.{}.nomad", client.region.as_deref().or(named).unwrap_or("global"));
    // A server of another region has another name, and must still be asked which.
    let shown = names.iter().find_map(|name| ServerName::try_from(name.clone()).ok());
    let tls = TlsSettings { server_name: shown.or(usual.try_into().ok()), ..local.tls.clone() };
    let location =
        Location::Tcp { endpoint, tls: local.location.uses_tls(), prefix: String::new() };
    Some(Client::new(ClientSettings { tls, ..location.into() }))
}

struct ServerApi {
    client: Client,
    timeout: Duration,
}

impl ServerApi {
    async fn get(&self, path: &str) -> Option<Reply> {
        self.client.call(Call::get(path).within(self.timeout)).await.ok()
    }
}

async fn ask(api: &ServerApi, region: Option<&str>) -> Option<(ProbeResult, RaftView)> {
    let leader = leader(api).await?;
    let keys = if leader.is_empty() { Vec::new() } else { signing_keys(api).await };
    let peers: Vec<String> = get(api, "/v1/status/peers?stale").await.unwrap_or_default();
    let addresses: Vec<Endpoint> = peers.iter().filter_map(|peer| peer.parse().ok()).collect();
    let cluster = ClusterId::new(keys, addresses.iter().cloned());
    let mut regions: Vec<String> = get(api, "/v1/regions").await?;
    let marks = cluster.keys().clone();
    let raft =
        RaftView { leader: leader.parse().ok(), peers: addresses, regions: regions.clone(), marks };
    if leader.is_empty() {
        return Some((ProbeResult::Leaderless, raft));
    }
    // A federated server lists every region. It is of ours only if it has our region's peers.
    if let Some(own) = region.filter(|own| regions.len() > 1 && regions.iter().any(|it| it == own))
    {
        let path = format!("/v1/status/peers?stale&region={}", url_part(own));
        let ours: Option<Vec<String>> = get(api, &path).await;
        // The call fails if it must be forwarded, and our region is down.
        if !peers.is_empty() && !ours.iter().flatten().any(|peer| peers.contains(peer)) {
            regions.retain(|other| other != own);
        }
    }
    Some((ProbeResult::Ready(ServerInfo { regions, cluster }), raft))
}

/// It waits a moment for an election. Without `stale` the server would hold the call for us, but it
/// looks for a leader only about three times a second.
async fn leader(api: &ServerApi) -> Option<String> {
    let ask = || get::<String>(api, "/v1/status/leader?stale");
    let mut leader = ask().await?;
    let give_up_at = Instant::now() + TIMEOUT;
    while leader.is_empty() && Instant::now() < give_up_at {
        // At random, so that the probes of several servers do not all look at the same moment.
        sleep(LEADER_POLL.mul_f64(0.5 + fastrand::f64())).await;
        leader = ask().await.unwrap_or_default();
    }
    Some(leader)
}

/// A new leader refuses registrations until it has made its first key, and a refused client backs
/// off for 15 to 30 s. So this waits for one. A restarted server replies with HTTP 500 while it
/// loads its keys, and without them a cluster that has moved would look like another one.
async fn signing_keys(api: &ServerApi) -> Vec<String> {
    for _ in 0..KEYRING_POLLS {
        let Some(reply) = api.get(KEYS_PATH).await else {
            break;
        };
        let is_loading = reply.status == StatusCode::INTERNAL_SERVER_ERROR;
        match key_ids(&reply) {
            Some(keys) if keys.is_empty() => sleep(KEYRING_POLL).await,
            Some(keys) => return keys,
            None if is_loading => sleep(KEYRING_POLL).await,
            // Nomad before 1.7 has no such route.
            None => break,
        }
    }
    Vec::new()
}

/// Reads the reply from [`KEYS_PATH`].
pub fn key_ids(reply: &Reply) -> Option<Vec<String>> {
    #[derive(Deserialize)]
    struct Keyring {
        keys: Vec<Key>,
    }
    #[derive(Deserialize)]
    struct Key {
        kid: String,
    }
    Some(parse::<Keyring>(reply)?.keys.into_iter().map(|key| key.kid).collect())
}

async fn get<T: DeserializeOwned>(api: &ServerApi, path: &str) -> Option<T> {
    parse(&api.get(path).await?)
}

fn parse<T: DeserializeOwned>(reply: &Reply) -> Option<T> {
    json::parse(&reply.body).ok().filter(|_| reply.status.is_success())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{TcpListener, TcpStream};
    use std::thread;

    use super::*;
    use crate::agents::nomad::logic::Rank;

    /// It takes longer than `TIMEOUT` to attend to each connection.
    fn busy_port(serve: fn(TcpStream)) -> Endpoint {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                thread::sleep(2 * TIMEOUT);
                serve(stream);
            }
        });
        address
    }

    fn answer_as_a_server(stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        for request in lines.filter(|line| line.starts_with("GET ")) {
            let body = if request.contains("leader") { r#""127.0.0.1:4647""# } else { "[]" };
            let length = body.len();
            write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
        }
    }

    #[tokio::test]
    async fn only_a_host_of_a_large_fleet_waits_for_a_busy_server() {
        let local = Location::Unix("nomad.sock".into()).into();
        let probe = async |is_in_a_large_fleet| {
            let http_port = Some(busy_port(answer_as_a_server).port);
            let server = Candidate { address: busy_port(drop), http_port, rank: Rank::Passing };
            let client = ClientProfile { is_in_a_large_fleet, ..ClientProfile::default() };
            probe_server(&server, &client, &local).await.result
        };
        let (small, large) = tokio::join!(probe(false), probe(true));
        assert!(small.is_silent() && large.info().is_some(), "{small}, and {large}");
    }
}
