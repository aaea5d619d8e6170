//! Makes calls over kept-alive connections.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::time::timeout;
use tower::timeout::TimeoutLayer;
use tower::{ServiceBuilder, ServiceExt};

use super::connection::{self, Connection};
use super::{Error, Location, Secret, SecretSource, Tls, TlsSettings, Token};
use crate::lock;
use crate::schedule::secs;

const MOST_IDLE_CONNECTIONS: usize = 2;
const LONGEST_PAUSE_IN_BODY: Duration = secs(5);
const USER_AGENT: &str = concat!("rejoin/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub location: Location,
    pub tls: TlsSettings,
    /// The header that carries the token, and where the token is.
    pub token: Option<(&'static str, SecretSource)>,
    /// `user:password`, for a proxy in front of the API.
    pub basic_auth: Option<Secret>,
    /// Refuse to connect to another host.
    pub local_only: bool,
}

impl From<Location> for Settings {
    fn from(location: Location) -> Self {
        let tls = TlsSettings::default();
        Self { location, tls, token: None, basic_auth: None, local_only: false }
    }
}

pub struct Call {
    pub method: Method,
    pub path: String,
    /// JSON, or nothing.
    pub body: Bytes,
    pub deadline: Option<Duration>,
    pub limit: usize,
}

impl Call {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let (path, body) = (path.into(), Bytes::new());
        Self { method, path, body, deadline: Some(secs(5)), limit: 1 << 20 }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub fn without_deadline(self) -> Self {
        Self { deadline: None, ..self }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The connection is a new one, so the peer may be a new process.
    pub reconnected: bool,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The start of the body, to quote in a problem.
    pub fn excerpt(&self) -> String {
        let start = self.body.get(..1024).unwrap_or(&self.body);
        String::from_utf8_lossy(start).into_owned()
    }
}

pub struct Client {
    pub settings: Settings,
    token: Option<Arc<Token>>,
    pub tls: Arc<Tls>,
    idle: Mutex<Vec<Connection>>,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self {
            token: settings.token.clone().map(|(_, source)| Arc::new(Token::new(source))),
            tls: Arc::new(Tls::new(settings.tls.clone())),
            idle: Mutex::default(),
            settings,
        }
    }

    /// A client with the same credentials and its own connections.
    pub fn sibling(&self) -> Self {
        Self {
            token: self.token.clone(),
            tls: self.tls.clone(),
            ..Self::new(self.settings.clone())
        }
    }

    pub fn token(&self) -> Result<Option<Secret>, Error> {
        self.token.as_ref().map(|token| token.current().map_err(Error::Token)).transpose()
    }

    pub async fn call(&self, call: Call) -> Result<Reply, Error> {
        let token = self.token()?;
        let mut reply = self.send(call, token.as_ref()).await?;
        if !reply.status.is_success() {
            // An error page may repeat the request's headers, and we quote error pages.
            let mut page = String::from_utf8_lossy(&reply.body).into_owned();
            for secret in token.into_iter().chain(self.basic_credentials()) {
                page = page.replace(secret.expose(), "[redacted]");
            }
            reply.body = page.into_bytes();
        }
        Ok(reply)
    }

    /// For routes that need no token.
    pub async fn call_anonymously(&self, call: Call) -> Result<Reply, Error> {
        self.send(call, None).await
    }

    async fn send(&self, call: Call, token: Option<&Secret>) -> Result<Reply, Error> {
        let request = self.request(&call, token).map_err(|_| Error::BadRequest)?;
        let service = ServiceBuilder::new()
            .layer(TimeoutLayer::new(call.deadline.unwrap_or(Duration::MAX)))
            .service_fn(|request| self.exchange(request, call.limit));
        let outcome = Box::pin(service.oneshot(request)).await;
        outcome.map_err(|error| error.downcast().map_or(Error::Timeout, |ours| *ours))
    }

    fn basic_credentials(&self) -> Option<Secret> {
        Some(Secret::new(BASE64_STANDARD.encode(self.settings.basic_auth.as_ref()?.expose())))
    }

    fn request(
        &self,
        call: &Call,
        token: Option<&Secret>,
    ) -> Result<Request<Full<Bytes>>, hyper::http::Error> {
        let (host, prefix) = match &self.settings.location {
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
        if let (Some((name, _)), Some(token)) = (&self.settings.token, token) {
            request = request.header(*name, sensitive(token.expose())?);
        }
        if let Some(credentials) = self.basic_credentials() {
            let value = format!("Basic {}", credentials.expose());
            request = request.header(header::AUTHORIZATION, sensitive(&value)?);
        }
        request.body(Full::new(call.body.clone()))
    }

    async fn exchange(&self, request: Request<Full<Bytes>>, limit: usize) -> Result<Reply, Error> {
        let kept = self.kept_connection().await;
        let reconnected = kept.is_none();
        let Settings { location, local_only, .. } = &self.settings;
        let mut connection = match kept {
            Some(connection) => connection,
            None => Box::pin(connection::open(location, &self.tls, *local_only)).await?,
        };
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = read_body(body, limit).await?;
        let mut idle = lock(&self.idle);
        if idle.len() < MOST_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok(Reply { status: head.status, headers: head.headers, body, reconnected })
    }

    async fn kept_connection(&self) -> Option<Connection> {
        loop {
            let mut connection = lock(&self.idle).pop()?;
            if connection.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }
}

fn sensitive(text: &str) -> Result<HeaderValue, hyper::http::Error> {
    let mut value = HeaderValue::from_str(text)?;
    value.set_sensitive(true);
    Ok(value)
}

async fn read_body(mut body: Incoming, limit: usize) -> Result<Vec<u8>, Error> {
    if body.size_hint().lower() > limit as u64 {
        return Err(Error::TooLarge(limit));
    }
    let mut bytes = Vec::new();
    loop {
        let next = timeout(LONGEST_PAUSE_IN_BODY, body.frame()).await;
        let Some(frame) = next.map_err(|_| Error::Stalled)? else { return Ok(bytes) };
        if let Some(data) = frame?.data_ref() {
            if bytes.len() + data.len() > limit {
                return Err(Error::TooLarge(limit));
            }
            bytes.extend_from_slice(data);
        }
    }
}
