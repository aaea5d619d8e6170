//! Keeps a copy of an operator's file before rejoin first replaces it, in case its path was a
//! mistake.
//!
//! A file that rejoin wrote is never copied, because it may hold secrets.

use std::sync::atomic::{AtomicBool, Ordering};

use super::atomic::was_written_by_us;
use super::{ManagedFile, StateDir, WriteError};
use crate::model::text::sha256_hex;
use crate::model::{Problem, Reason};

pub struct Backup {
    folder: StateDir,
    target: String,
    is_done: AtomicBool,
}

impl Backup {
    pub fn new(folder: &StateDir, target: &str) -> Self {
        Self { folder: folder.clone(), target: target.to_owned(), is_done: AtomicBool::new(false) }
    }

    /// Call it before `file` gets `contents`, and do not write if it fails.
    pub fn keep(&self, file: &ManagedFile, contents: &[u8]) -> Result<(), Problem> {
        if self.is_done.load(Ordering::Relaxed) {
            return Ok(());
        }
        let path = file.path();
        // The digest is of the path, so the copy is still found after the target is renamed.
        let ending = format!(".{:.8}.original", sha256_hex(path.as_os_str().as_encoded_bytes()));
        if self.folder.names_ending_in(&ending).is_empty() {
            let found = if was_written_by_us(path) {
                None
            } else {
                file.read().map_err(WriteError::at(path))?
            };
            let original = found.filter(|found| found != contents).unwrap_or_default();
            let copy =
                ManagedFile::private(self.folder.file(&format!("{}{ending}", self.target)), 0o600);
            // An empty copy only marks the path as ours, so nothing is lost without it.
            let saved = self.folder.create().and_then(|()| copy.ensure(&original));
            if let Err(error) = saved
                && !original.is_empty()
            {
                let message =
                    format!("cannot back up {}, so it is not replaced: {error}", path.display());
                return Err(Problem::new(Reason::WriteFailed, message));
            }
        }
        self.is_done.store(true, Ordering::Relaxed);
        Ok(())
    }
}
