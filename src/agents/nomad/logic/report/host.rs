//! Finds what on this host would make a later rescue fail, while the client is still fine.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::agents::nomad::logic::servers::own_certificate_fault;
use crate::agents::nomad::logic::{Action, ClientMonitor, ServerTable};
use crate::engine::{Job, Plan, SYNC_PERIOD};
use crate::model::certificate::{Certificate, date};
use crate::model::time::{Clock, secs};
use crate::model::{CertificateExpiry, Endpoint, Warning, WarningReason};

/// It is a multiple of the files' period, so that both share a wake-up.
const PERIOD: Duration = SYNC_PERIOD.saturating_mul(3);
const EXPIRY_NOTICE: Duration = secs(14 * 24 * 60 * 60);

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub missing_restart: Option<Warning>,
    pub certificate: Option<Certificate>,
    /// The client's `intro_token.jwt`, if there is one.
    pub intro_token: Option<PathBuf>,
    pub token_modified: Option<SystemTime>,
    /// The addresses of this host's interfaces.
    pub addresses: Vec<IpAddr>,
    /// The wall clock when these were found.
    pub at: Option<SystemTime>,
}

#[derive(Debug, Default)]
pub struct HostMonitor {
    job: Job,
    pub facts: HostFacts,
}

impl HostMonitor {
    pub fn plan(&mut self, client: &ClientMonitor, plan: &mut Plan<Action>, clock: &mut Clock) {
        let state_dir = || client.info().and_then(|info| info.state_dir.clone());
        plan.start_if_due(&mut self.job, clock, || Action::CheckHost { state_dir: state_dir() });
    }

    pub fn checked(&mut self, facts: HostFacts, clock: &mut Clock) {
        self.job.finish(clock.on_beat(PERIOD), clock);
        self.facts = facts;
    }

    pub fn is_checking(&self) -> bool {
        self.job.is_running()
    }

    pub fn is_own_address(&self, server: &Endpoint) -> bool {
        server.host.ip().is_some_and(|ip| self.facts.addresses.contains(&ip))
    }

    pub fn own_certificate_fault(&self, region: &str) -> Option<String> {
        own_certificate_fault(self.facts.certificate.as_ref()?, self.facts.at?, region)
    }

    /// When this host's certificate ends, and when the first of the servers' does.
    pub fn certificates(&self, table: &ServerTable) -> Vec<CertificateExpiry> {
        let own = self.facts.certificate.as_ref().map(|own| ("client", own.not_after));
        let servers = table.certificates().map(|(_, end)| ("server", end)).min();
        let expiry = |(certificate, not_after)| CertificateExpiry { certificate, not_after };
        own.into_iter().chain(servers).map(expiry).collect()
    }

    pub fn is_soon(&self, end: SystemTime) -> bool {
        self.facts.at.is_some_and(|now| end < now + EXPIRY_NOTICE)
    }

    pub fn warnings(&self, table: &ServerTable) -> impl Iterator<Item = Warning> {
        let own = self.facts.certificate.iter().map(|own| (own.not_after, None));
        let first = own.chain(table.certificates().map(|(server, end)| (end, Some(server)))).min();
        let expiry = first.filter(|(end, _)| self.is_soon(*end)).map(|(end, server)| {
            let whose = server.map_or("this host's certificate".to_owned(), |server| {
                format!("the certificate of the server {server}")
            });
            Warning::new(
                WarningReason::CertificateExpiring,
                format!("{whose} expires on {}", date(end)),
            )
        });
        self.facts.missing_restart.clone().into_iter().chain(expiry)
    }
}
