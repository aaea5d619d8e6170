//! TLS settings, read from their files for each new connection.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::files::{RotatingByFiles, decode, read_bytes};
use super::tcp;
use crate::model::Endpoint;
use crate::model::certificate::Certificate;
use crate::model::time::secs;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// The curve's object identifier in DER, which every form of private key on that curve contains.
const P_521: &[u8] = &[0x06, 0x05, 0x2B, 0x81, 0x04, 0x00, 0x23];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// A file of certificates, or a folder of such files. The system's roots when absent.
    pub ca: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<ServerName<'static>>,
    pub skip_verify: bool,
}

static CONFIGS: RotatingByFiles<TlsSettings, Arc<ClientConfig>> = RotatingByFiles::new();

impl TlsSettings {
    /// Keeps the last good certificates while their files are empty, missing or half rotated.
    pub async fn current(&self) -> Result<Arc<ClientConfig>, String> {
        let files = Self { server_name: None, ..self.clone() };
        let config = CONFIGS.get(&files).current(move || load(&files).map(Arc::new)).await;
        config.map_err(|why| why.unwrap_or("reading the certificate files timed out".into()))
    }

    /// It may block.
    pub fn own_certificate(&self) -> Option<Certificate> {
        read_certificate(&self.identity.as_ref()?.0)
    }

    /// For a probe, which sends no secret and so need not trust the server.
    pub async fn connect_unverified(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let config = Self { skip_verify: true, ..self.clone() }.current().await;
        let name = ServerName::IpAddress(stream.peer_addr()?.ip().into());
        stream.set_nodelay(true)?;
        TlsConnector::from(config.map_err(io::Error::other)?).connect(name, stream).await
    }

    /// The certificate that a local agent shows on its HTTPS port, which is the one it has loaded.
    pub async fn served_certificate(&self, agent: &Endpoint) -> Option<Certificate> {
        let (stream, round_trip) = tcp::connect(agent).await.ok()?;
        let handshake = timeout(round_trip.allow(secs(1)), self.connect_unverified(stream));
        let mut stream = handshake.await.ok()?.ok()?;
        let _ = stream.shutdown().await;
        Certificate::parse(stream.get_ref().1.peer_certificates()?.first()?)
    }

    /// Whether a server's chain is certainly not from our CA. Other faults do not count, because Go
    /// accepts certificates that rustls does not. It may block.
    pub fn is_from_another_ca(&self, chain: &[CertificateDer]) -> bool {
        let verify = || {
            let roots = roots(self.ca.as_deref())
                .ok()
                .filter(|_| self.ca.is_some() && !self.skip_verify)?;
            let (own, issuers) = chain.split_first()?;
            let own = ParsedCertificate::try_from(own).ok()?;
            let algorithms =
                builder().ok()?.crypto_provider().signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                &roots,
                issuers,
                UnixTime::now(),
                algorithms,
            )
            .err()
        };
        matches!(
            verify(),
            Some(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature
            ))
        )
    }
}

/// It may block.
pub fn read_certificate(file: &Path) -> Option<Certificate> {
    Certificate::parse(certificates(file).ok()?.first()?)
}

// The other provider has post-quantum key exchange, but it is larger and rs-consul brings ring.
#[allow(deprecated)]
fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())
}

fn load(settings: &TlsSettings) -> Result<ClientConfig, String> {
    let builder = builder()?;
    let algorithms = builder.crypto_provider().signature_verification_algorithms;
    let builder = if settings.skip_verify {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(algorithms)))
    } else {
        builder.with_root_certificates(roots(settings.ca.as_deref())?)
    };
    let Some((cert, key)) = &settings.identity else { return Ok(builder.with_no_client_auth()) };
    let identity = identity(cert, key, builder.crypto_provider())?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

fn identity(cert: &Path, key: &Path, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    // The parser's own errors may quote the key.
    let private = match read(key)? {
        Encoded::Der(bytes) => PrivateKeyDer::try_from(bytes).ok(),
        Encoded::Pem(text) => PrivateKeyDer::from_pem_slice(text.as_bytes()).ok(),
    };
    let private =
        private.ok_or_else(|| unusable(key, "it contains no unencrypted PEM private key"))?;
    let kind = if private.secret_der().windows(P_521.len()).any(|bytes| bytes == P_521) {
        "its curve, P-521,"
    } else {
        "its type or size"
    };
    let signer = provider.key_provider.load_private_key(private).map_err(|_| {
        unusable(
            key,
            format!(
                "{kind} is not supported; use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits"
            ),
        )
    })?;
    let chain = certificates(cert)?;
    // rustls would compare the keys by parsing the certificate, and it cannot parse X.509
    // version 1, which servers accept from a client.
    let pair = chain.first().and_then(Certificate::parse).zip(signer.public_key());
    if pair.is_some_and(|(own, public)| own.public_key != *public) {
        return Err(unusable(cert, format!("it does not match the key {}", key.display())));
    }
    Ok(CertifiedKey::new(chain, signer))
}

fn roots(ca: Option<&Path>) -> Result<RootCertStore, String> {
    let found = match ca {
        None => rustls_native_certs::load_native_certs().certs,
        Some(folder) if folder.is_dir() => fs::read_dir(folder)
            .map_err(|error| unusable(folder, error))?
            .filter_map(|entry| certificates(&entry.ok()?.path()).ok())
            .flatten()
            .collect(),
        Some(file) => certificates(file)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    match ca {
        Some(path) if roots.is_empty() => Err(unusable(path, "it contains no CA certificate")),
        _ => Ok(roots),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, _> = match read(path)? {
        Encoded::Der(bytes) => Ok(vec![bytes.into()]),
        Encoded::Pem(text) => CertificateDer::pem_slice_iter(text.as_bytes()).collect(),
    };
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| unusable(path, "it contains no complete PEM certificate"))
}

enum Encoded {
    Der(Vec<u8>),
    Pem(String),
}

fn read(path: &Path) -> Result<Encoded, String> {
    let bytes = read_bytes(path, MAX_FILE_BYTES).map_err(|error| unusable(path, error))?;
    match decode(&bytes) {
        Ok(text) => Ok(Encoded::Pem(text)),
        // DER starts with the tag of a sequence.
        Err(_) if bytes.first() == Some(&0x30) => Ok(Encoded::Der(bytes)),
        Err(error) => Err(unusable(path, error)),
    }
}

fn unusable(path: &Path, why: impl Display) -> String {
    format!("cannot use {}: {why}", path.display())
}

/// For `CONSUL_HTTP_SSL_VERIFY=false` and `NOMAD_SKIP_VERIFY=true`.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
