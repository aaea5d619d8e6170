//! Records where each setting came from, for `doctor`.

use std::fmt::{self, Display};
use std::path::Path;

use super::inherited::{Inherited, file_of};
use super::{Environment, Section};
use crate::system::http::{ClientSettings, TokenSource};

/// The settings of one section. It holds no secret.
#[derive(Clone, Debug, Default)]
pub struct Sources(Vec<String>);

/// A setting that only moves to another file is no reason to restart a target.
impl PartialEq for Sources {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Display for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("; "))
    }
}

pub struct Tracer<'a> {
    section: &'a Section<'a>,
    environment: &'a Environment,
    pub sources: Sources,
}

impl<'a> Tracer<'a> {
    pub fn new(section: &'a Section<'a>, environment: &'a Environment) -> Self {
        Self { section, environment, sources: Sources::default() }
    }

    /// `file` is the agent's file that has a value for it, if any.
    pub fn note(
        &mut self,
        key: &str,
        value: impl Display,
        variables: &[&str],
        file: Option<&Path>,
    ) {
        let variable = variables.iter().find(|name| self.environment.get(name).is_some());
        let source = match (variable, file) {
            _ if self.section.has(key) => "rejoin's config".to_owned(),
            (Some(variable), _) => variable.to_string(),
            (None, Some(file)) => file.display().to_string(),
            (None, None) => "the default".to_owned(),
        };
        self.sources.0.push(format!("{key} {value} from {source}"));
    }

    /// Notes the TLS settings and the token. `prefix` is `CONSUL` or `NOMAD`.
    pub fn credentials(&mut self, api: &ClientSettings, prefix: &str, inherited: &Inherited) {
        let [ca_cert, ca_path, cert, key, name] =
            ["CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY", "TLS_SERVER_NAME"]
                .map(|suffix| format!("{prefix}_{suffix}"));
        if let Some(path) = &api.tls.ca {
            self.note("ca_file", path.display(), &[&ca_cert, &ca_path], file_of(&inherited.ca));
        }
        if let Some((cert_file, key_file)) = &api.tls.identity {
            self.note("cert_file", cert_file.display(), &[&cert], file_of(&inherited.identity));
            self.note("key_file", key_file.display(), &[&key], file_of(&inherited.identity));
        }
        if let Some(value) = &api.tls.server_name {
            self.note("tls_server_name", value.to_str(), &[&name], file_of(&inherited.server_name));
        }
        match &api.token {
            Some((_, TokenSource::File(path))) => {
                self.sources.0.push(format!("a token from {}", path.display()));
            }
            Some((kind, TokenSource::Fixed(_))) => {
                self.note("a", "token", &[kind.variable], file_of(&inherited.token));
            }
            None => {}
        }
    }
}
