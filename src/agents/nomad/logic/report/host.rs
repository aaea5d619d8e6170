//! Finds what on this host would make a later rescue fail, while the client is still fine.

use std::mem;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::agents::nomad::logic::servers::own_certificate_fault;
use crate::agents::nomad::logic::{Action, ClientMonitor, ServerTable};
use crate::engine::{Job, Plan, SYNC_PERIOD};
use crate::model::certificate::{HostCertificate, expires_soon, expiry_warning};
use crate::model::time::Clock;
use crate::model::{CertificateExpiry, Endpoint, Warning};

/// It is a multiple of the files' period, so that both share a wake-up.
const PERIOD: Duration = SYNC_PERIOD.saturating_mul(3);

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub missing_restart: Option<Warning>,
    pub certificate: Option<HostCertificate>,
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
    process: Option<u32>,
}

impl HostMonitor {
    pub fn plan(&mut self, client: &ClientMonitor, plan: &mut Plan<Action>, clock: &mut Clock) {
        let process = client.info().and_then(|info| info.process);
        if mem::replace(&mut self.process, process) != process {
            self.job.run_now(clock);
        }
        let check = || Action::CheckHost {
            state_dir: client.info().and_then(|info| info.state_dir.clone()),
            process,
        };
        plan.start_if_due(&mut self.job, clock, check);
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
        let own = self.facts.certificate.as_ref()?;
        own_certificate_fault(own.on_disk.as_ref()?, own.at, region)
    }

    /// When this host's certificate ends, and when the first of the servers' does.
    pub fn certificates(&self, table: &ServerTable) -> Vec<CertificateExpiry> {
        let own = self.facts.certificate.as_ref().and_then(HostCertificate::weakest);
        let own = own.map(|own| ("client", own.not_after));
        let servers = table.certificates().map(|(_, end)| ("server", end)).min();
        let expiry = |(certificate, not_after)| CertificateExpiry { certificate, not_after };
        own.into_iter().chain(servers).map(expiry).collect()
    }

    pub fn is_soon(&self, end: SystemTime) -> bool {
        self.facts.at.is_some_and(|now| expires_soon(end, now))
    }

    pub fn warnings(&self, table: &ServerTable) -> impl Iterator<Item = Warning> {
        let own = self
            .facts
            .certificate
            .as_ref()
            .and_then(|own| Some((own.weakest()?.not_after, own.warning("Nomad")?)));
        let of_servers = table.certificates().filter_map(|(server, end)| {
            let whose = format!("the certificate of the server {server}");
            Some((end, expiry_warning(&whose, end, self.facts.at?)?))
        });
        let expiry =
            own.into_iter().chain(of_servers).min_by_key(|(end, _)| *end).map(|(_, it)| it);
        self.facts.missing_restart.clone().into_iter().chain(expiry)
    }
}
