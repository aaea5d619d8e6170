//! Finds out whether the client has ever registered, without a call that could hang.
//!
//! Until then, Nomad holds each call that needs a server, even after the caller has gone. Its health
//! check does not show this, because the client may know servers that will not have it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use super::api::Api;
use crate::model::time::secs;
use crate::system::files::{off_thread, read_bytes};

/// The database of a client that has run nothing is far smaller.
const MAX_BYTES: u64 = 256 << 10;

pub struct Registration {
    database: Option<PathBuf>,
    /// The client is known to pass calls on, so a healthy host pays nothing.
    is_open: AtomicBool,
}

impl Registration {
    pub fn new(client_state_dir: Option<&PathBuf>) -> Self {
        let database = client_state_dir.map(|folder| folder.join("state.db"));
        Self { database, is_open: AtomicBool::new(false) }
    }

    /// The client has shown a heartbeat.
    pub fn note_open(&self) {
        self.is_open.store(true, Ordering::Relaxed);
    }

    /// The client may be a new process, with its state wiped.
    pub fn forget(&self) {
        self.is_open.store(false, Ordering::Relaxed);
    }

    /// False when in doubt, because a call that is withheld for no reason could cost a rescue. The
    /// database is exact, but not every version keeps the record. The metrics lag by up to 10 s.
    pub async fn is_outstanding(&self, api: &Api) -> bool {
        let database = self.database.clone().filter(|_| !self.is_open.load(Ordering::Relaxed));
        let Some(database) = database else { return false };
        let read = off_thread(move || read_bytes(&database, MAX_BYTES));
        let Ok(Ok(bytes)) = tokio::time::timeout(secs(1), read).await else { return false };
        let has = |key: &[u8]| bytes.windows(key.len()).any(|found| found == key);
        // A Nomad from before the bucket `nodemeta` holds no calls.
        has(b"nodemeta") && !has(b"node_registration") && !api.reports_ready().await
    }
}
