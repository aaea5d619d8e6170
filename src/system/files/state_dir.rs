//! The state folder: its lock, its pause marks and its copies of replaced files.

use std::fs::{
    File, Permissions, TryLockError, {self},
};
use std::io::{
    ErrorKind, {self},
};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Destination, ManagedFile, WriteError};
use crate::model::text::sha256_hex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDir(PathBuf);

/// Held for as long as it lives. The kernel releases it however the process ends.
pub struct Lock(#[expect(dead_code, reason = "only its being open matters")] File);

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("another rejoin is already using {}; stop it, or set another state_dir", .0.display())]
    Taken(PathBuf),
    #[error(transparent)]
    Failed(#[from] WriteError),
}

impl StateDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn create(&self) -> Result<(), WriteError> {
        if self.0.is_dir() {
            return Ok(());
        }
        // Whatever the umask, Nomad's user must be able to reach the IP file.
        fs::create_dir_all(&self.0)
            .and_then(|()| fs::set_permissions(&self.0, Permissions::from_mode(0o755)))
            .map_err(WriteError::at(&self.0))
    }

    pub fn lock(&self) -> Result<Lock, LockError> {
        self.create()?;
        let path = self.file("lock");
        // Mode 0600, or any user could hold the lock. Opening to read works on a read-only disk.
        let file = File::open(&path)
            .or_else(|_| File::options().append(true).create(true).mode(0o600).open(&path))
            .map_err(WriteError::at(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(LockError::Taken(self.0.clone())),
            Err(TryLockError::Error(cause)) => Err(WriteError { path, cause }.into()),
        }
    }

    /// The mark's presence is all that counts, so that every release obeys every other's.
    pub fn pause_mark(&self, target: &str) -> PathBuf {
        self.file(&format!("{target}.paused"))
    }

    pub fn set_paused(&self, target: &str, paused: bool) -> Result<(), WriteError> {
        let mark = self.pause_mark(target);
        if paused {
            self.create()?;
            return ManagedFile::private(mark, 0o644).ensure(b"{\"version\":1}\n").map(drop);
        }
        match fs::remove_file(&mark) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| self.sync()).map_err(WriteError::at(&mark)),
        }
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    /// Copies what a file held before rejoin first took it over, in case its path was a mistake.
    /// The copy of a file that did not exist is empty. Later calls change nothing.
    pub fn keep_original(&self, target: &str, file: &Destination) -> Result<(), WriteError> {
        let digest = sha256_hex(file.path.as_os_str().as_encoded_bytes());
        let copy = self.file(&format!("{target}.{digest:.8}.original"));
        if !copy.exists() {
            let contents = ManagedFile::new(file.clone()).read().map_err(WriteError::at(&copy))?;
            self.create()?;
            ManagedFile::private(copy, 0o600).ensure(&contents.unwrap_or_default())?;
        }
        Ok(())
    }
}
