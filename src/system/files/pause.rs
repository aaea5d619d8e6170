//! A target's pause mark, and the lock that lets `rejoin pause` wait for a change under way.
//!
//! The daemon takes the lock, then looks for the mark, and holds the lock until the changes that it
//! then starts have ended. `pause` writes the mark, then waits for the lock. So a change either
//! sees the mark, or is waited for.

use std::fs;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::state_dir::open_lock_file;
use super::{ManagedFile, StateDir, WriteError, read_bytes, state_thread};
use crate::model::{Maintenance, MaintenanceKind, Timestamp};

const LOCK_ENDING: &str = ".acting";
const MAX_MARK_BYTES: u64 = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Mark {
    version: u64,
    reason: String,
    until: Option<Timestamp>,
}

pub struct PauseFiles {
    folder: StateDir,
    /// It counts even if it cannot be read, so that every release obeys every other's.
    mark: PathBuf,
    lock: PathBuf,
}

/// While it lives, `rejoin pause` does not return.
pub struct ChangeGuard(Option<File>);

impl Drop for ChangeGuard {
    fn drop(&mut self) {
        // Even closing a file waits for a folder that hangs.
        if let Some(file) = self.0.take() {
            state_thread::queue(move || drop(file));
        }
    }
}

impl PauseFiles {
    pub fn new(folder: &StateDir, target: &str) -> Self {
        let [mark, lock] =
            [".paused", LOCK_ENDING].map(|ending| folder.file(&format!("{target}{ending}")));
        Self { folder: folder.clone(), mark, lock }
    }

    /// The targets that the last daemon ran, for when its config cannot be read.
    pub fn known_targets(folder: &StateDir) -> Vec<String> {
        folder.names_ending_in(LOCK_ENDING)
    }

    /// Keeps `known_targets` true after the config has changed.
    pub fn forget_targets(folder: &StateDir, is_gone: impl Fn(&str) -> bool) {
        for name in Self::known_targets(folder).iter().filter(|name| is_gone(name)) {
            let _ = fs::remove_file(Self::new(folder, name).lock);
        }
    }

    /// Call it before `current`. A folder that cannot be written must not stop the target, and
    /// nobody can put a mark there either.
    pub fn guard(&self) -> ChangeGuard {
        ChangeGuard(open_lock_file(&self.lock).ok().filter(|file| file.try_lock_shared().is_ok()))
    }

    /// The pause, unless there is none or its time is over.
    pub fn current(&self) -> Option<Maintenance> {
        let since = self.mark.metadata().ok()?.modified().ok().map(Timestamp::from);
        let bytes = read_bytes(&self.mark, MAX_MARK_BYTES).unwrap_or_default();
        let Mark { reason, until, .. } = serde_json::from_slice(&bytes).unwrap_or_default();
        let pause = Maintenance { since, until, ..MaintenanceKind::Paused.because(&reason) };
        until.is_none_or(|end| end > SystemTime::now().into()).then_some(pause)
    }

    pub fn is_change_under_way(&self) -> bool {
        File::open(&self.lock)
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    pub fn pause(&self, Maintenance { reason, until, .. }: Maintenance) -> Result<(), WriteError> {
        self.folder.create()?;
        let json = serde_json::to_vec(&Mark { version: 1, reason, until });
        let json = json.map_err(|error| WriteError::at(&self.mark)(error.into()))?;
        ManagedFile::private(self.mark.clone(), 0o644).ensure(&json).map(drop)
    }

    pub fn resume(&self) -> Result<(), WriteError> {
        match fs::remove_file(&self.mark) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => {
                removed.and_then(|()| self.folder.sync()).map_err(WriteError::at(&self.mark))
            }
        }
    }
}
