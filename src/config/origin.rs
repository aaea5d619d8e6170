//! Finds the config's text.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{ConfigError, MAX_FILE_BYTES};
use crate::system::files::read_text;

pub const DEFAULT_PATH: &str = "/etc/rejoin/rejoin.toml";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File(PathBuf),
    /// No file was named, and there is none at the default path.
    Defaults,
}

impl Origin {
    pub fn find(named: Option<&Path>) -> Self {
        if let Some(path) = named {
            return Self::File(path.to_owned());
        }
        // A dangling symlink, or a folder that we may not enter, is not the absence of a config.
        match Path::new(DEFAULT_PATH).symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Self::Defaults,
            _ => Self::File(DEFAULT_PATH.into()),
        }
    }

    pub fn read(&self) -> Result<String, ConfigError> {
        let Self::File(path) = self else { return Ok("[nomad]".into()) };
        read_text(path, MAX_FILE_BYTES)
            .map_err(|error| ConfigError::new(self, format!("cannot read it: {error}")))
    }

    /// Where relative paths start, and credentials are looked for.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::File(path) => path.with_file_name(""),
            Self::Defaults => Path::new(DEFAULT_PATH).with_file_name(""),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Defaults => write!(f, "{DEFAULT_PATH} (not found, so the defaults are used)"),
        }
    }
}
