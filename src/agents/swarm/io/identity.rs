//! What a swarm certificate, and Docker's data folder, say about a node.

use std::io::ErrorKind;
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::agents::swarm::logic::ManagerData;
use crate::system::files::read_bytes;

/// The last byte of each field's object identifier.
const COMMON_NAME: u8 = 3;
const ORGANISATION: u8 = 10;
const UNIT: u8 = 11;

pub struct Identity {
    pub node: String,
    pub cluster: String,
    is_manager: bool,
}

impl Identity {
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        let field = |kind| subject_field(parsed.subject(), kind);
        let id = |kind| field(kind).filter(|id| is_id(id)).map(str::to_owned);
        Some(Self {
            node: id(COMMON_NAME)?,
            cluster: id(ORGANISATION)?,
            is_manager: field(UNIT)? == "swarm-manager",
        })
    }
}

/// Whether text can be a node's or a cluster's ID, and so part of a key.
pub fn is_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// In DER, a short field is its identifier, a type, a length and the text.
fn subject_field(subject: &[u8], kind: u8) -> Option<&str> {
    let start = subject.windows(5).position(|bytes| bytes == [0x06, 0x03, 0x55, 0x04, kind])?;
    let [_, length, text @ ..] = subject.get(start + 5..)? else { return None };
    str::from_utf8(text.get(..usize::from(*length))?).ok()
}

pub fn on_disk(docker_root: &Path) -> (Option<Identity>, ManagerData) {
    let swarm = docker_root.join("swarm");
    let pem = read_bytes(&swarm.join("certificates/swarm-node.crt"), 1 << 20).ok();
    let identity = pem.and_then(|pem| Identity::of(&CertificateDer::from_pem_slice(&pem).ok()?));
    let data = match swarm.join("raft").symlink_metadata() {
        _ if identity.as_ref().is_some_and(|identity| identity.is_manager) => ManagerData::Present,
        Ok(_) => ManagerData::Present,
        // Absence counts only if we can see the folder that it would be in.
        Err(error)
            if error.kind() == ErrorKind::NotFound
                && docker_root.is_absolute()
                && swarm.is_dir() =>
        {
            ManagerData::None
        }
        Err(_) => ManagerData::Unknown,
    };
    (identity, data)
}
