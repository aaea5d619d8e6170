//! A file that rejoin keeps at given contents.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};
use rustix::io::Errno;

use super::atomic::{Exposed, digest_when_written, folder_of, follow_links};
use super::{Attributes, Removals, StagedFile, WriteError, read_bytes};
use crate::model::text::sha256_hex;
use crate::system::lock;

/// It fits the largest reply from Consul together with the servers that have just left the list.
const MAX_BYTES: u64 = 128 << 20;
const OTHERS_READ: u32 = 0o004;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub path: PathBuf,
    /// What the operator asked for. The rest comes from the existing file.
    pub attributes: Attributes,
    /// Then it is not written while every user can read it, unless the operator's `mode` says so.
    pub holds_secrets: bool,
}

impl Destination {
    /// The attributes to write, given those that the file has or last had.
    fn attributes_over(&self, found: Attributes) -> Attributes {
        let default = if self.holds_secrets { 0o600 } else { 0o644 };
        self.attributes.or(Attributes { mode: found.mode.or(Some(default)), ..found })
    }

    /// Closing the file ourselves could lock out whoever needs it, as with `/etc/hosts`.
    fn refuse_exposure(&self, found: &fs::Metadata) -> io::Result<()> {
        let is_open = self.attributes.mode.is_none() && found.mode() & OTHERS_READ != 0;
        if self.holds_secrets && is_open {
            return Err(io::Error::other(Exposed(found.mode() & 0o777)));
        }
        Ok(())
    }
}

/// The path with its symlinks resolved, as far as they exist.
pub fn real_path(path: &Path) -> PathBuf {
    let path = follow_links(path).unwrap_or_else(|_| path.to_owned());
    let folder = fs::canonicalize(folder_of(&path)).ok();
    folder.zip(path.file_name()).map_or_else(|| path.clone(), |(folder, name)| folder.join(name))
}

#[derive(Debug)]
pub struct ManagedFile {
    destination: Destination,
    /// So that a deleted file comes back as it was.
    last_seen: Mutex<Attributes>,
    removals: Removals,
}

impl ManagedFile {
    pub fn new(destination: Destination) -> Self {
        Self::tracked(destination, Removals::default())
    }

    /// Records in `removals` each time that the file is found to have been removed.
    pub fn tracked(destination: Destination, removals: Removals) -> Self {
        Self { destination, last_seen: Mutex::default(), removals }
    }

    /// A file of our own, whose mode is always `mode`.
    pub fn private(path: PathBuf, mode: u32) -> Self {
        let attributes = Attributes { mode: Some(mode), ..Attributes::default() };
        Self::new(Destination { path, attributes, holds_secrets: false })
    }

    pub fn path(&self) -> &Path {
        &self.destination.path
    }

    /// What the file holds, if it exists.
    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        self.inspect()?.map(|_| read_bytes(&follow_links(self.path())?, MAX_BYTES)).transpose()
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.inspect().ok()??.modified().ok()
    }

    /// Whether it exists, and not every user can read it.
    pub fn is_private(&self) -> bool {
        self.inspect().ok().flatten().is_some_and(|file| file.mode() & OTHERS_READ == 0)
    }

    /// Whether every user could read it after the next write.
    pub fn would_be_public(&self) -> bool {
        let found = self.inspect().ok().flatten();
        let found = found.as_ref().map_or_else(|| *lock(&self.last_seen), Attributes::from);
        self.destination.attributes_over(found).mode.is_none_or(|mode| mode & OTHERS_READ != 0)
    }

    /// Whether `text` is known to be what rejoin last wrote to it.
    pub fn was_written_with(&self, text: &str) -> bool {
        digest_when_written(self.path()) == Some(sha256_hex(text.as_bytes()))
    }

    fn inspect(&self) -> io::Result<Option<fs::Metadata>> {
        match fs::metadata(self.path()) {
            Ok(file) if file.is_file() => {
                self.removals.note_present(self.path());
                Ok(Some(file))
            }
            Ok(_) => Err(io::Error::other("it is not a regular file")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.removals.note_missing(self.path(), Instant::now());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the file already has these contents, and the attributes that were asked for.
    pub fn is_current(&self, contents: &[u8]) -> Result<bool, WriteError> {
        let Some(file) = self.inspect().map_err(WriteError::at(self.path()))? else {
            return Ok(false);
        };
        self.destination.refuse_exposure(&file).map_err(WriteError::at(self.path()))?;
        let found = Attributes::from(&file);
        *lock(&self.last_seen) = found;
        Ok(self.destination.attributes_over(found) == found
            && file.len() == contents.len() as u64
            && read_bytes(self.path(), file.len()).is_ok_and(|held| held == contents))
    }

    /// Finds, without writing, what would keep even root from replacing the file.
    pub fn check_writable(&self) -> Result<(), WriteError> {
        let check = || {
            if let Some(file) = self.inspect()? {
                self.destination.refuse_exposure(&file)?;
            }
            let path = follow_links(self.path())?;
            let disk = statvfs(folder_of(&path))?;
            let file = statx(CWD, &path, AtFlags::empty(), StatxFlags::empty());
            let obstacle = if disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
                Errno::ROFS
            } else if disk.f_blocks > 0 && disk.f_bfree == 0 {
                Errno::NOSPC
            } else if file
                .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
            {
                Errno::BUSY
            } else {
                return Ok(());
            };
            Err(io::Error::from(obstacle))
        };
        match check() {
            // The daemon may see more than the user who asks.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome.map_err(WriteError::at(self.path())),
        }
    }

    /// What the file holds, as text. One that is missing or unreadable is empty.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.read().ok().flatten().unwrap_or_default()).into_owned()
    }

    /// Call `is_current` first, which notes the attributes to keep, and refuses to expose a secret.
    pub fn stage(&self, contents: &[u8]) -> Result<StagedFile, WriteError> {
        self.stage_as(".rejoin-new", contents)
    }

    /// A staged file that is only to be checked, and does not disturb a running daemon's.
    pub fn stage_trial(&self, contents: &[u8]) -> Result<StagedFile, WriteError> {
        self.stage_as(".rejoin-trial", contents)
    }

    fn stage_as(&self, ending: &str, contents: &[u8]) -> Result<StagedFile, WriteError> {
        if contents.len() as u64 > MAX_BYTES {
            let why = format!("it would be over the limit of {} MiB", MAX_BYTES >> 20);
            return Err(WriteError::at(self.path())(io::Error::other(why)));
        }
        let attributes = self.destination.attributes_over(*lock(&self.last_seen));
        StagedFile::new(self.path(), ending, contents, attributes)
            .map_err(WriteError::at(self.path()))
    }

    /// Makes the file hold `contents`, and says whether that took a write.
    pub fn ensure(&self, contents: &[u8]) -> Result<bool, WriteError> {
        if self.is_current(contents)? {
            return Ok(false);
        }
        self.stage(contents)?.install().map_err(WriteError::at(self.path()))?;
        self.removals.note_present(self.path());
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    fn managed(path: &Path) -> ManagedFile {
        let attributes = Attributes::default();
        ManagedFile::new(Destination { path: path.into(), attributes, holds_secrets: false })
    }

    #[test]
    fn an_identical_write_is_skipped() {
        let folder = tempfile::tempdir().unwrap();
        let file = managed(&folder.path().join("f"));
        assert!(file.ensure(b"one").unwrap());
        assert!(!file.ensure(b"one").unwrap());
        assert!(file.ensure(b"two").unwrap());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_mode_survives_a_rewrite_and_a_deletion() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        let file = managed(&path);
        file.ensure(b"one").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        file.ensure(b"two").unwrap();
        fs::remove_file(&path).unwrap();
        file.ensure(b"two").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn an_acl_survives_a_rewrite() {
        use rustix::fs::{XattrFlags, getxattr, setxattr};
        const ACL: &str = "system.posix_acl_access";
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        fs::write(&path, "one").unwrap();
        // As `setfacl -m u:USER:r` leaves a private file: owner, user, group, mask and others.
        let (user, none) = (rustix::process::geteuid().as_raw(), u32::MAX);
        let entries = [(1, 6, none), (2, 4, user), (4, 0, none), (16, 4, none), (32, 0, none)];
        let words = entries.into_iter().flat_map(|(tag, rights, id)| [tag | rights << 16, id]);
        let acl: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        setxattr(&path, ACL, &acl, XattrFlags::empty()).unwrap();
        assert!(managed(&path).ensure(b"two").unwrap());
        let mut found = [0; 64];
        let length = getxattr(&path, ACL, &mut found).unwrap();
        assert_eq!(found[..length], acl);
    }

    #[test]
    fn a_removal_counts_even_if_the_target_restarts_before_it_looks() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        let first = managed(&path);
        first.ensure(b"one").unwrap();
        for _ in 0..2 {
            fs::remove_file(&path).unwrap();
            let restarted = ManagedFile::tracked(first.destination.clone(), first.removals.clone());
            restarted.ensure(b"one").unwrap();
        }
        assert!(first.removals.warning(&path, Instant::now()).is_some());
    }

    #[test]
    fn a_removal_counts_once_and_a_write_or_an_edit_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        let file = managed(&path);
        let warns = || file.removals.warning(&path, Instant::now()).is_some();
        file.ensure(b"one").unwrap();
        fs::remove_file(&path).unwrap();
        assert_eq!(file.read().unwrap(), None);
        file.ensure(b"one").unwrap();
        file.ensure(b"two").unwrap();
        fs::write(&path, "edited").unwrap();
        file.ensure(b"two").unwrap();
        assert!(!warns());
        fs::remove_file(&path).unwrap();
        file.ensure(b"two").unwrap();
        assert!(warns());
    }

    #[test]
    fn symlinks_are_followed_but_not_in_circles_or_to_devices() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        symlink("real", at("link")).unwrap();
        managed(&at("link")).ensure(b"one").unwrap();
        assert!(at("link").is_symlink());
        assert_eq!(fs::read(at("real")).unwrap(), b"one");
        symlink("loop", at("loop")).unwrap();
        assert!(managed(&at("loop")).ensure(b"one").is_err());
        let _socket = std::os::unix::net::UnixListener::bind(at("socket")).unwrap();
        let error = managed(&at("socket")).ensure(b"one").unwrap_err();
        assert!(error.to_string().contains("not a regular file"));
    }
}
