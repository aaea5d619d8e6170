//! Finds a manager that answers, and learns its swarm from the certificate that it shows.
//!
//! The certificate is not verified, and no secret is sent. Docker does the verifying when it joins.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::identity::Identity;
use crate::agents::swarm::logic::{Handshake, ManagerProbe, ProbeResult};
use crate::model::Endpoint;
use crate::model::time::secs;
use crate::system::tcp::connect;
use crate::system::tls::TlsSettings;

const TIMEOUT: Duration = secs(2);

/// Returns as soon as the handshakes so far settle the result.
pub async fn probe_managers(probe: &ManagerProbe) -> ProbeResult {
    let start = |listed: &Endpoint| {
        let listed = listed.clone();
        async move { (listed.clone(), handshake(&listed).await) }
    };
    let mut running: FuturesUnordered<_> = probe.managers.iter().map(start).collect();
    let mut ended = Vec::new();
    loop {
        if let Some(result) = probe.result(&ended) {
            return result;
        }
        ended.extend(running.next().await);
    }
}

pub async fn handshake(manager: &Endpoint) -> Handshake {
    let (stream, round_trip) = connect(manager).await?;
    let outcome = tokio::time::timeout(round_trip.allow(TIMEOUT), read_certificate(stream)).await;
    outcome.map_err(|_| "no answer in time")?.map_err(|error| error.to_string())
}

async fn read_certificate(
    stream: TcpStream,
) -> Result<(Endpoint, String), Box<dyn std::error::Error + Send + Sync>> {
    let config = TlsSettings { skip_verify: true, ..TlsSettings::default() }.current().await?;
    let peer = stream.peer_addr()?;
    let by_ip = Endpoint { host: peer.ip().try_into()?, port: peer.port().try_into()? };
    let mut stream =
        TlsConnector::from(config).connect(ServerName::try_from("swarm-manager")?, stream).await?;
    let identity =
        stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(Identity::of);
    // Without HTTP/2's greeting, the manager logs a warning for each probe.
    let _ = stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    let _ = stream.shutdown().await;
    let _ = tokio::io::copy(&mut stream.take(4096), &mut tokio::io::sink()).await;
    Ok((by_ip, identity.ok_or("it is not a Swarm manager")?.cluster))
}
