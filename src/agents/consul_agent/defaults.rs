//! The defaults that Consul's own config gives to `[consul_agent]`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::agent_config::{AgentConfig, Listener};
use super::logic::RetryJoin;
use crate::agents::own_address;
use crate::config::agent_files::{Reader, Snapshot};
use crate::config::tls_files::{cannot_read, names_in};
use crate::config::{Inherited, Setting, value_of};
use crate::model::Secret;
use crate::system::files::Stamp;
use crate::system::http::Location;

/// Consul's files, as they were when our config was read.
#[derive(Clone, Debug)]
pub struct Defaults {
    paths: Vec<PathBuf>,
    reader: Arc<Reader<AgentConfig>>,
    snapshot: Arc<Snapshot<AgentConfig>>,
    tls_stamps: Vec<Option<Stamp>>,
    /// With no `paths`, this reads the drop-in's folder. A moved agent must be noticed even then.
    join_reader: Arc<Reader<AgentConfig>>,
}

/// What is taken from the files is compared where it ends up.
impl PartialEq for Defaults {
    fn eq(&self, other: &Self) -> bool {
        self.paths == other.paths
    }
}

/// Everything here may block.
impl Defaults {
    pub fn read(paths: Vec<PathBuf>, drop_in: &Path) -> Self {
        let reader_of = |paths| Arc::new(Reader::new(paths, drop_in.to_owned()));
        let reader = reader_of(paths.clone());
        let join_reader = match paths.is_empty() {
            true => reader_of(Vec::from_iter(drop_in.parent().map(Path::to_owned))),
            false => reader.clone(),
        };
        let snapshot: Arc<Snapshot<_>> = reader.read();
        Self { paths, reader, join_reader, tls_stamps: tls_stamps(&snapshot.merged), snapshot }
    }

    /// Consul's package brings a config even to a host that only uses its commands.
    pub fn has_run(&self) -> bool {
        let folder = self.snapshot.merged.data_dir.as_ref();
        folder.is_some_and(|it| Path::new(&it.value).join("node-id").exists())
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.snapshot.unreadable().map(|(path, why)| cannot_read("Consul", path, why))
    }

    /// It fails if a file has become unreadable.
    pub fn has_changed(&self) -> Result<bool, String> {
        let now = self.reader.read();
        match now.newly_unreadable(&self.snapshot) {
            Some((path, why)) => Err(cannot_read("Consul", path, why)),
            None => Ok(now != self.snapshot || tls_stamps(&now.merged) != self.tls_stamps),
        }
    }

    /// Whether the agent's address was found by trying, and so may move.
    pub fn is_guessed(&self) -> bool {
        let AgentConfig { client_addr, http, https, .. } = &self.snapshot.merged;
        let mut addresses = [client_addr, &http.address, &https.address].into_iter().flatten();
        addresses.any(|address| own_address::is_template(&address.value))
    }

    /// What the operator's files set now.
    pub fn retry_join(&self) -> RetryJoin {
        self.join_reader.read().merged.retry_join.iter().map(Secret::expose).collect()
    }

    pub fn recovery_token(&self) -> &Setting<Secret> {
        &self.snapshot.merged.recovery_token
    }

    /// The plain port is preferred, because an agent with `auto_encrypt` has no certificate on disk.
    pub fn api(&self, wants_tls: bool, warnings: &mut Vec<String>) -> Inherited {
        let config = &self.snapshot.merged;
        let is_plain_off = value_of(&config.http.port).is_some_and(|port| port < 1);
        let has_https = value_of(&config.https.port).is_some_and(|port| port > 0);
        if !has_https || !(wants_tls || is_plain_off) {
            // A server with verify_incoming says which cluster it is only to such a certificate.
            let (files, _) = config.files(&config.rpc_files).open("Consul");
            let location = self.location(&config.http, false);
            return Inherited { location, identity: files.identity, ..Inherited::default() };
        }
        let (location, files) =
            (self.location(&config.https, true), config.files(&config.https_files));
        let (inherited, unreadable) = files.open("Consul");
        warnings.extend(unreadable);
        let host = location.as_ref().and_then(|it| Some(it.value.endpoint()?.host.to_string()));
        let server_name = files.cert.as_ref().and_then(|cert| {
            let name = names_in(cert, &[&host?]).into_iter().next()?;
            Some(cert.with(name.try_into().ok()?))
        });
        Inherited { location, server_name, ..inherited }
    }

    fn location(&self, listener: &Listener, uses_tls: bool) -> Setting<Location> {
        let port = value_of(&listener.port).map_or(Ok(8500), u16::try_from).ok()?;
        let written = listener.address.as_ref().or(self.snapshot.merged.client_addr.as_ref());
        let addresses = written.map_or("", |it| &it.value);
        let address = match addresses.split_whitespace().next() {
            Some(socket) if socket.starts_with("unix://") => socket.to_owned(),
            _ => own_address::of_listener(addresses, port),
        };
        let location = Location::parse(&address, port, uses_tls).ok()?;
        written
            .map(|it| it.with(location.clone()))
            .or(listener.port.as_ref().map(|it| it.with(location)))
    }
}

fn tls_stamps(config: &AgentConfig) -> Vec<Option<Stamp>> {
    [&config.default_files, &config.https_files, &config.rpc_files]
        .into_iter()
        .flat_map(|it| it.stamps())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[&str]) -> Defaults {
        let folder = tempfile::tempdir().unwrap();
        for (place, text) in files.iter().enumerate() {
            std::fs::write(folder.path().join(format!("{place}.hcl")), text).unwrap();
        }
        Defaults::read(vec![folder.path().into()], &folder.path().join("ours.hcl"))
    }

    #[test]
    fn the_api_is_where_the_last_file_puts_it() {
        let both = "ports { https = 8501 }\nclient_addr = \"10.0.0.1 127.0.0.1\"";
        for (files, wants_tls, expected) in [
            (&["client_addr = \"0.0.0.0\""][..], false, "http://127.0.0.1:8500"),
            (&[both], false, "http://10.0.0.1:8500"),
            (&[both], true, "https://10.0.0.1:8501"),
            (
                &[both, r#"{"ports": {"http": -1}, "client_addr": ""}"#],
                false,
                "https://127.0.0.1:8501",
            ),
            (&[both, r#"addresses { http = "unix:///run/c.sock" }"#], false, "unix:///run/c.sock"),
        ] {
            let found = value_of(&read(files).api(wants_tls, &mut Vec::new()).location);
            assert_eq!(found.unwrap().to_string(), expected, "{files:?}");
        }
    }

    #[test]
    fn the_names_of_old_and_new_versions_are_read() {
        let new = r#"acl { tokens { agent_recovery = "new", agent = "other" } }
            tls { defaults { ca_file = "a", cert_file = "b" }, https { cert_file = "c" } }"#;
        for (text, token, cert) in [
            (new, "new", "c"),
            (
                r#"acl { tokens { agent_master = "old" } }, ca_file = "a", cert_file = "b""#,
                "old",
                "b",
            ),
        ] {
            let config = &read(&[text]).snapshot.merged;
            let files = config.files(&config.https_files);
            assert_eq!(value_of(&config.recovery_token).unwrap().expose(), token);
            assert_eq!([files.ca, files.cert].map(|it| it.unwrap().value), ["a", cert]);
        }
    }
}
