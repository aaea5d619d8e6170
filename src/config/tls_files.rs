//! The certificate files that an agent's own config names.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};

use super::{FromFile, Inherited, Setting};
use crate::system::files::{Stamp, read_bytes};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    pub ca: Setting,
    pub cert: Setting,
    pub key: Setting,
}

impl TlsFiles {
    /// Only the files that we can open, and why not the others. `agent` is the product's name.
    pub fn open(&self, agent: &str) -> (Inherited, Vec<String>) {
        let mut unreadable = Vec::new();
        let [ca, cert, key] = [&self.ca, &self.cert, &self.key].map(|setting| {
            let found = setting.as_ref().map(|setting| setting.with(locate(setting)))?;
            // To open a pipe would block. A folder may hold several CAs.
            let opened = found.value.metadata().and_then(|it| match it.is_file() || it.is_dir() {
                true => File::open(&found.value).map(drop),
                false => Err(std::io::Error::other("it is not a file")),
            });
            let note = |error: &std::io::Error| {
                unreadable.push(cannot_read(agent, &found.value, &error.to_string()));
            };
            opened.inspect_err(note).ok().map(|()| found)
        });
        let identity = cert.zip(key).map(|(cert, key)| cert.with((cert.value.clone(), key.value)));
        (Inherited { ca, identity, ..Inherited::default() }, unreadable)
    }

    /// Whether a file is there, and the names in a certificate, decide what is inherited.
    pub fn stamps(&self) -> impl Iterator<Item = Option<Stamp>> {
        let stamp = |path| places(path).iter().find_map(|place| Stamp::of(place));
        [&self.ca, &self.cert, &self.key].into_iter().flatten().map(stamp)
    }
}

pub fn cannot_read(agent: &str, path: &Path, why: &str) -> String {
    format!("cannot read {agent}'s {}: {why}", path.display())
}

/// A relative path starts where the agent was started: at the root under systemd, and by hand most
/// often beside the file.
fn places(path: &FromFile<String>) -> [PathBuf; 2] {
    [Path::new("/"), &path.file.with_file_name("")].map(|start| start.join(&path.value))
}

fn locate(path: &FromFile<String>) -> PathBuf {
    let [from_root, beside] = places(path);
    if from_root.exists() { from_root } else { beside }
}

/// Those of `preferred` that a certificate is good for, and then its own DNS names.
pub fn names_in(certificate: &FromFile<String>, preferred: &[&str]) -> Vec<String> {
    let certificate = &locate(certificate);
    let bytes = certificate.is_file().then(|| read_bytes(certificate, 4 << 20).ok()).flatten();
    let der = bytes.and_then(|bytes| CertificateDer::from_pem_slice(&bytes).ok());
    let Some(Ok(leaf)) = der.as_ref().map(webpki::EndEntityCert::try_from) else {
        return Vec::new();
    };
    let is_covered = |name: &&str| {
        ServerName::try_from(*name)
            .is_ok_and(|it| leaf.verify_is_valid_for_subject_name(&it).is_ok())
    };
    let names = preferred.iter().copied().filter(is_covered).chain(leaf.valid_dns_names());
    names.map(|name| name.replace('*', "any")).collect()
}
