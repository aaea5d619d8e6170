//! Finds the files that Nomad or Consul loads, and parses them again only when one has changed.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::model::Syntax;
use crate::system::files::{Stamp, read_bytes, real_path};
use crate::system::lock;

const MAX_BYTES: u64 = 4 << 20;

/// The settings of one kind of agent.
pub trait Merge: Default {
    /// Applies one more file. If that cannot be parsed, nothing changes.
    fn merge(&mut self, path: &Path, text: &str) -> Result<(), String>;
}

/// What the agent would load if it started now, without the drop-in.
#[derive(Debug, Default, PartialEq)]
pub struct Snapshot<C> {
    pub merged: C,
    /// In the agent's order.
    pub files: Vec<File<C>>,
    /// How many of `files` load before the drop-in, if that is among them.
    pub drop_in_place: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub struct File<C> {
    pub path: PathBuf,
    /// What it says by itself, or why it cannot be read.
    pub config: Result<C, String>,
}

impl<C> Snapshot<C> {
    pub fn unreadable(&self) -> impl Iterator<Item = (&Path, &String)> {
        self.files.iter().filter_map(|file| Some((&*file.path, file.config.as_ref().err()?)))
    }

    /// The first file that cannot be read now, and was not unreadable `before`.
    pub fn newly_unreadable(&self, before: &Self) -> Option<(&Path, &String)> {
        self.unreadable().find(|(path, _)| !before.unreadable().any(|(known, _)| known == *path))
    }
}

#[derive(Debug, PartialEq)]
enum Entry {
    DropIn,
    File(PathBuf, Stamp),
    Unreadable(PathBuf, String),
}

type Cached<C> = (Vec<Entry>, Arc<Snapshot<C>>);

#[derive(Debug)]
pub struct Reader<C> {
    /// Files and folders, as the agent's flags name them.
    paths: Vec<PathBuf>,
    drop_in: PathBuf,
    cache: Mutex<Option<Cached<C>>>,
}

impl<C: Merge> Reader<C> {
    pub fn new(paths: Vec<PathBuf>, drop_in: PathBuf) -> Self {
        Self { paths, drop_in, cache: Mutex::default() }
    }

    /// It may block.
    pub fn read(&self) -> Arc<Snapshot<C>> {
        let entries: Vec<Entry> = self.paths.iter().flat_map(|path| self.list(path)).collect();
        if let Some((_, snapshot)) = lock(&self.cache).as_ref().filter(|(old, _)| *old == entries) {
            return snapshot.clone();
        }
        let (mut snapshot, mut may_cache) = (Snapshot::default(), true);
        for entry in &entries {
            let (path, config) = match entry {
                Entry::DropIn => {
                    snapshot.drop_in_place = Some(snapshot.files.len());
                    continue;
                }
                Entry::Unreadable(path, why) => (path, Err(why.clone())),
                Entry::File(path, _) => match read_bytes(path, MAX_BYTES) {
                    Ok(bytes) => (path, merge(&mut snapshot.merged, path, &bytes)),
                    Err(error) => {
                        // Any other failure may pass without a change to the file.
                        may_cache &= error.kind() == ErrorKind::PermissionDenied;
                        (path, Err(error.to_string()))
                    }
                },
            };
            snapshot.files.push(File { path: path.clone(), config });
        }
        let snapshot = Arc::new(snapshot);
        *lock(&self.cache) = may_cache.then(|| (entries, snapshot.clone()));
        snapshot
    }

    fn list(&self, path: &Path) -> Vec<Entry> {
        let own_folder = self.drop_in.parent().unwrap_or(&self.drop_in);
        let is_own_folder = || path == own_folder || real_path(path) == real_path(own_folder);
        let mut paths = match loaded_from(path) {
            Ok(paths) => paths,
            // The agent may not be installed yet, and the write of the drop-in reports that.
            Err(error) if error.kind() == ErrorKind::NotFound && is_own_folder() => Vec::new(),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotADirectory | ErrorKind::NotFound) =>
            {
                return self.entry(path.to_owned()).into_iter().collect();
            }
            Err(error) => return vec![Entry::Unreadable(path.to_owned(), error.to_string())],
        };
        // The drop-in has its place even before it is written.
        if is_own_folder() {
            paths.retain(|path| path.file_name() != self.drop_in.file_name());
            paths.push(self.drop_in.clone());
        }
        paths.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
        paths.into_iter().filter_map(|path| self.entry(path)).collect()
    }

    fn entry(&self, path: PathBuf) -> Option<Entry> {
        if path == self.drop_in || path.is_symlink() && real_path(&path) == real_path(&self.drop_in)
        {
            return Some(Entry::DropIn);
        }
        Some(match fs::metadata(&path) {
            Ok(found) if found.is_dir() => return None,
            Ok(found) if !found.is_file() => Entry::Unreadable(path, "it is not a file".into()),
            Ok(found) if found.len() > MAX_BYTES => {
                Entry::Unreadable(path, "it is over the limit of 4 MiB".into())
            }
            Ok(found) => Entry::File(path, Stamp::from(&found)),
            Err(error) => Entry::Unreadable(path, error.to_string()),
        })
    }
}

fn loaded_from(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_editors_lock = entry.file_name().as_encoded_bytes().starts_with(b".#");
        if Syntax::of(&entry.path()).is_some() && !is_editors_lock {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

/// Returns what the file says by itself.
fn merge<C: Merge>(merged: &mut C, path: &Path, bytes: &[u8]) -> Result<C, String> {
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
    let mut alone = C::default();
    alone.merge(path, text)?;
    merged.merge(path, text)?;
    Ok(alone)
}
