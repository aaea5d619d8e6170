//! A secret that comes from a file or a Consul key, and may change at any time.

use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use super::Job;
use crate::consul::{Observation, kv};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Secret};
use crate::system::files::{off_thread, read_text};

/// How long a read may take before it is reported. A pipe gives up by itself just before.
pub const SECRET_READ: Duration = secs(6);
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    File(PathBuf),
    Key(String),
    /// As it was when the config was read.
    Variable {
        name: String,
        value: Option<Secret>,
    },
}

/// Why there is no secret. The text is the rest of a sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MissingSecret {
    /// The key, file or variable is known not to exist.
    #[error("{0}")]
    Absent(String),
    /// It is empty, or cannot be read.
    #[error("{0}")]
    Unusable(String),
}

impl SecretSource {
    /// The I/O behind the path that [`WatchedSecret::plan`] returns.
    pub async fn read_file(path: PathBuf) -> Result<Secret, MissingSecret> {
        off_thread(move || {
            read_text(&path, MAX_FILE_BYTES).map(Secret::new).map_err(|error| {
                let why = format!("cannot read {}: {error}", path.display());
                match error.kind() {
                    ErrorKind::NotFound => MissingSecret::Absent(why),
                    _ => MissingSecret::Unusable(why),
                }
            })
        })
        .await
    }

    /// The spaces and line breaks around a secret are how it was saved, and not part of it.
    fn trimmed(&self, secret: Option<&Secret>) -> Result<Secret, MissingSecret> {
        match secret.map(|secret| secret.expose().trim()) {
            None => Err(MissingSecret::Absent(format!("{self} does not exist"))),
            Some("") => Err(MissingSecret::Unusable(format!("{self} is empty"))),
            Some(text) => Ok(Secret::new(text)),
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Key(key) => write!(f, "the key {key}"),
            Self::Variable { name, .. } => write!(f, "the variable {name}"),
        }
    }
}

#[derive(Debug)]
pub struct WatchedSecret {
    source: SecretSource,
    file_period: Duration,
    file_job: Job,
    latest: Option<Result<Secret, MissingSecret>>,
    consul_problem: Option<Problem>,
}

impl WatchedSecret {
    pub fn new(source: SecretSource, file_period: Duration) -> Self {
        let latest = match &source {
            SecretSource::Variable { value, .. } => Some(source.trimmed(value.as_ref())),
            SecretSource::File(_) | SecretSource::Key(_) => None,
        };
        Self { source, file_period, file_job: Job::default(), latest, consul_problem: None }
    }

    pub fn source(&self) -> &SecretSource {
        &self.source
    }

    /// `None` until the source has answered. A key keeps its value while Consul is down.
    pub fn latest(&self) -> Option<&Result<Secret, MissingSecret>> {
        self.latest.as_ref()
    }

    pub fn consul_problem(&self) -> Option<&Problem> {
        self.consul_problem.as_ref()
    }

    /// The key to watch.
    pub fn key(&self) -> Option<&str> {
        match &self.source {
            SecretSource::Key(key) => Some(key),
            SecretSource::File(_) | SecretSource::Variable { .. } => None,
        }
    }

    /// The file to read now, if that is due. Report how it went with `file_read`.
    pub fn plan(&mut self, clock: &mut Clock) -> Option<PathBuf> {
        match &self.source {
            SecretSource::File(path) if self.file_job.is_due(clock) => {
                self.file_job.start(clock);
                Some(path.clone())
            }
            _ => None,
        }
    }

    pub fn file_read(&mut self, outcome: Result<Secret, MissingSecret>, clock: &mut Clock) {
        self.file_job.finish(clock.about(self.file_period), clock);
        self.latest = Some(outcome.and_then(|text| self.source.trimmed(Some(&text))));
    }

    /// Ignores any key but its own.
    pub fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        if self.key() != Some(key) {
            return;
        }
        self.consul_problem = observation.problem().cloned();
        if let Some(value) = observation.fresh() {
            self.latest = Some(self.source.trimmed(value.as_ref()));
        }
    }
}
