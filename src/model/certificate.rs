//! What an X.509 certificate of any version says. Nothing is verified here.

use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{Decode, Encode};
use x509_cert::name::Name;

use super::time::secs;
use super::{Named, Problem, Reason, Warning, WarningReason};

const EXPIRY_NOTICE: Duration = secs(14 * 24 * 60 * 60);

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

/// This host's certificate. An agent goes on using the one that it loaded until it is reloaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostCertificate {
    /// It is absent if the agent does not show it.
    pub loaded: Option<Certificate>,
    pub on_disk: Option<Certificate>,
    /// The wall clock when these were read.
    pub at: SystemTime,
}

impl HostCertificate {
    /// The one that ends first, because the next start loads the file.
    pub fn weakest(&self) -> Option<&Certificate> {
        self.loaded.iter().chain(&self.on_disk).min_by_key(|it| it.not_after)
    }

    fn is_renewed(&self) -> bool {
        let pair = self.loaded.as_ref().zip(self.on_disk.as_ref());
        pair.is_some_and(|(old, new)| {
            old.dns_names == new.dns_names && old.not_after < new.not_after
        })
    }

    /// `agent` is "Nomad" or "Consul".
    pub fn warning(&self, agent: &str) -> Option<Warning> {
        let warning =
            expiry_warning("this host's certificate", self.weakest()?.not_after, self.at)?;
        Some(self.with_reload(warning, agent))
    }

    /// The agent's certificate has expired, or is not valid yet.
    pub fn fault(&self, agent: &str) -> Option<Problem> {
        let why = self.loaded.as_ref().or(self.on_disk.as_ref())?.why_out_of_date(self.at)?;
        let problem = Problem::new(Reason::TlsFailed, format!("this host's certificate {why}"));
        Some(self.with_reload(problem.hint(format!("Renew it, and reload {agent}.")), agent))
    }

    fn with_reload<R: Named>(&self, problem: Problem<R>, agent: &str) -> Problem<R> {
        if !self.is_renewed() {
            return problem;
        }
        let message = format!("{}; the file is newer, so reload {agent}", problem.message);
        let command = format!("systemctl reload {}", agent.to_lowercase());
        Problem::new(problem.reason, message).hint(format!("Reload {agent}: {command}"))
    }
}

/// The TLS fault in an error of a Go program.
pub fn tls_error_in(words: &str) -> Option<&str> {
    let start = words.find("x509: ").or(words.find("tls: "))?;
    // What follows holds the present time.
    words.split_at(start).1.split(": current time").next()?.lines().next()
}

pub fn expires_soon(end: SystemTime, now: SystemTime) -> bool {
    end < now + EXPIRY_NOTICE
}

pub fn expiry_warning(whose: &str, end: SystemTime, now: SystemTime) -> Option<Warning> {
    let message = format!("{whose} expires on {}", date(end));
    expires_soon(end, now).then(|| Warning::new(WarningReason::CertificateExpiring, message))
}

pub fn date(moment: SystemTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(moment)
}
