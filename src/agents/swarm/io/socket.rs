//! Connections to Docker's socket.
//!
//! A new connection can start a Docker that was stopped, and an open one cannot. The shared HTTP
//! client opens one whenever it needs to. This one asks systemd first, and keeps every connection
//! so that it seldom has to.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::activation::would_start_docker;
use crate::model::time::secs;
use crate::system::http::{Call, Error, Reply};
use crate::system::lock;

pub const STOPPED: &str = "docker.service is not running";
/// For so long, systemd is not asked again about a Docker that is stopped.
const STOPPED_FOR: Duration = secs(2);
const MAX_BYTES: usize = 64 << 20;

type Connection = SendRequest<Full<Bytes>>;

pub struct Socket {
    pub path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    found_stopped_at: Mutex<Option<Instant>>,
}

impl Socket {
    pub fn new(path: PathBuf) -> Self {
        Self { path, idle: Mutex::default(), found_stopped_at: Mutex::default() }
    }

    pub async fn call(&self, call: Call) -> Result<Reply, Error> {
        let deadline = call.deadline.unwrap_or(Duration::MAX);
        tokio::time::timeout(deadline, self.send(call)).await.unwrap_or(Err(Error::Timeout))
    }

    async fn send(&self, call: Call) -> Result<Reply, Error> {
        let request = Request::builder()
            .method(call.method)
            .uri(call.path)
            .header(header::HOST, "localhost")
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(call.body))
            .map_err(|_| Error::BadRequest)?;
        let (mut connection, reconnected) = match self.idle_connection().await {
            Some(connection) => (connection, false),
            None => (self.connect().await?, true),
        };
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() { Error::TooLarge(MAX_BYTES) } else { Error::Closed }
        })?;
        lock(&self.idle).push(connection);
        let body = body.to_bytes().into();
        Ok(Reply { status: head.status, headers: head.headers, body, reconnected, _large: None })
    }

    async fn idle_connection(&self) -> Option<Connection> {
        loop {
            let mut connection = lock(&self.idle).pop()?;
            if connection.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Error> {
        if self.is_stopped().await {
            return Err(Error::Connect(STOPPED.into()));
        }
        let stream = UnixStream::connect(&self.path).await?;
        let (connection, pump) = http1::handshake(TokioIo::new(stream)).await?;
        // It ends when the connection is dropped, and its errors reach the caller in the reply.
        tokio::spawn(pump);
        Ok(connection)
    }

    async fn is_stopped(&self) -> bool {
        let found_stopped_at = *lock(&self.found_stopped_at);
        if found_stopped_at.is_some_and(|at| at.elapsed() < STOPPED_FOR) {
            return true;
        }
        // If systemd does not answer, its last word stands. With none, Docker may well be running.
        let is_stopped = would_start_docker(&self.path).await.unwrap_or(found_stopped_at.is_some());
        *lock(&self.found_stopped_at) = is_stopped.then(Instant::now);
        is_stopped
    }
}
