//! New connections to a server's ports, plain or with the client's certificate.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::lab::Lab;

const START_TLS: u8 = 0x04;

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub type Connection = BufReader<Box<dyn Stream>>;

pub struct Dialer(Option<Arc<ClientConfig>>);

impl Dialer {
    pub fn new(lab: &Lab, has_tls: bool) -> Self {
        Self(has_tls.then(|| {
            let certificate = |name| CertificateDer::from_pem_file(lab.path(name)).unwrap();
            let key = PrivateKeyDer::from_pem_file(lab.path("client.key")).unwrap();
            let mut roots = RootCertStore::empty();
            roots.add(certificate("ca.crt")).unwrap();
            #[allow(deprecated, reason = "rejoin uses this provider too")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let builder = ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots);
            let mut config =
                builder.with_client_auth_cert(vec![certificate("client.crt")], key).unwrap();
            // Each connection stands for a host that has never met this server.
            config.resumption = Resumption::disabled();
            Arc::new(config)
        }))
    }

    pub fn http(&self, ip: &str) -> io::Result<Connection> {
        self.secure(connect(ip, 4646)?)
    }

    pub fn rpc(&self, ip: &str) -> io::Result<Connection> {
        let mut stream = connect(ip, 4647)?;
        if self.0.is_some() {
            stream.write_all(&[START_TLS])?;
        }
        self.secure(stream)
    }

    fn secure(&self, mut stream: TcpStream) -> io::Result<Connection> {
        let Some(config) = self.0.clone() else {
            return Ok(BufReader::new(Box::new(stream)));
        };
        let name = "server.global.nomad".try_into().unwrap();
        let mut tls = ClientConnection::new(config, name).unwrap();
        tls.complete_io(&mut stream)?;
        Ok(BufReader::new(Box::new(StreamOwned::new(tls, stream))))
    }
}

fn connect(ip: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((ip, port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    Ok(stream)
}
