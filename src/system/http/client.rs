//! Builds the client: a pool of connections inside a stack of layers.

use std::path::Path;
use std::sync::Arc;

use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt, service_fn};

use super::connection::Route;
use super::layers::{self, Credentials, around};
use super::pool::{ConnectGuard, OneConnection, Pool};
use super::{Call, Error, Location, Reply, TokenKind, TokenSource};
use crate::model::Secret;
use crate::system::tls::TlsSettings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientSettings {
    pub location: Location,
    pub tls: TlsSettings,
    pub token: Option<(TokenKind, TokenSource)>,
    /// `user:password`, for a proxy in front of the API.
    pub basic_auth: Option<Secret>,
    /// Refuse to connect to another host.
    pub local_only: bool,
}

impl ClientSettings {
    pub fn token_file(&self) -> Option<&Path> {
        let Some((_, TokenSource::File(path))) = &self.token else { return None };
        Some(path)
    }

    fn route(&self) -> Route {
        if self.local_only { Route::ToThisHost } else { Route::Any }
    }
}

impl From<Location> for ClientSettings {
    fn from(location: Location) -> Self {
        let tls = TlsSettings::default();
        Self { location, tls, token: None, basic_auth: None, local_only: false }
    }
}

pub struct Client {
    pub settings: ClientSettings,
    credentials: Arc<Credentials>,
    stack: BoxCloneSyncService<Call, Reply, Error>,
}

impl Client {
    pub fn new(settings: ClientSettings) -> Self {
        let route = settings.route();
        Self::build(settings, route, None)
    }

    /// It connects only once, so all its calls reach the same process.
    pub fn for_one_process(settings: ClientSettings) -> Self {
        let route = settings.route();
        Self::build(settings, route, Some(Box::new(OneConnection::default())))
    }

    /// For a server on this host that tells more to a caller on loopback.
    pub fn from_loopback(location: Location) -> Self {
        Self::build(location.into(), Route::FromLoopback, None)
    }

    /// For a peer to which a new connection can do harm.
    pub fn guarded(location: Location, guard: impl ConnectGuard + 'static) -> Self {
        Self::build(location.into(), Route::Any, Some(Box::new(guard)))
    }

    fn build(settings: ClientSettings, route: Route, guard: Option<Box<dyn ConnectGuard>>) -> Self {
        let credentials = Arc::new(Credentials::new(&settings));
        let pool = Arc::new(Pool::new(&settings, route, guard));
        let (peer, shared) = (Arc::new(settings.location.clone()), credentials.clone());
        let stack = ServiceBuilder::new()
            .layer(around(move |call, next| layers::trace(peer.clone(), call, next)))
            .layer(around(move |call, next| layers::authenticate(shared.clone(), call, next)))
            .layer(around(layers::deadline))
            .layer(around(layers::size_limit))
            .service(service_fn(move |call| pool.clone().send(call)));
        Self { settings, credentials, stack: BoxCloneSyncService::new(stack) }
    }

    pub async fn call(&self, call: Call) -> Result<Reply, Error> {
        self.stack.clone().oneshot(call).await
    }

    pub async fn token(&self) -> Result<Option<Secret>, Error> {
        self.credentials.token().await
    }

    /// What is wrong with the token and certificate files now. They may still arrive later.
    pub async fn credential_warnings(&self) -> Vec<String> {
        let token = self.token().await.err().map(|error| error.to_string());
        let tls = if self.settings.location.uses_tls() {
            self.settings.tls.current().await.err()
        } else {
            None
        };
        token.into_iter().chain(tls).collect()
    }
}
