//! The settings of Consul's that matter to us. A later file overrides an earlier one, but lists add up.

use std::path::Path;
use std::sync::Arc;

use crate::config::agent_files::Merge;
use crate::config::hcl::{self, Block};
use crate::config::tls_files::TlsFiles;
use crate::config::{FromFile, Setting};
use crate::model::Secret;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentConfig {
    pub data_dir: Setting,
    pub client_addr: Setting,
    pub http: Listener,
    pub https: Listener,
    /// For a protocol that has none of its own.
    pub default_files: TlsFiles,
    pub https_files: TlsFiles,
    pub rpc_files: TlsFiles,
    pub recovery_token: Setting<Secret>,
    /// An entry may hold cloud credentials.
    pub retry_join: Vec<Secret>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listener {
    pub address: Setting,
    /// It is below 1 if the listener is off.
    pub port: Setting<i64>,
}

impl Merge for AgentConfig {
    fn merge(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let items = hcl::parse(text)?;
        let (root, file) = (Block::new(&items), Overrides(path.into()));
        file.text(&mut self.data_dir, root.text("data_dir"));
        file.text(&mut self.client_addr, root.text("client_addr"));
        for (listener, name) in [(&mut self.http, "http"), (&mut self.https, "https")] {
            file.text(&mut listener.address, root.block("addresses").text(name));
            file.set(&mut listener.port, root.block("ports").number(name));
        }

        // Consul 1.12 moved these into the tls block.
        let tls = root.block("tls");
        file.tls_files(&mut self.default_files, &root);
        file.tls_files(&mut self.default_files, &tls.block("defaults"));
        file.tls_files(&mut self.https_files, &tls.block("https"));
        file.tls_files(&mut self.rpc_files, &tls.block("internal_rpc"));

        let tokens = root.block("acl").block("tokens");
        let token = (tokens.text("agent_recovery").or(tokens.text("agent_master")))
            .or(root.text("acl_agent_master_token"));
        file.set(&mut self.recovery_token, token.map(Secret::new));
        self.retry_join.extend(root.list("retry_join").map(Secret::new));
        Ok(())
    }
}

impl AgentConfig {
    /// Those of one protocol, with the gaps filled.
    pub fn files(&self, own: &TlsFiles) -> TlsFiles {
        let TlsFiles { ca, cert, key } = self.default_files.clone();
        TlsFiles {
            ca: own.ca.clone().or(ca),
            cert: own.cert.clone().or(cert),
            key: own.key.clone().or(key),
        }
    }
}

struct Overrides(Arc<Path>);

impl Overrides {
    fn set<T>(&self, setting: &mut Setting<T>, value: Option<T>) {
        if let Some(value) = value {
            *setting = Some(FromFile { value, file: self.0.clone() });
        }
    }

    /// An empty text undoes an earlier file's.
    fn text(&self, setting: &mut Setting, text: Option<&str>) {
        self.set(setting, text.map(str::to_owned));
        setting.take_if(|it| it.value.is_empty());
    }

    fn tls_files(&self, files: &mut TlsFiles, block: &Block) {
        self.text(&mut files.ca, block.text("ca_file").or(block.text("ca_path")));
        self.text(&mut files.cert, block.text("cert_file"));
        self.text(&mut files.key, block.text("key_file"));
    }
}
