//! The state folder, and the lock that keeps a second daemon out of it.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::WriteError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDir(PathBuf);

/// Held for as long as it lives. The kernel releases it however the process ends.
pub struct Lock {
    file: File,
    path: PathBuf,
}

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
        let file = open_lock_file(&path).map_err(WriteError::at(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Lock { file, path }),
            Err(TryLockError::WouldBlock) => Err(LockError::Taken(self.0.clone())),
            Err(TryLockError::Error(cause)) => Err(WriteError { path, cause }.into()),
        }
    }

    /// The ID of the process that holds the lock.
    pub fn lock_holder(&self) -> Option<u32> {
        super::lock_holder(&self.file("lock"))
    }

    /// The names of the files that end so, without that ending.
    pub fn names_ending_in(&self, ending: &str) -> Vec<String> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let stem = |entry: fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_suffix(ending)?.to_owned())
        };
        let mut names: Vec<String> = entries.filter_map(stem).collect();
        names.sort();
        names
    }

    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }
}

impl Lock {
    /// False once its file has been deleted or replaced, when it no longer keeps anyone out.
    pub fn is_held(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let (ours, found) =
            (self.file.metadata().map(identity), fs::metadata(&self.path).map(identity));
        ours.is_ok_and(|ours| found.is_ok_and(|found| found == ours))
    }
}

/// Mode 0600, or any user could hold the lock. Opening to read works on a read-only disk.
pub fn open_lock_file(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|_| File::options().append(true).create(true).mode(0o600).open(path))
}
