//! Sends a call over a connection that is kept alive for the next one.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::http::response::Parts;
use hyper::{Request, Response, header};

use super::connection::{self, Connection, Route};
use super::{Call, ClientSettings, Error, Location, Reply};
use crate::system::lock;
use crate::system::tls::TlsSettings;

const MAX_IDLE_CONNECTIONS: usize = 2;
const USER_AGENT: &str = concat!("rejoin/", env!("CARGO_PKG_VERSION"));

/// It is asked before each new connection, and may refuse it.
pub trait ConnectGuard: Send + Sync {
    fn check(&self) -> BoxFuture<'_, Result<(), Error>>;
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

    pub async fn send(self: Arc<Self>, call: Call) -> Result<StreamingReply, Error> {
        let request = self.request(call).map_err(|_| Error::BadRequest)?;
        let idle = self.idle_connection().await;
        let reconnected = idle.is_none();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let response = connection.send_request(request).await?;
        Ok(StreamingReply { response, reconnected, connection, pool: self })
    }

    async fn connect(&self) -> Result<Connection, Error> {
        if let Some(guard) = &self.guard {
            guard.check().await?;
        }
        connection::open(&self.location, &self.tls, self.route).await
    }

    fn request(&self, call: Call) -> Result<Request<Full<Bytes>>, hyper::http::Error> {
        let (host, prefix) = match &self.location {
            Location::Tcp { endpoint, prefix, .. } => (endpoint.to_string(), prefix.as_str()),
            Location::Unix(_) => ("localhost".to_owned(), ""),
        };
        let mut request = Request::builder()
            .method(call.method)
            .uri(format!("{prefix}{}", call.path))
            .header(header::HOST, host)
            .header(header::USER_AGENT, USER_AGENT);
        if !call.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let mut request = request.body(Full::new(call.body))?;
        request.headers_mut().extend(call.headers);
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
