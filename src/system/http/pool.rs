//! Sends a call over a connection that is kept alive for the next one.

use std::future::ready;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::http::response::Parts;
use hyper::{Method, Request, Response, header};
use tokio::time::Instant;

use super::connection::{self, Connection, Route};
use super::{Call, ClientSettings, Error, Location, Reply};
use crate::model::time::secs;
use crate::system::lock;
use crate::system::tls::TlsSettings;

const MAX_IDLE_CONNECTIONS: usize = 2;
/// A connection that closes later than this after a request was open when the request came. So a
/// blocking query that a proxy cuts is not repeated here, and its watch learns of the cut.
const CLOSE_NOTICED_WITHIN: Duration = secs(1);
const USER_AGENT: &str = concat!("rejoin/", env!("CARGO_PKG_VERSION"));

/// It is asked before each new connection, and may refuse it.
pub trait ConnectGuard: Send + Sync {
    fn check(&self) -> BoxFuture<'_, Result<(), Error>>;
}

#[derive(Default)]
pub struct OneConnection {
    was_made: AtomicBool,
}

impl ConnectGuard for OneConnection {
    fn check(&self) -> BoxFuture<'_, Result<(), Error>> {
        let was_made = self.was_made.swap(true, Ordering::Relaxed);
        Box::pin(ready(if was_made { Err(Error::Closed) } else { Ok(()) }))
    }
}

pub struct Pool {
    location: Location,
    route: Route,
    tls: TlsSettings,
    guard: Option<Box<dyn ConnectGuard>>,
    idle: Mutex<Vec<Connection>>,
}

/// A reply whose body is still to be read. Dropping it closes the connection.
pub struct StreamingReply {
    pub response: Response<Incoming>,
    reconnected: bool,
    connection: Connection,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(
        settings: &ClientSettings,
        route: Route,
        guard: Option<Box<dyn ConnectGuard>>,
    ) -> Self {
        let (location, tls) = (settings.location.clone(), settings.tls.clone());
        Self { location, route, tls, guard, idle: Mutex::default() }
    }

    /// The peer may close a kept connection just as it is used. The call is then made once more on
    /// a new one, unless the peer may have acted on it.
    pub async fn send(self: Arc<Self>, call: Call) -> Result<StreamingReply, Error> {
        if let Some(mut connection) = self.idle_connection().await {
            let sent_at = Instant::now();
            let mut failure = match connection.try_send_request(self.request(&call)?).await {
                Ok(response) => {
                    return Ok(StreamingReply {
                        response,
                        reconnected: false,
                        connection,
                        pool: self,
                    });
                }
                Err(failure) => failure,
            };
            let was_never_sent = failure.take_message().is_some();
            let error = Error::from(failure.into_error());
            let was_already_closed =
                error == Error::Closed && sent_at.elapsed() < CLOSE_NOTICED_WITHIN;
            let may_retry = was_never_sent || (was_already_closed && call.method == Method::GET);
            if !may_retry {
                return Err(error);
            }
        }
        let request = self.request(&call)?;
        let mut connection = Box::pin(self.connect()).await?;
        let response = connection.send_request(request).await?;
        Ok(StreamingReply { response, reconnected: true, connection, pool: self })
    }

    async fn connect(&self) -> Result<Connection, Error> {
        if let Some(guard) = &self.guard {
            guard.check().await?;
        }
        connection::open(&self.location, &self.tls, self.route).await
    }

    fn request(&self, call: &Call) -> Result<Request<Full<Bytes>>, Error> {
        let (host, prefix) = match &self.location {
            Location::Tcp { endpoint, prefix, .. } => (endpoint.to_string(), prefix.as_str()),
            Location::Unix(_) => ("localhost".to_owned(), ""),
        };
        let mut request = Request::builder()
            .method(&call.method)
            .uri(format!("{prefix}{}", call.path))
            .header(header::HOST, host)
            .header(header::USER_AGENT, USER_AGENT);
        if !call.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let mut request =
            request.body(Full::new(call.body.clone())).map_err(|_| Error::BadRequest)?;
        request.headers_mut().extend(call.headers.clone());
        Ok(request)
    }

    async fn idle_connection(&self) -> Option<Connection> {
        loop {
            let mut connection = lock(&self.idle).pop()?;
            if connection.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }
}

impl StreamingReply {
    /// Call it with the whole body. The connection is then free for another call.
    pub fn finish(self, body: Vec<u8>) -> Reply {
        let mut idle = lock(&self.pool.idle);
        // Asking a guard is costly, so a pool that has one keeps every connection.
        if idle.len() < MAX_IDLE_CONNECTIONS || self.pool.guard.is_some() {
            idle.push(self.connection);
        }
        let (head, _) = self.response.into_parts();
        reply(head, body, self.reconnected)
    }

    /// Closes the connection, with the rest of the body unread.
    pub fn abandon(self, body: Vec<u8>) -> Reply {
        let (head, _) = self.response.into_parts();
        reply(head, body, self.reconnected)
    }
}

fn reply(head: Parts, body: Vec<u8>, reconnected: bool) -> Reply {
    Reply { status: head.status, headers: head.headers, body, reconnected, _large: None }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{UnixListener, UnixStream};
    use tokio::time;

    use super::*;
    use crate::system::http::Client;

    async fn read_request(stream: &mut UnixStream) {
        assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
    }

    /// The peer answers the first request on each of `connections`. It holds the second for
    /// `held_for`, and closes. Returns `reconnected` of a client's second call.
    async fn second_call(
        method: Method,
        held_for: Duration,
        connections: usize,
    ) -> Result<bool, Error> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        tokio::spawn(async move {
            for _ in 0..connections {
                let (mut stream, _) = listener.accept().await.unwrap();
                read_request(&mut stream).await;
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
                let _ = stream.read(&mut [0; 4096]).await;
                time::pause();
                time::advance(held_for).await;
                time::resume();
            }
            let (mut stream, _) = listener.accept().await.unwrap();
            read_request(&mut stream).await;
        });
        let client = Client::new(Location::Unix(path).into());
        client.call(Call::get("/")).await.unwrap();
        client.call(Call::new(method, "/")).await.map(|reply| reply.reconnected)
    }

    #[tokio::test]
    async fn a_get_on_a_closed_connection_is_repeated_once_on_a_new_one() {
        assert_eq!(second_call(Method::GET, Duration::ZERO, 1).await, Err(Error::Closed));
        assert_eq!(second_call(Method::GET, Duration::ZERO, 2).await, Ok(true));
    }

    #[tokio::test]
    async fn a_write_that_was_sent_is_not_repeated() {
        assert_eq!(second_call(Method::PUT, Duration::ZERO, 2).await, Err(Error::Closed));
    }

    #[tokio::test]
    async fn a_blocking_query_that_is_cut_is_not_repeated() {
        assert_eq!(second_call(Method::GET, secs(2), 2).await, Err(Error::Closed));
    }
}
