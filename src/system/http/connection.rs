//! Opens one HTTP/1 connection.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Error, Location};
use crate::model::Endpoint;
use crate::model::time::secs;
use crate::system::tls::TlsSettings;

/// For each address of a name, and for the TLS handshake.
const TIMEOUT: Duration = secs(3);

pub type Connection = SendRequest<Full<Bytes>>;

/// Which connections may be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Any,
    ToThisHost,
    /// The peer sees a loopback address, whichever address of this host it listens on.
    FromLoopback,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub async fn open(
    location: &Location,
    tls: &TlsSettings,
    route: Route,
) -> Result<Connection, Error> {
    let stream: Box<dyn Stream> = match location {
        Location::Unix(path) => Box::new(UnixStream::connect(path).await?),
        Location::Tcp { endpoint, tls: false, .. } => Box::new(dial(endpoint, route).await?),
        Location::Tcp { endpoint, tls: true, .. } => {
            let connector = TlsConnector::from(tls.current().await.map_err(Error::Tls)?);
            let name = match &tls.server_name {
                Some(name) => name.clone(),
                None => ServerName::try_from(endpoint.host.to_string())
                    .map_err(|error| Error::Tls(error.to_string()))?,
            };
            let handshake = connector.connect(name, dial(endpoint, route).await?);
            Box::new(timeout(TIMEOUT, handshake).await.map_err(|_| Error::Timeout)??)
        }
    };
    let (connection, pump) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends when the connection is dropped, and its errors reach the caller through the reply.
    tokio::spawn(pump);
    Ok(connection)
}

async fn dial(endpoint: &Endpoint, route: Route) -> Result<TcpStream, Error> {
    let mut failure = Error::Connect(format!("{} has no address", endpoint.host));
    for address in resolve(endpoint).await? {
        if route == Route::ToThisHost && !is_on_this_host(address.ip()) {
            failure = Error::Connect(format!("{} is not an address of this host", address.ip()));
            continue;
        }
        match timeout(TIMEOUT, connect(address, route)).await {
            Ok(Ok(stream)) => {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
            Ok(Err(error)) => failure = error.into(),
            Err(_) => failure = Error::Timeout,
        }
    }
    Err(failure)
}

async fn connect(address: SocketAddr, route: Route) -> io::Result<TcpStream> {
    let (socket, loopback) = match address {
        SocketAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::LOCALHOST)),
        SocketAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::LOCALHOST)),
    };
    if route == Route::FromLoopback && is_on_this_host(address.ip()) {
        socket.bind(SocketAddr::new(loopback, 0))?;
    }
    socket.connect(address).await
}

async fn resolve(endpoint: &Endpoint) -> Result<Vec<SocketAddr>, Error> {
    Ok(tokio::net::lookup_host(endpoint.to_string()).await?.collect())
}

pub fn is_on_this_host(ip: IpAddr) -> bool {
    ip.is_loopback()
        || if_addrs::get_if_addrs().is_ok_and(|all| all.iter().any(|one| one.ip() == ip))
}
