//! Finds the certificate that the client has loaded, which may be older than its file.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use crate::model::certificate::{Certificate, HostCertificate};
use crate::model::time::secs;
use crate::system::http::ClientSettings;
use crate::system::lock;

/// A handshake costs more than all other checks, so it is this rare while nothing is amiss.
const PERIOD: Duration = secs(60);

#[derive(Default)]
pub struct LoadedCertificate {
    /// The last finding, and the socket on which the client listened at that time.
    last: Mutex<Option<(HostCertificate, Option<u32>)>>,
}

impl LoadedCertificate {
    pub async fn find(
        &self,
        on_disk: Option<Certificate>,
        process: Option<u32>,
        api: &ClientSettings,
    ) -> HostCertificate {
        let (last, at) = (lock(&self.last).clone(), SystemTime::now());
        let unchanged = last.filter(|(_, then)| process.is_none() || *then == process);
        let is_recent =
            |it: &HostCertificate| at.duration_since(it.at).is_ok_and(|age| age < PERIOD);
        let loaded = match (api.location.endpoint().filter(|_| api.location.uses_tls()), &unchanged)
        {
            (Some(_), Some((last, _))) if is_recent(last) && last.warning("Nomad").is_none() => {
                return HostCertificate { loaded: last.loaded.clone(), on_disk, at };
            }
            (Some(client), _) => api.tls.served_certificate(client).await,
            // With TLS only for RPC, the client shows its certificate nowhere. It has the file that
            // was there when it last opened its port, as it does on each reload.
            (None, _) if process.is_none() => {
                return HostCertificate { loaded: None, on_disk, at };
            }
            (None, Some((last, _))) => last.loaded.clone(),
            (None, None) => on_disk.clone(),
        };
        let found = HostCertificate { loaded, on_disk, at };
        *lock(&self.last) = Some((found.clone(), process));
        found
    }
}
