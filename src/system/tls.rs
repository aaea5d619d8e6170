//! TLS settings, read from their files for each new connection.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, {self},
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
    WantsVerifier,
};

use super::files::read_text;
use super::lock;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsSettings {
    /// A file of certificates, or a folder of such files. The system's roots when absent.
    pub ca: Option<PathBuf>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<ServerName<'static>>,
    pub skip_verify: bool,
}

/// Keeps the last good certificates while their files are empty, missing or half rotated.
#[derive(Debug)]
pub struct Tls {
    pub settings: TlsSettings,
    last_good: Mutex<Option<Arc<ClientConfig>>>,
}

impl Tls {
    pub fn new(settings: TlsSettings) -> Self {
        Self { settings, last_good: Mutex::default() }
    }

    pub fn current(&self) -> Result<Arc<ClientConfig>, String> {
        let loaded = load(&self.settings);
        let mut last_good = lock(&self.last_good);
        match loaded {
            Ok(config) => Ok(last_good.insert(Arc::new(config)).clone()),
            Err(why) => last_good.clone().ok_or(why),
        }
    }

    /// For a client that demands a TLS config even to speak plain HTTP.
    pub fn trusting_nobody() -> Result<Arc<ClientConfig>, String> {
        Ok(Arc::new(
            builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
        ))
    }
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
    // The parser's own errors may quote the key.
    let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| unusable(key, "it holds no unencrypted PEM private key"))?;
    builder
        .with_client_auth_cert(certificates(cert)?, private)
        .map_err(|error| unusable(cert, format!("it does not go with {}: {error}", key.display())))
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
        Some(path) if roots.is_empty() => Err(unusable(path, "it holds no CA certificate")),
        _ => Ok(roots),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| unusable(path, "it holds no whole PEM certificate"))
}

fn read(path: &Path) -> Result<String, String> {
    read_text(path, MAX_FILE_BYTES).map_err(|error| unusable(path, error))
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
