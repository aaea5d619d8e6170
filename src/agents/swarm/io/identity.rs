//! What a swarm certificate, and Docker's data folder, say about a node.

use std::io::ErrorKind;
use std::path::Path;
use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::ext::pkix::name::DirectoryString;

use crate::agents::swarm::logic::{ManagerData, NodeCertificate};
use crate::model::certificate::Certificate;
use crate::system::files::read_bytes;

pub struct Identity {
    pub node: String,
    pub cluster: String,
    is_manager: bool,
    not_after: SystemTime,
}

impl Identity {
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let Certificate { subject, not_after, .. } = Certificate::parse(certificate)?;
        let id = |field: DirectoryString| Some(field.value().into_owned()).filter(|id| is_id(id));
        Some(Self {
            node: id(subject.common_name().ok()??)?,
            cluster: id(subject.organization().ok()??)?,
            is_manager: subject.organization_unit().ok()??.value() == "swarm-manager",
            not_after,
        })
    }
}

/// Whether text can be a node's or a cluster's ID, and so part of a key.
pub fn is_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

pub fn on_disk(docker_root: &Path) -> (Option<Identity>, NodeCertificate, ManagerData) {
    let swarm = docker_root.join("swarm");
    let file = swarm.join("certificates/swarm-node.crt");
    let pem = read_bytes(&file, 1 << 20).ok();
    let identity = pem.and_then(|pem| Identity::of(&CertificateDer::from_pem_slice(&pem).ok()?));
    let certificate = match &identity {
        Some(identity) if identity.not_after < SystemTime::now() => NodeCertificate::Expired,
        _ if file.exists() => NodeCertificate::Present,
        _ => NodeCertificate::None,
    };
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
    (identity, certificate, data)
}
