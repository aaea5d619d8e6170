//! Finds out whether a server's RPC port would take the client, without making a call there.

use std::io;
use std::time::{Duration, SystemTime};

use rustls::AlertDescription;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::agents::nomad::logic::Refusal;
use crate::model::Endpoint;
use crate::model::certificate::Certificate;
use crate::model::time::{millis, secs};
use crate::system::files::off_thread;
use crate::system::tcp::{answers, connect};
use crate::system::tls::TlsSettings;

/// Several round trips, and signatures on both sides.
const HANDSHAKE_TIMEOUT: Duration = secs(2);
/// A server at its limit closes a connection as soon as it has accepted it.
const CLOSED_WITHIN: Duration = millis(300);
/// After this byte, the port speaks TLS.
const START_TLS: u8 = 0x04;

#[derive(Default)]
pub struct Handshake {
    pub certificate: Option<Certificate>,
    pub refusal: Option<Refusal>,
}

/// Makes the handshake that the client would. It fails if the server is silent.
///
/// The server's certificate is judged only afterwards, so a bad one leaves no error in the server's log.
pub async fn handshake(server: &Endpoint, tls: &TlsSettings) -> Result<Handshake, String> {
    let Ok(config) = TlsSettings { skip_verify: true, ..tls.clone() }.current().await else {
        return answers(server).await.map(|()| Handshake::default());
    };
    let mut stream = connect(server).await?;
    let _ = stream.set_nodelay(true);
    let mut chain = Vec::new();
    let exchange = async {
        stream.write_all(&[START_TLS]).await?;
        let name = ServerName::IpAddress(stream.peer_addr()?.ip().into());
        let mut stream = TlsConnector::from(config).connect(name, stream).await?;
        chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        // Under TLS 1.3, a refusal of our certificate comes after the handshake.
        let _ = stream.shutdown().await;
        stream.read(&mut [0]).await
    };
    let outcome = timeout(HANDSHAKE_TIMEOUT, exchange).await;
    let outcome = outcome.map_err(|_| "no answer in time")?;
    let certificate = chain.first().and_then(Certificate::parse);
    let refused =
        |refusal| Ok(Handshake { certificate: certificate.clone(), refusal: Some(refusal) });
    let alert = outcome.as_ref().err().and_then(alert);
    if chain.is_empty() && alert.is_none() {
        return refused(if closes_at_once(server).await {
            Refusal::ConnectionLimit
        } else {
            Refusal::NoTls
        });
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
        _ => Ok(Handshake { certificate, refusal: None }),
    }
}

pub async fn closes_at_once(server: &Endpoint) -> bool {
    let Ok(mut stream) = connect(server).await else { return false };
    matches!(timeout(CLOSED_WITHIN, stream.read(&mut [0])).await, Ok(Ok(0) | Err(_)))
}

fn alert(error: &io::Error) -> Option<AlertDescription> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => Some(*alert),
        _ => None,
    }
}
