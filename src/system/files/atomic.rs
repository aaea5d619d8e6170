//! Replaces a file in one step, durably.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use tempfile::NamedTempFile;

use crate::model::text::sha256_hex;
use crate::model::{Problem, Reason};
use crate::system::lock;

const MAX_LINKS: usize = 40;
/// Where `setfacl` keeps its entries.
const ACL: &str = "system.posix_acl_access";
/// An extended attribute on every file that we write, where the filesystem has them. It holds
/// the digest of what we wrote, and only those who may read the file can read it.
const OUR_MARK: &str = "user.rejoin";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub mode: Option<u32>,
    pub owner: Option<u32>,
    pub group: Option<u32>,
}

impl Attributes {
    pub fn or(self, other: Self) -> Self {
        Self {
            mode: self.mode.or(other.mode),
            owner: self.owner.or(other.owner),
            group: self.group.or(other.group),
        }
    }
}

impl From<&fs::Metadata> for Attributes {
    fn from(file: &fs::Metadata) -> Self {
        Self { mode: Some(file.mode() & 0o777), owner: Some(file.uid()), group: Some(file.gid()) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct WriteError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// The cause of a [`WriteError`] that protects a secret.
#[derive(Debug, thiserror::Error)]
#[error("it would contain a secret, but its mode {0:04o} lets every user read it")]
pub struct Exposed(pub u32);

impl WriteError {
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self { path: path.to_owned(), cause }
    }
}

impl From<WriteError> for Problem {
    fn from(error: WriteError) -> Self {
        let path = error.path.display();
        let because =
            |why| Problem::new(Reason::WriteFailed, format!("cannot write {path}: {why}"));
        match error.cause.kind() {
            ErrorKind::ResourceBusy => because("it is a bind mount; mount its folder instead")
                .hint(
                    "rejoin cannot replace a mounted file atomically. Mount the folder that \
                     contains it.",
                ),
            ErrorKind::NotFound => because("its folder does not exist")
                .hint("Create the folder, or correct the path. rejoin keeps trying."),
            _ if error.cause.get_ref().is_some_and(|cause| cause.is::<Exposed>()) => {
                Problem::new(Reason::WriteFailed, error.to_string()).hint(
                    "Set mode, such as \"0640\", with an owner or group that lets the agent read \
                     the file. Or give each value that is no secret `secret = false`. If the \
                     file already holds a secret, rotate it.",
                )
            }
            _ => Problem::new(Reason::WriteFailed, error.to_string()),
        }
    }
}

/// New contents, synced to disk beside their destination. Dropping it removes them.
/// The file has a name, because a `check` command needs a path to read.
pub struct StagedFile {
    file: NamedTempFile,
    destination: PathBuf,
    _name_lock: NameLock,
}

/// Keeps two writers off one name. A write outlives a target that a reload has stopped.
struct NameLock(PathBuf);

static LOCKED_NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

impl NameLock {
    fn new(path: PathBuf) -> io::Result<Self> {
        let mut locked = lock(&LOCKED_NAMES);
        if locked.contains(&path) {
            return Err(io::Error::other("an earlier write is still running"));
        }
        locked.push(path.clone());
        Ok(Self(path))
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        lock(&LOCKED_NAMES).retain(|path| *path != self.0);
    }
}

impl StagedFile {
    /// `ending` goes on the hidden file's name.
    pub fn new(
        path: &Path,
        ending: &str,
        contents: &[u8],
        attributes: Attributes,
    ) -> io::Result<Self> {
        let destination = follow_links(path)?;
        // No agent loads this name, and as it is always the same, a crash leaves at most one.
        let mut name = OsString::from(".");
        name.push(destination.file_name().unwrap_or_default());
        name.push(ending);
        let folder = folder_of(&destination);
        let name_lock = NameLock::new(folder.join(&name))?;
        match fs::remove_file(&name_lock.0) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let file = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(folder)?;
        let mut open = file.as_file();
        open.write_all(contents)?;
        let _ = fsetxattr(open, OUR_MARK, sha256_hex(contents).as_bytes(), XattrFlags::empty());
        let ours = Attributes::from(&open.metadata()?);
        let wanted = attributes.or(ours);
        if wanted.group != ours.group {
            fchown(open, None, wanted.group)?;
        }
        // Without its ACL, the same mode would lock out a named user, and let the group in.
        let mut acl = [0; 4096];
        if let Ok(length) = getxattr(&destination, ACL, &mut acl) {
            fsetxattr(open, ACL, &acl[..length], XattrFlags::empty())?;
        }
        // The owner changes last, because after that the mode is no longer ours to set.
        if let Some(mode) = attributes.mode {
            open.set_permissions(Permissions::from_mode(mode))?;
        }
        if wanted.owner != ours.owner {
            fchown(open, wanted.owner, None)?;
        }
        open.sync_all()?;
        Ok(Self { file, destination, _name_lock: name_lock })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn install(self) -> io::Result<()> {
        self.file.persist(&self.destination)?;
        File::open(folder_of(&self.destination))?.sync_all()
    }
}

/// Somebody may have edited it since.
pub fn was_written_by_us(path: &Path) -> bool {
    digest_when_written(path).is_some()
}

pub fn digest_when_written(path: &Path) -> Option<String> {
    let mut mark = [0; 64];
    let length = getxattr(path, OUR_MARK, &mut mark).ok()?;
    Some(String::from_utf8_lossy(mark.get(..length)?).into_owned())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Finds the file behind a symlink, even a dangling one, so that the link itself survives.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Some(link) = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_symlink) else {
            return Ok(path);
        };
        path = folder_of(&path).join(fs::read_link(&path)?);
        // An agent often owns its config folder. It must not aim our privileges at other files.
        let trusted = [0, rustix::process::geteuid().as_raw()].contains(&link.uid());
        if !trusted && fs::metadata(folder_of(&path))?.uid() != link.uid() {
            return Err(io::Error::other(
                "it is another user's symlink, and points to a folder which that user does not own",
            ));
        }
    }
    Err(io::Error::other("it is a loop of symlinks"))
}
