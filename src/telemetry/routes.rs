//! What each HTTP route answers. All of them only read.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Method, Response, StatusCode};
use tokio::sync::Semaphore;

use super::{Metrics, StatusStore, metrics};
use crate::model::{State, Status, health_text};
use crate::system::files::off_thread;
use crate::system::lock;

const TEXT: &str = "text/plain; charset=utf-8";

/// An answer about more servers than this takes long enough to delay `/health`.
const MAX_INLINE_SERVERS: usize = 2000;
/// A target costs about as much to describe as this many servers.
const SERVERS_PER_TARGET: usize = 200;

/// Large answers are made one at a time.
static LARGE_ANSWERS: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Default)]
pub struct Routes {
    pub statuses: StatusStore,
    pub metrics: Arc<Mutex<Vec<Metrics>>>,
    pub remote_details: Arc<AtomicBool>,
}

impl Routes {
    pub async fn answer(
        &self,
        caller: IpAddr,
        method: &Method,
        path: &str,
    ) -> Response<Full<Bytes>> {
        if method != Method::GET && method != Method::HEAD {
            let mut response =
                reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is supported\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let mut status = self.statuses.status();
        let path = path.trim_end_matches('/');
        let may_see_details =
            caller.to_canonical().is_loopback() || self.remote_details.load(Ordering::Relaxed);
        // The metrics count and hash the servers, and show none of the text.
        if !may_see_details && path != "/metrics" {
            status = status.without_details();
        }
        match path {
            "/health" => health(&status),
            "/ready" if status.worst().is_ready() => lines(StatusCode::OK, &status),
            "/ready" => lines(StatusCode::SERVICE_UNAVAILABLE, &status),
            "/live" => match self.statuses.stuck_target() {
                None => reply(StatusCode::OK, TEXT, "live\n"),
                Some(name) => {
                    reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{name} is stuck\n"))
                }
            },
            "/status" => encode(status, "application/json", serde_json::to_string).await,
            "/metrics" => {
                let all = lock(&self.metrics).clone();
                encode(status, prometheus::TEXT_FORMAT, move |status| metrics::render(status, &all))
                    .await
            }
            other => {
                let name = other.strip_prefix("/health/");
                status.targets.retain(|target| Some(target.name.as_str()) == name);
                if status.targets.is_empty() {
                    let routes =
                        "try /health, /health/TARGET, /ready, /live, /status or /metrics\n";
                    return reply(StatusCode::NOT_FOUND, TEXT, routes);
                }
                health(&status)
            }
        }
    }
}

/// Consul reads 200 as passing, 429 as warning, and the rest as critical.
fn health(status: &Status) -> Response<Full<Bytes>> {
    let code = match status.worst() {
        State::Joined => StatusCode::OK,
        State::Degraded | State::Unknown => StatusCode::TOO_MANY_REQUESTS,
        State::NotJoined => StatusCode::SERVICE_UNAVAILABLE,
    };
    reply(code, TEXT, health_text::report(status))
}

fn lines(code: StatusCode, status: &Status) -> Response<Full<Bytes>> {
    reply(code, TEXT, health_text::states(status))
}

async fn encode<E: fmt::Display + Send + 'static>(
    status: Status,
    kind: &'static str,
    encoder: impl FnOnce(&Status) -> Result<String, E> + Send + 'static,
) -> Response<Full<Bytes>> {
    let size: usize =
        status.targets.iter().map(|target| SERVERS_PER_TARGET + target.servers.len()).sum();
    let body = if size <= MAX_INLINE_SERVERS {
        encoder(&status)
    } else {
        let permit = LARGE_ANSWERS.acquire().await;
        off_thread(move || {
            let _permit = permit;
            encoder(&status)
        })
        .await
    };
    match body {
        Ok(body) => reply(StatusCode::OK, kind, body),
        Err(error) => reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n")),
    }
}

fn reply(code: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
