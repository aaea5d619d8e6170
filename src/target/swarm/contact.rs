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
use crate::schedule::secs;
use crate::servers::Endpoint;
use crate::text::some_of;
use crate::transport::{Tls, TlsSettings};

const PATIENCE: Duration = secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contact {
    /// `by_ip` is for Docker, which will not start if a name that it saved stops resolving.
    Reached {
        listed: Endpoint,
        by_ip: Endpoint,
    },
    /// Only managers of another swarm answered.
    Foreign,
    Silent(String),
}

/// Returns as soon as one answers that is in `cluster`, or in any if that is not given.
pub async fn reach(managers: &[Endpoint], cluster: Option<&str>) -> Contact {
    let greeting = |listed| async move { (listed, greet(listed).await) };
    let mut greetings: FuturesUnordered<_> = managers.iter().map(greeting).collect();
    let (mut met_foreign, mut silences) = (false, Vec::new());
    while let Some((listed, outcome)) = greetings.next().await {
        match outcome {
            Ok((_, found)) if cluster.is_some_and(|wanted| wanted != found) => met_foreign = true,
            Ok((by_ip, _)) => return Contact::Reached { listed: listed.clone(), by_ip },
            Err(why) => silences.push(format!("{listed}: {why}")),
        }
    }
    silences.sort();
    if met_foreign { Contact::Foreign } else { Contact::Silent(some_of(silences)) }
}

/// The manager's IP address and cluster ID.
pub async fn greet(manager: &Endpoint) -> Result<(Endpoint, String), String> {
    let greeting = tokio::time::timeout(PATIENCE, handshake(manager)).await;
    greeting.map_err(|_| "no answer in time")?.map_err(|error| error.to_string())
}

async fn handshake(
    manager: &Endpoint,
) -> Result<(Endpoint, String), Box<dyn std::error::Error + Send + Sync>> {
    let config = Tls::new(TlsSettings { skip_verify: true, ..TlsSettings::default() }).current()?;
    let stream = TcpStream::connect(manager.to_string()).await?;
    let by_ip = Endpoint { host: stream.peer_addr()?.ip().try_into()?, port: manager.port };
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
