//! State that outlives the process, as JSON with a format version.

use std::marker::PhantomData;
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{ManagedFile, Stamp, StateDir, WriteError};
use crate::model::{Problem, Reason, StateFormat};
use crate::system::lock;

#[derive(Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    state: T,
}

#[derive(Deserialize)]
struct Header {
    version: u64,
}

enum Contents<T> {
    Nothing,
    Readable(T),
    Corrupt,
    Newer(u64),
}

pub struct StateFile<T> {
    folder: StateDir,
    file: ManagedFile,
    /// The file as we last saved it.
    saved: Mutex<Option<Stamp>>,
    format: PhantomData<fn(T)>,
}

impl<T: StateFormat> StateFile<T> {
    pub fn new(folder: &StateDir, target: &str) -> Self {
        let file = ManagedFile::private(folder.file(&format!("{target}.{}.json", T::KIND)), 0o600);
        Self { folder: folder.clone(), file, saved: Mutex::default(), format: PhantomData }
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.file.modified()
    }

    pub fn exists(&self) -> bool {
        self.file.path().exists()
    }

    /// The saved state, if there is any that this release can read.
    pub fn load(&self) -> Option<T> {
        self.read().inspect_err(|why| tracing::warn!("ignoring the state file {why}")).ok()?
    }

    /// The error names the file.
    pub fn read(&self) -> Result<Option<T>, String> {
        let why = match self.find() {
            Ok(Contents::Nothing) => return Ok(None),
            Ok(Contents::Readable(state)) => return Ok(Some(state)),
            Ok(Contents::Corrupt) => "it is corrupt".to_owned(),
            Ok(Contents::Newer(_)) => "it is from a newer rejoin".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(format!("{}: {why}", self.file.path().display()))
    }

    /// Never overwrites what it cannot read: a corrupt file is set aside, and a newer one stays.
    pub fn save(&self, state: &T) -> Result<(), Problem> {
        let path = self.file.path();
        let failed = WriteError::at(path);
        self.folder.create()?;
        // What we saved ourselves need not be parsed again, which for a long list is slow.
        let is_ours = lock(&self.saved).is_some_and(|it| Some(it) == Stamp::of(path));
        match if is_ours { Contents::Nothing } else { self.find().map_err(&failed)? } {
            Contents::Nothing | Contents::Readable(_) => {}
            Contents::Corrupt => {
                fs::rename(path, path.with_extension("corrupt")).map_err(&failed)?
            }
            Contents::Newer(version) => {
                let path = path.display();
                let message = format!("{path} is in format {version}, from a newer rejoin");
                return Err(Problem::new(Reason::WriteFailed, message).hint(
                    "Upgrade rejoin, or move the file away. Until then, rejoin does not change it.",
                ));
            }
        }
        let json = serde_json::to_vec(&Versioned { version: T::VERSION, state });
        self.file.ensure(&json.map_err(|error| failed(error.into()))?)?;
        *lock(&self.saved) = Stamp::of(path);
        Ok(())
    }

    /// Leaves a file that it cannot read, or cannot delete.
    pub fn remove(&self) {
        if matches!(self.find(), Ok(Contents::Readable(_))) {
            let _ = fs::remove_file(self.file.path());
        }
    }

    /// Reads the file and deletes it. Of one that it cannot delete, it gives nothing.
    pub fn take(&self) -> Option<T> {
        let Ok(Contents::Readable(state)) = self.find() else { return None };
        fs::remove_file(self.file.path()).ok().map(|()| state)
    }

    fn find(&self) -> io::Result<Contents<T>> {
        let Some(bytes) = self.file.read()? else { return Ok(Contents::Nothing) };
        Ok(match serde_json::from_slice(&bytes) {
            Ok(Header { version }) if version > T::VERSION => Contents::Newer(version),
            Ok(_) => serde_json::from_slice(&bytes).map_or(Contents::Corrupt, Contents::Readable),
            Err(_) => Contents::Corrupt,
        })
    }
}
