//! The token and TLS keys that `[consul]` and `[nomad]` have in common.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustls::pki_types::ServerName;

use super::{ConfigError, Environment, Section, values};
use crate::system::files::read_text;
use crate::system::http::{Location, TokenKind, TokenSource};
use crate::system::tls::TlsSettings;

pub const KEYS: &[&str] = &["token_file", "ca_file", "cert_file", "key_file", "tls_server_name"];
const TLS_KEYS: [&str; 4] = ["ca_file", "cert_file", "key_file", "tls_server_name"];
/// The files beside the config that hold tokens.
pub const TOKEN_FILES: [&str; 3] = ["consul-token", "consul-agent-token", "nomad-token"];
const MAX_BLANK_BYTES: u64 = 1 << 10;

pub fn file_mentions_tls(section: &Section) -> bool {
    TLS_KEYS.iter().any(|key| section.has(key))
}

/// `prefix` is `CONSUL` or `NOMAD`.
pub fn tls(
    section: &Section,
    environment: &Environment,
    prefix: &str,
    skip_verify: bool,
) -> Result<TlsSettings, ConfigError> {
    let variable = |suffix| format!("{prefix}_{suffix}");
    let path = |key, suffix| Ok(section.path(key)?.or_else(|| environment.path(&variable(suffix))));
    let lacks = |key, suffix| {
        let message = "a client certificate needs both cert_file and key_file";
        section.error(key, format!("{message}; set this key or {}", variable(suffix)))
    };
    let identity = match (path("cert_file", "CLIENT_CERT")?, path("key_file", "CLIENT_KEY")?) {
        (Some(_), None) => return Err(lacks("key_file", "CLIENT_KEY")),
        (None, Some(_)) => return Err(lacks("cert_file", "CLIENT_CERT")),
        (cert, key) => cert.zip(key),
    };
    let server_name = |text: &str| {
        ServerName::try_from(text.to_owned())
            .map_err(|_| "expected a host name with no port".into())
    };
    let name_variable = variable("TLS_SERVER_NAME");
    let server_name = match section.get("tls_server_name", |v| server_name(&values::text(v)?))? {
        Some(name) => Some(name),
        None => (environment.get(&name_variable).map(server_name).transpose())
            .map_err(|why: String| ConfigError::new(&name_variable, why))?,
    };
    let ca = path("ca_file", "CACERT")?.or_else(|| environment.path(&variable("CAPATH")));
    // The file beats the environment, and naming a CA there asks for verification.
    let skip_verify = skip_verify && !section.has("ca_file");
    Ok(TlsSettings { ca, identity, server_name, skip_verify })
}

/// `credential` is one of [`TOKEN_FILES`]. It is the last resort.
pub fn token(
    section: &Section,
    environment: &Environment,
    file_variable: Option<&str>,
    kind: TokenKind,
    credential: &str,
) -> Result<Option<(TokenKind, TokenSource)>, ConfigError> {
    let from_environment = file_variable.and_then(|name| environment.path(name));
    if let Some(path) = section.path("token_file")?.or(from_environment) {
        return Ok(Some((kind, TokenSource::File(path))));
    }
    let fixed = environment.get(kind.variable).map(|text| kind.parse(text)).transpose();
    let fixed = fixed.map_err(|why| ConfigError::new(kind.variable, why))?.map(TokenSource::Fixed);
    let source =
        fixed.or_else(|| credential_file(section, environment, credential).map(TokenSource::File));
    Ok(source.map(|source| (kind, source)))
}

/// A systemd credential of this name, or else such a file beside the config.
pub fn credential_file(
    section: &Section,
    environment: &Environment,
    name: &str,
) -> Option<PathBuf> {
    let folders = environment.path("CREDENTIALS_DIRECTORY").into_iter().chain([section.folder()]);
    folders.map(|folder| folder.join(name)).find(|path| has_token(path))
}

/// A blank file has none. One that cannot be read counts, so that the fault is reported and rejoin
/// does not go on anonymously.
pub fn has_token(path: &Path) -> bool {
    match read_text(path, MAX_BLANK_BYTES) {
        Ok(contents) => !contents.trim().is_empty(),
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

pub fn warn_of_weak_tls(
    section: &Section,
    location: &Location,
    tls: &TlsSettings,
    warnings: &mut Vec<String>,
) {
    if location.uses_tls() && tls.skip_verify {
        warnings.push(format!(
            "the environment or Nomad's config turns off certificate checks for {location}"
        ));
    } else if !location.uses_tls() && file_mentions_tls(section) {
        warnings.push(format!("{location} is not https://, so its TLS settings are unused"));
    }
}
