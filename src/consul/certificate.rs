//! Follows when the certificate that rejoin shows to Consul expires.
//!
//! An open connection outlives its certificate, so nothing else would notice before the next one.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::timeout;

use super::Consul;
use crate::model::certificate::expiry_warning;
use crate::model::time::secs;
use crate::model::{CertificateExpiry, TargetStatus};
use crate::system::files::off_thread;
use crate::system::lock;

/// However many watches there are, the file is read at most this often.
const PERIOD: Duration = secs(5);

#[derive(Default)]
pub struct OwnCertificate {
    read_at: Mutex<Option<Instant>>,
    ends: Mutex<Option<SystemTime>>,
}

impl Consul {
    /// Each watch calls it before each request.
    pub(super) async fn read_certificate(&self) {
        let (tls, own) = (&self.settings.http.tls, &self.certificate);
        if tls.identity.is_none() || lock(&own.read_at).is_some_and(|at| at.elapsed() < PERIOD) {
            return;
        }
        *lock(&own.read_at) = Some(Instant::now());
        let tls = tls.clone();
        if let Ok(Some(found)) = timeout(secs(1), off_thread(move || tls.own_certificate())).await {
            *lock(&own.ends) = Some(found.not_after);
        }
    }

    pub fn report_certificate(&self, status: &mut TargetStatus) {
        let Some(not_after) = *lock(&self.certificate.ends) else { return };
        status.certificates.push(CertificateExpiry { certificate: "consul", not_after });
        let whose = "the certificate that rejoin uses for Consul";
        if let Some(warning) = expiry_warning(whose, not_after, SystemTime::now()) {
            status.warn(warning.hint("Renew it. rejoin reads the new file by itself."));
        }
    }
}
