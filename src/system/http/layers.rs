//! What every call goes through, from the outside in: tracing, credentials, a deadline and a size
//! limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, HeaderValue};
use tokio::sync::Semaphore;
use tokio::time::{timeout, timeout_at};
use tower::layer::layer_fn;
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt, service_fn};

use super::pool::StreamingReply;
use super::{Call, ClientSettings, Error, Location, Reply, TokenKind, TokenSource};
use crate::model::Secret;
use crate::model::time::secs;

/// Under the usual deadline, so that a body which stalls is named as such.
const MAX_PAUSE_IN_BODY: Duration = secs(4);

/// A body grows beyond this only while no other is that large.
const SMALL_BODY_BYTES: usize = 1 << 20;

static LARGE_BODY: Semaphore = Semaphore::const_new(1);

/// The layers further in.
type Next<T> = BoxCloneSyncService<Call, T, Error>;

/// Makes a layer of a function that takes the call and the layers further in.
pub fn around<S, F, R, T>(middleware: F) -> impl Layer<S, Service = Next<T>>
where
    S: Service<Call, Error = Error, Future: Send> + Clone + Send + Sync + 'static,
    F: Fn(Call, Next<S::Response>) -> R + Clone + Send + Sync + 'static,
    R: Future<Output = Result<T, Error>> + Send + 'static,
    S::Response: 'static,
{
    layer_fn(move |inner: S| {
        let (middleware, next) = (middleware.clone(), Next::new(inner));
        Next::new(service_fn(move |call| middleware(call, next.clone())))
    })
}

/// It logs no path, because a probe's URL may hold a token.
pub async fn trace(peer: Arc<Location>, call: Call, next: Next<Reply>) -> Result<Reply, Error> {
    let (method, started) = (call.method.clone(), Instant::now());
    let outcome = next.oneshot(call).await;
    let ms = started.elapsed().as_millis();
    match &outcome {
        Ok(reply) => tracing::trace!(%method, %peer, ms, status = reply.status.as_u16(), "HTTP"),
        Err(error) => tracing::trace!(%method, %peer, ms, %error, "HTTP"),
    }
    outcome
}

pub struct Credentials {
    token: Option<(TokenKind, TokenSource)>,
    /// Encoded as it is sent.
    basic_auth: Option<Secret>,
}

impl Credentials {
    pub fn new(settings: &ClientSettings) -> Self {
        let encode = |pair: &Secret| Secret::new(BASE64_STANDARD.encode(pair.expose()));
        Self { token: settings.token.clone(), basic_auth: settings.basic_auth.as_ref().map(encode) }
    }

    pub async fn token(&self) -> Result<Option<Secret>, Error> {
        let Some((kind, source)) = &self.token else { return Ok(None) };
        source.current(*kind).await.map(Some).map_err(Error::Token)
    }
}

pub async fn authenticate(
    credentials: Arc<Credentials>,
    mut call: Call,
    next: Next<Reply>,
) -> Result<Reply, Error> {
    let token = if call.sends_token { credentials.token().await? } else { None };
    if let (Some((kind, _)), Some(token)) = (&credentials.token, &token) {
        call.headers.insert(kind.header, sensitive(token.expose())?);
    }
    if let Some(pair) = &credentials.basic_auth {
        call.headers.insert(AUTHORIZATION, sensitive(&format!("Basic {}", pair.expose()))?);
    }
    let mut reply = next.oneshot(call).await?;
    if !reply.status.is_success() {
        // An error page may repeat the request's headers, and we quote error pages.
        let mut page = String::from_utf8_lossy(&reply.body).into_owned();
        for secret in token.iter().chain(&credentials.basic_auth) {
            page = page.replace(secret.expose(), "[redacted]");
        }
        reply.body = page.into_bytes();
    }
    Ok(reply)
}

fn sensitive(text: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::from_str(text).map_err(|_| Error::BadRequest)?;
    value.set_sensitive(true);
    Ok(value)
}

/// It covers the connection, the request and the whole body of the reply.
pub async fn deadline(call: Call, next: Next<Reply>) -> Result<Reply, Error> {
    let limit = call.deadline.unwrap_or(Duration::MAX);
    timeout(limit, next.oneshot(call)).await.unwrap_or(Err(Error::Timeout))
}

/// Collects the body, unless it is too large or stops arriving.
pub async fn size_limit(call: Call, next: Next<StreamingReply>) -> Result<Reply, Error> {
    let (limit, stream_for, needs_body) = (call.limit, call.stream_for, call.needs_body);
    let mut reply = next.oneshot(call).await?;
    if !needs_body {
        let page = match reply.response.status().is_success() {
            true => Vec::new(),
            false => first_piece(reply.response.body_mut()).await.unwrap_or_default(),
        };
        return Ok(reply.abandon(page));
    }
    let stream = reply.response.body_mut();
    if stream.size_hint().lower() > limit as u64 {
        return Err(Error::TooLarge(limit));
    }
    let (mut body, mut stream_ends_at, mut large) = (Vec::new(), None, None);
    loop {
        let frame = match (stream_for, stream_ends_at) {
            (None, _) => {
                timeout(MAX_PAUSE_IN_BODY, stream.frame()).await.map_err(|_| Error::Stalled)?
            }
            (Some(_), Some(end)) => timeout_at(end, stream.frame()).await.unwrap_or(None),
            (Some(_), None) => stream.frame().await,
        };
        let Some(frame) = frame else { return Ok(Reply { _large: large, ..reply.finish(body) }) };
        stream_ends_at =
            stream_ends_at.or(stream_for.map(|span| tokio::time::Instant::now() + span));
        if let Some(data) = frame?.data_ref() {
            if body.len() + data.len() > limit {
                return Err(Error::TooLarge(limit));
            }
            if large.is_none() && body.len() + data.len() > SMALL_BODY_BYTES {
                large = LARGE_BODY.acquire().await.ok();
                // Only the pages that are filled count. To grow in steps would copy them, and leave holes.
                let _ = body.try_reserve_exact(limit - body.len());
            }
            body.extend_from_slice(data);
        }
    }
}

async fn first_piece(body: &mut Incoming) -> Option<Vec<u8>> {
    let frame = timeout(MAX_PAUSE_IN_BODY, body.frame()).await.ok()??.ok()?;
    Some(frame.data_ref()?.to_vec())
}
