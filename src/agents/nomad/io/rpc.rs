//! Finds out whether a server's RPC port would take the client, without making a call there.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use rustls::AlertDescription;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::agents::nomad::logic::{ClientProfile, Refusal};
use crate::model::Endpoint;
use crate::model::certificate::Certificate;
use crate::model::time::{millis, secs};
use crate::system::files::off_thread;
use crate::system::tcp::{self, RoundTrip, answers, connect};
use crate::system::tls::TlsSettings;

/// Several round trips, and signatures on both sides.
const HANDSHAKE_TIMEOUT: Duration = secs(2);
/// When a large fleet returns, its servers fall up to 5 s behind. A probe that gave up would be
/// repeated, and slow them further.
const BUSY_TIMEOUT: Duration = secs(8);
/// A server at its limit closes a connection as soon as it has accepted it.
const CLOSED_WITHIN: Duration = millis(300);
/// After this byte, the port speaks TLS.
const START_TLS: u8 = 0x04;
/// After this one, it waits for a call.
const START_RPC: u8 = 0x01;

#[derive(Default)]
pub struct Handshake {
    pub certificate: Option<Certificate>,
    pub refusal: Option<Refusal>,
    pub round_trip: RoundTrip,
}

fn patience(client: &ClientProfile, usual: Duration) -> Duration {
    if client.is_in_a_large_fleet { BUSY_TIMEOUT } else { usual }
}

/// For a client that uses no TLS, it is enough that the port reacts.
pub async fn knock(server: &Endpoint, client: &ClientProfile) -> Result<Handshake, String> {
    let round_trip = answers(server, patience(client, tcp::TIMEOUT)).await?;
    Ok(Handshake { round_trip, ..Handshake::default() })
}

/// Makes the handshake that the client would. It fails if the server is silent.
///
/// The server's certificate is judged only afterwards, so a bad one leaves no error in the server's log.
pub async fn handshake(
    server: &Endpoint,
    client: &ClientProfile,
    tls: &TlsSettings,
) -> Result<Handshake, String> {
    if (TlsSettings { skip_verify: true, ..tls.clone() }).current().await.is_err() {
        return knock(server, client).await;
    }
    let began = Instant::now();
    let (mut stream, round_trip) = connect(server).await?;
    let mut chain = Vec::new();
    let exchange = async {
        stream.write_all(&[START_TLS]).await?;
        let mut stream = tls.connect_unverified(stream).await?;
        chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        // Under TLS 1.3, a refusal of our certificate comes after the handshake.
        let _ = stream.shutdown().await;
        stream.read(&mut [0]).await
    };
    let outcome = timeout(round_trip.allow(patience(client, HANDSHAKE_TIMEOUT)), exchange).await;
    let outcome = outcome.map_err(|_| "no answer in time")?;
    let round_trip = RoundTrip::since(began, 3);
    let certificate = chain.first().and_then(Certificate::parse);
    let refused = |refusal| {
        Ok(Handshake { certificate: certificate.clone(), refusal: Some(refusal), round_trip })
    };
    let alert = outcome.as_ref().err().and_then(alert);
    if chain.is_empty() && alert.is_none() {
        return refused(plain_refusal(server).await.unwrap_or(Refusal::NoTls));
    }
    if let Some(why) = certificate.as_ref().and_then(|it| it.why_out_of_date(SystemTime::now())) {
        return refused(Refusal::ServerCertificate(why));
    }
    let settings = tls.clone();
    if off_thread(move || settings.is_from_another_ca(&chain)).await {
        return refused(Refusal::ServerCertificate(
            "is from a CA that this host does not trust".into(),
        ));
    }
    match alert {
        // The client may have a certificate although we have none.
        Some(alert) if tls.identity.is_some() => refused(Refusal::OurCertificate {
            is_unknown_ca: matches!(
                alert,
                AlertDescription::UnknownCA | AlertDescription::CertificateRequired
            ),
        }),
        _ => Ok(Handshake { certificate, refusal: None, round_trip }),
    }
}

/// Why the port turns the client away, where no handshake has shown that. It takes a moment.
pub async fn slow_refusal(server: &Endpoint, client: &ClientProfile) -> Option<Refusal> {
    match client.uses_rpc_tls {
        Some(false) => plain_refusal(server).await,
        // A plain call would only put a warning in the log of a server that wants TLS.
        _ => closes_after(server, &[]).await.then_some(Refusal::ConnectionLimit),
    }
}

async fn plain_refusal(server: &Endpoint) -> Option<Refusal> {
    if !closes_after(server, &[START_RPC]).await {
        None
    } else if closes_after(server, &[]).await {
        Some(Refusal::ConnectionLimit)
    } else if speaks_tls(server).await {
        Some(Refusal::NeedsTls)
    } else {
        Some(Refusal::Reset)
    }
}

async fn closes_after(server: &Endpoint, bytes: &[u8]) -> bool {
    let Ok((mut stream, round_trip)) = connect(server).await else { return false };
    let _ = stream.write_all(bytes).await;
    matches!(
        timeout(round_trip.allow(CLOSED_WITHIN), stream.read(&mut [0])).await,
        Ok(Ok(0) | Err(_))
    )
}

async fn speaks_tls(server: &Endpoint) -> bool {
    let Ok((stream, round_trip)) = connect(server).await else { return false };
    let exchange = async |mut stream: TcpStream| {
        stream.write_all(&[START_TLS]).await?;
        TlsSettings::default().connect_unverified(stream).await.map(drop)
    };
    let outcome = timeout(round_trip.allow(HANDSHAKE_TIMEOUT), exchange(stream)).await;
    outcome.is_ok_and(|it| it.as_ref().err().is_none_or(|error| alert(error).is_some()))
}

fn alert(error: &io::Error) -> Option<AlertDescription> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}
