//! Why a call failed, in words that stay the same from one attempt to the next.

use std::io;

use rustls::{AlertDescription, CertificateError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("{0}")]
    Token(String),
    #[error("{0}")]
    Connect(String),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("no answer in time")]
    Timeout,
    #[error("the connection closed before the reply was complete")]
    Closed,
    #[error("the reply is not HTTP")]
    NotHttp,
    #[error("the reply stalled before it was complete")]
    Stalled,
    #[error("the reply is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the request is not valid HTTP")]
    BadRequest,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        tls_cause(&error).unwrap_or_else(|| Self::Connect(error.to_string()))
    }
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        // Under TLS 1.3, a refusal of our certificate arrives in place of the reply.
        let source = std::error::Error::source(&error);
        let tls = source.and_then(|source| source.downcast_ref()).and_then(tls_cause);
        tls.unwrap_or(if error.is_parse() { Self::NotHttp } else { Self::Closed })
    }
}

fn tls_cause(error: &io::Error) -> Option<Error> {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    Some(Error::Tls(match error.get_ref()?.downcast_ref()? {
        // rustls puts the present time in these two.
        InvalidCertificate(CertificateError::ExpiredContext { .. }) => {
            "its certificate has expired".into()
        }
        InvalidCertificate(CertificateError::NotValidYetContext { .. }) => {
            "its certificate is not valid yet".into()
        }
        InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from an unknown CA; check ca_file".into()
        }
        InvalidCertificate(name @ CertificateError::NotValidForNameContext { .. }) => {
            format!("{name}; check tls_server_name")
        }
        AlertReceived(AlertDescription::HandshakeFailure) => {
            "it refused the TLS handshake (HandshakeFailure); check cert_file and \
             key_file, and that the server's key is not P-521"
                .into()
        }
        AlertReceived(alert) => {
            format!("it refused the TLS handshake ({alert:?}); check cert_file and key_file")
        }
        InvalidMessage(_) => "it does not use TLS; try http://".into(),
        other => other.to_string(),
    }))
}
