//! Settings that an agent's own config supplies. They rank between the environment and the defaults.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::ServerName;

use crate::model::Secret;
use crate::system::http::Location;
use crate::system::tls::TlsSettings;

/// A value, and the file of the agent's that sets it.
#[derive(Clone, Debug, PartialEq)]
pub struct FromFile<T> {
    pub value: T,
    pub file: Arc<Path>,
}

/// `None` while no file sets it.
pub type Setting<T = String> = Option<FromFile<T>>;

impl<T> FromFile<T> {
    pub fn with<U>(&self, value: U) -> FromFile<U> {
        FromFile { value, file: self.file.clone() }
    }
}

pub fn value_of<T: Clone>(setting: &Option<FromFile<T>>) -> Option<T> {
    setting.as_ref().map(|setting| setting.value.clone())
}

pub fn file_of<T>(setting: &Option<FromFile<T>>) -> Option<&Path> {
    setting.as_ref().map(|setting| &*setting.file)
}

/// How to reach one API.
#[derive(Clone, Debug, Default)]
pub struct Inherited {
    pub location: Option<FromFile<Location>>,
    pub ca: Option<FromFile<PathBuf>>,
    pub identity: Option<FromFile<(PathBuf, PathBuf)>>,
    pub server_name: Option<FromFile<ServerName<'static>>>,
    pub skip_verify: bool,
    pub token: Option<FromFile<Secret>>,
    pub basic_auth: Option<Secret>,
    pub namespace: Option<FromFile<String>>,
}

impl Inherited {
    /// Fills the gaps in `own`. To name a CA is to ask for verification.
    pub fn complete(&self, own: TlsSettings) -> TlsSettings {
        TlsSettings {
            skip_verify: own.skip_verify || self.skip_verify && own.ca.is_none(),
            ca: own.ca.or(value_of(&self.ca)),
            identity: own.identity.or(value_of(&self.identity)),
            server_name: own.server_name.or(value_of(&self.server_name)),
        }
    }
}
