//! A target's pause mark, and the lock that lets `rejoin pause` wait for a change under way.
//!
//! The daemon takes the lock, then looks for the mark, and holds the lock until the changes that it
//! then starts have ended. `pause` writes the mark, then waits for the lock. So a change either
//! sees the mark, or is waited for.

use std::fs;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;

use super::state_dir::open_lock_file;
use super::{ManagedFile, StateDir, WriteError, state_thread};

const LOCK_ENDING: &str = ".acting";

pub struct PauseFiles {
    folder: StateDir,
    /// Its presence is all that counts, so that every release obeys every other's.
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

    /// Call it before `is_paused`. A folder that cannot be written must not stop the target, and
    /// nobody can put a mark there either.
    pub fn guard(&self) -> ChangeGuard {
        ChangeGuard(open_lock_file(&self.lock).ok().filter(|file| file.try_lock_shared().is_ok()))
    }

    pub fn is_paused(&self) -> bool {
        self.mark.exists()
    }

    pub fn is_change_under_way(&self) -> bool {
        File::open(&self.lock)
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    pub fn pause(&self) -> Result<(), WriteError> {
        self.folder.create()?;
        ManagedFile::private(self.mark.clone(), 0o644).ensure(b"{\"version\":1}\n").map(drop)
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
