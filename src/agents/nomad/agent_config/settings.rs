//! The settings of Nomad's that matter to us, and how one file overrides another.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::agent_files::Merge;
use crate::config::hcl::{self, Block};
use crate::config::tls_files::TlsFiles;
use crate::config::{FromFile, Setting};
use crate::model::Secret;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentConfig {
    pub region: Setting,
    pub data_dir: Setting,
    pub log_file: Setting,
    pub bind_addr: Setting,
    pub http_address: Setting,
    pub http_port: Setting<i64>,
    pub rpc_port: Setting<i64>,
    pub is_server: bool,
    pub is_client: bool,
    pub has_acls: bool,
    pub state_dir: Setting,
    pub retry_join: Setting<Vec<Secret>>,
    pub retry_max: Setting<i64>,
    pub tls: Tls,
    pub consul: Consul,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    pub http: bool,
    pub rpc: bool,
    pub verify_server_hostname: bool,
    pub files: TlsFiles,
}

/// The `consul` block of the default cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consul {
    pub address: Setting,
    pub ssl: Setting<bool>,
    pub verify_ssl: Setting<bool>,
    pub files: TlsFiles,
    pub token: Setting<Secret>,
    pub auth: Setting<Secret>,
    pub namespace: Setting,
    pub server_service_name: Setting,
}

impl Merge for AgentConfig {
    fn merge(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let items = hcl::parse(text)?;
        let (root, file) = (Block::new(&items), Overrides(path.into()));
        file.text(&mut self.region, root.text("region"));
        file.text(&mut self.data_dir, root.text("data_dir"));
        file.text(&mut self.log_file, root.text("log_file"));
        file.text(&mut self.bind_addr, root.text("bind_addr"));
        file.text(&mut self.http_address, root.block("addresses").text("http"));
        file.number(&mut self.http_port, root.block("ports").number("http"));
        file.number(&mut self.rpc_port, root.block("ports").number("rpc"));

        // No later file can turn these switches off again.
        let (client, tls) = (root.block("client"), root.block("tls"));
        self.is_server |= root.block("server").flag("enabled") == Some(true);
        self.is_client |= client.flag("enabled") == Some(true);
        self.has_acls |= root.block("acl").flag("enabled") == Some(true);
        self.tls.http |= tls.flag("http") == Some(true);
        self.tls.rpc |= tls.flag("rpc") == Some(true);
        self.tls.verify_server_hostname |= tls.flag("verify_server_hostname") == Some(true);
        file.tls_files(&mut self.tls.files, &tls);

        let join = client.block("server_join");
        let entries: Vec<Secret> = join.list("retry_join").map(Secret::new).collect();
        file.set(&mut self.retry_join, Some(entries).filter(|entries| !entries.is_empty()));
        file.number(&mut self.retry_max, join.number("retry_max"));
        file.text(&mut self.state_dir, client.text("state_dir"));

        let is_default = |block: &Block| matches!(block.text("name"), None | Some("" | "default"));
        for block in root.each("consul").filter(is_default) {
            file.consul(&mut self.consul, &block);
        }
        Ok(())
    }
}

impl AgentConfig {
    pub fn client_state_dir(&self) -> Option<PathBuf> {
        let below_data_dir = || Some(Path::new(&self.data_dir.as_ref()?.value).join("client"));
        self.state_dir.as_ref().map(|dir| PathBuf::from(&dir.value)).or_else(below_data_dir)
    }

    /// A `log_file` that ends in a slash names a folder.
    pub fn log_path(&self) -> Option<PathBuf> {
        let name = &self.log_file.as_ref()?.value;
        Some(if name.ends_with('/') { Path::new(name).join("nomad.log") } else { name.into() })
    }
}

/// A file overrides an earlier one only with a value that is not empty or zero.
struct Overrides(Arc<Path>);

impl Overrides {
    fn set<T>(&self, setting: &mut Setting<T>, value: Option<T>) {
        if let Some(value) = value {
            *setting = Some(FromFile { value, file: self.0.clone() });
        }
    }

    fn text(&self, setting: &mut Setting, text: Option<&str>) {
        self.set(setting, text.filter(|text| !text.is_empty()).map(str::to_owned));
    }

    fn secret(&self, setting: &mut Setting<Secret>, text: Option<&str>) {
        self.set(setting, text.filter(|text| !text.is_empty()).map(Secret::new));
    }

    fn number(&self, setting: &mut Setting<i64>, number: Option<i64>) {
        self.set(setting, number.filter(|number| *number != 0));
    }

    fn tls_files(&self, files: &mut TlsFiles, block: &Block) {
        self.text(&mut files.ca, block.text("ca_file"));
        self.text(&mut files.cert, block.text("cert_file"));
        self.text(&mut files.key, block.text("key_file"));
    }

    fn consul(&self, consul: &mut Consul, block: &Block) {
        self.text(&mut consul.address, block.text("address"));
        self.set(&mut consul.ssl, block.flag("ssl"));
        self.set(&mut consul.verify_ssl, block.flag("verify_ssl"));
        self.tls_files(&mut consul.files, block);
        self.secret(&mut consul.token, block.text("token"));
        self.secret(&mut consul.auth, block.text("auth"));
        self.text(&mut consul.namespace, block.text("namespace"));
        self.text(&mut consul.server_service_name, block.text("server_service_name"));
    }
}
