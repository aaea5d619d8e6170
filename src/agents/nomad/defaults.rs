//! The defaults that Nomad's own config gives to `[nomad]`, and to its way to Consul.

use std::path::PathBuf;
use std::sync::Arc;

use super::agent_config::{AgentConfig, Reader, Snapshot};
use crate::agents::own_address;
use crate::config::tls_files::{cannot_read, names_in};
use crate::config::{FromFile, Inherited, Setting, value_of};
use crate::system::files::Stamp;
use crate::system::http::Location;

/// Nomad's files, as they were when our config was read.
#[derive(Clone, Debug)]
pub struct Defaults {
    paths: Vec<PathBuf>,
    reader: Arc<Reader>,
    pub(super) snapshot: Arc<Snapshot>,
    tls_stamps: Vec<Option<Stamp>>,
}

/// How the defaults in use compare with the files now.
#[derive(Debug, PartialEq, Eq)]
pub enum Freshness {
    Current,
    /// The files are the same, but the agent's or Consul's address was found by trying, and may move.
    Guessed {
        agent: bool,
        consul: bool,
    },
    Changed,
    /// A file has become unreadable, for this reason.
    Unreadable(String),
}

/// What is taken from the files is compared where it ends up.
impl PartialEq for Defaults {
    fn eq(&self, other: &Self) -> bool {
        self.paths == other.paths
    }
}

impl Defaults {
    pub fn read(paths: Vec<PathBuf>, drop_in: PathBuf) -> Self {
        let reader = Arc::new(Reader::new(paths.clone(), drop_in));
        let snapshot = reader.read();
        Self { paths, reader, tls_stamps: tls_stamps(&snapshot.merged), snapshot }
    }

    /// It may block.
    pub fn read_again(&self) -> Self {
        let snapshot = self.reader.read();
        Self { tls_stamps: tls_stamps(&snapshot.merged), snapshot, ..self.clone() }
    }

    pub fn config(&self) -> &AgentConfig {
        &self.snapshot.merged
    }

    pub fn is_off(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.snapshot.unreadable().map(|(path, why)| cannot_read("Nomad", path, why))
    }

    pub fn freshness(&self, now: &Self) -> Freshness {
        let config = self.config();
        let [agent, consul] = [self.listener(), config.consul.address.as_ref()]
            .map(|address| address.is_some_and(|it| own_address::is_template(&it.value)));
        if let Some((path, why)) = now.snapshot.newly_unreadable(&self.snapshot) {
            Freshness::Unreadable(cannot_read("Nomad", path, why))
        } else if (&now.snapshot, &now.tls_stamps) != (&self.snapshot, &self.tls_stamps) {
            Freshness::Changed
        } else if agent || consul {
            Freshness::Guessed { agent, consul }
        } else {
            Freshness::Current
        }
    }

    fn listener(&self) -> Option<&FromFile<String>> {
        self.config().http_address.as_ref().or(self.config().bind_addr.as_ref())
    }

    pub fn http_port(&self) -> u16 {
        value_of(&self.config().http_port).and_then(|port| port.try_into().ok()).unwrap_or(4646)
    }

    /// Where the client listens. It may block.
    pub fn address(&self) -> Setting {
        let (listener, port) = (self.listener(), self.http_port());
        let address = own_address::of_listener(listener.map_or("", |it| &it.value), port);
        let port_alone = || Some(self.config().http_port.as_ref()?.with(address.clone()));
        listener.map(|listener| listener.with(address.clone())).or_else(port_alone)
    }

    /// The client's certificate opens its own API too. `chose_tls` says that our own settings ask
    /// for TLS, and so may count on the system's roots.
    pub fn api_tls(&self, at: &Location, chose_tls: bool, warnings: &mut Vec<String>) -> Inherited {
        let config = self.config();
        if !config.tls.http && !config.tls.rpc {
            return Inherited::default();
        }
        let (mut inherited, unreadable) = config.tls.files.open("Nomad");
        if !chose_tls {
            warnings.extend(unreadable);
        }
        let Some(cert) = &config.tls.files.cert else { return inherited };
        let region = value_of(&config.region).unwrap_or("global".into());
        let usual = format!("client.{region}.nomad");
        let host = at.endpoint().map(|endpoint| endpoint.host.to_string()).unwrap_or_default();
        let names = names_in(cert, &[&usual, &host]);
        // No public CA signs such a name.
        if chose_tls && !names.iter().any(|name| name.ends_with(".nomad")) {
            inherited.ca = None;
        }
        let name = names.into_iter().next().or((!chose_tls).then_some(usual));
        inherited.server_name = name.and_then(|name| Some(cert.with(name.try_into().ok()?)));
        inherited
    }

    /// It may block.
    pub fn consul(&self, warnings: &mut Vec<String>) -> Inherited {
        let consul = &self.config().consul;
        let ssl = value_of(&consul.ssl) == Some(true);
        let by_default = || Some(consul.ssl.as_ref().filter(|_| ssl)?.with("localhost".to_owned()));
        let mut location = None;
        if let Some(address) = consul.address.clone().or_else(by_default) {
            match Location::parse(&own_address::of_consul(&address.value), 8500, ssl) {
                Ok(parsed) => location = Some(address.with(parsed)),
                Err(why) => {
                    let file = address.file.display();
                    warnings.push(format!("the consul block in {file} is not used: {why}"));
                    return Inherited::default();
                }
            }
        }
        let uses_tls = location.as_ref().is_some_and(|location| location.value.uses_tls());
        let (files, unreadable) =
            if uses_tls { consul.files.open("Nomad") } else { <_>::default() };
        // Consul's plain port may well be open, and this one is of no use without the files.
        if !unreadable.is_empty() {
            warnings.extend(
                unreadable.iter().map(|why| format!("{why}; its consul block is not used")),
            );
            return Inherited::default();
        }
        Inherited {
            location,
            skip_verify: uses_tls && value_of(&consul.verify_ssl) == Some(false),
            token: consul.token.clone(),
            basic_auth: value_of(&consul.auth),
            namespace: consul.namespace.clone(),
            ..files
        }
    }
}

fn tls_stamps(config: &AgentConfig) -> Vec<Option<Stamp>> {
    config.tls.files.stamps().chain(config.consul.files.stamps()).collect()
}
