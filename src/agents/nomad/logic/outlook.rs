//! Finds what would make a later rescue fail, while the client is still fine.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::Action;
use super::client::ClientMonitor;
use super::other_files::OtherFiles;
use super::probe::own_certificate_fault;
use crate::engine::Job;
use crate::model::certificate::{Certificate, date};
use crate::model::time::{Clock, secs};
use crate::model::{CertificateExpiry, Endpoint, Warning, WarningReason};

const PERIOD: Duration = secs(12);
const EXPIRY_NOTICE: Duration = secs(14 * 24 * 60 * 60);

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub other_files: OtherFiles,
    /// The `restart` program, if it cannot be found.
    pub missing_restart: Option<String>,
    pub certificate: Option<Certificate>,
    /// The client's `intro_token.jwt`, if there is one.
    pub intro_token: Option<PathBuf>,
    pub token_modified: Option<SystemTime>,
    /// Of this host's interfaces.
    pub addresses: Vec<IpAddr>,
    /// The wall clock when these were found.
    pub at: Option<SystemTime>,
}

#[derive(Debug, Default)]
pub struct Outlook {
    job: Job,
    pub host: HostFacts,
    /// When each server's certificate ends.
    server_certificates: BTreeMap<Endpoint, SystemTime>,
}

impl Outlook {
    pub fn plan(&mut self, client: &ClientMonitor, clock: &mut Clock) -> Option<Action> {
        self.job.is_due(clock).then(|| {
            self.job.start(clock);
            Action::CheckHost { state_dir: client.info().and_then(|info| info.state_dir.clone()) }
        })
    }

    pub fn host_checked(&mut self, host: HostFacts, clock: &mut Clock) {
        self.job.finish(clock.on_beat(PERIOD), clock);
        self.host = host;
    }

    pub fn server_probed(&mut self, server: &Endpoint, certificate_ends: Option<SystemTime>) {
        self.server_certificates.extend(certificate_ends.map(|end| (server.clone(), end)));
    }

    pub fn keep_servers(&mut self, is_in_use: impl Fn(&Endpoint) -> bool) {
        self.server_certificates.retain(|server, _| is_in_use(server));
    }

    pub fn is_own_address(&self, server: &Endpoint) -> bool {
        server.host.ip().is_some_and(|ip| self.host.addresses.contains(&ip))
    }

    pub fn own_certificate_fault(&self, region: &str) -> Option<String> {
        own_certificate_fault(self.host.certificate.as_ref()?, self.host.at?, region)
    }

    /// Ours, and the servers' that ends first.
    pub fn certificates(&self) -> Vec<CertificateExpiry> {
        let ends = [
            ("client", self.host.certificate.as_ref().map(|own| own.not_after)),
            ("server", self.server_certificates.values().min().copied()),
        ];
        let found = ends.into_iter().filter_map(|(certificate, end)| {
            Some(CertificateExpiry { certificate, not_after: end? })
        });
        found.collect()
    }

    fn is_soon(&self, end: SystemTime) -> bool {
        self.host.at.is_some_and(|now| end < now + EXPIRY_NOTICE)
    }

    pub fn is_a_server_expiring(&self) -> bool {
        self.server_certificates.values().any(|end| self.is_soon(*end))
    }

    fn expiry_warning(&self) -> Option<Warning> {
        let own = self
            .host
            .certificate
            .iter()
            .map(|own| (own.not_after, "this host's certificate".to_owned()));
        let servers = self
            .server_certificates
            .iter()
            .map(|(server, end)| (*end, format!("the certificate of the server {server}")));
        let (end, whose) = own.chain(servers).min().filter(|(end, _)| self.is_soon(*end))?;
        Some(Warning::new(
            WarningReason::CertificateExpiring,
            format!("{whose} expires on {}", date(end)),
        ))
    }

    pub fn is_checking(&self) -> bool {
        self.job.is_running()
    }

    pub fn other_files(&self) -> &OtherFiles {
        &self.host.other_files
    }

    pub fn warnings(&self, client: &ClientMonitor) -> Vec<Warning> {
        let mut warnings = self.host.other_files.warnings(client.info().map(|info| &info.join));
        warnings.extend(self.host.missing_restart.iter().map(|program| {
            Warning::new(
                WarningReason::CannotRestart,
                format!("the restart program {program} is missing"),
            )
        }));
        warnings.extend(self.expiry_warning());
        warnings
    }
}
