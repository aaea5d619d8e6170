//! What an X.509 certificate of any version says. Nothing is verified here.

use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{Decode, Encode};
use x509_cert::name::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    pub dns_names: Vec<String>,
    pub subject: Name,
    /// The SubjectPublicKeyInfo, in DER.
    pub public_key: Vec<u8>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Option<Self> {
        let certificate = CertificateInner::<Raw>::from_der(der).ok()?;
        let fields = certificate.tbs_certificate();
        // webpki leaves out malformed names. It refuses version 1, which cannot have any names.
        let leaf = webpki::EndEntityCert::try_from(der);
        Some(Self {
            not_before: SystemTime::UNIX_EPOCH + fields.validity().not_before.to_unix_duration(),
            not_after: SystemTime::UNIX_EPOCH + fields.validity().not_after.to_unix_duration(),
            dns_names: leaf.iter().flat_map(|it| it.valid_dns_names()).map(str::to_owned).collect(),
            subject: fields.subject().clone(),
            public_key: fields.subject_public_key_info().to_der().ok()?,
        })
    }

    /// The end of a sentence, such as "expired on 2026-01-31".
    pub fn why_out_of_date(&self, now: SystemTime) -> Option<String> {
        if now > self.not_after {
            Some(format!("expired on {}", date(self.not_after)))
        } else if now < self.not_before {
            Some(format!("is not valid until {}", date(self.not_before)))
        } else {
            None
        }
    }
}

pub fn date(moment: SystemTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(moment)
}
