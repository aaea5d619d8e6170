//! A request and its reply, as callers see them.

use std::time::Duration;

use hyper::body::Bytes;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use tokio::sync::SemaphorePermit;

use crate::model::time::secs;

pub struct Call {
    pub method: Method,
    pub path: String,
    /// It is sent as JSON, unless it is empty.
    pub body: Bytes,
    pub deadline: Option<Duration>,
    /// The most bytes that the reply's body may have.
    pub limit: usize,
    /// For a body that never ends: it counts as whole this long after its first bytes.
    pub stream_for: Option<Duration>,
    /// False if only the status matters. Then just the start of an error page is read.
    pub needs_body: bool,
    pub sends_token: bool,
    /// The credentials layer adds to these.
    pub headers: HeaderMap<HeaderValue>,
}

impl Call {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self {
            method,
            path: path.into(),
            body: Bytes::new(),
            deadline: Some(secs(5)),
            limit: 1 << 20,
            stream_for: None,
            needs_body: true,
            sends_token: true,
            headers: HeaderMap::new(),
        }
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

    pub fn for_status_only(self) -> Self {
        Self { needs_body: false, ..self }
    }

    /// For routes that need no token.
    pub fn without_token(self) -> Self {
        Self { sends_token: false, ..self }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The connection is a new one, so the peer may be a new process.
    pub reconnected: bool,
    /// The next large body waits until this one has been dropped.
    pub(crate) _large: Option<SemaphorePermit<'static>>,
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
