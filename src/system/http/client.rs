//! Builds the client: a pool of connections inside a stack of layers.

use std::sync::Arc;

use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt, service_fn};

use super::layers::{
    Credentials, around, {self},
};
use super::pool::Pool;
use super::{Call, Error, Location, Reply, TokenSource};
use crate::model::Secret;
use crate::system::tls::{Tls, TlsSettings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientSettings {
    pub location: Location,
    pub tls: TlsSettings,
    /// The header that carries the token, and where the token is.
    pub token: Option<(&'static str, TokenSource)>,
    /// `user:password`, for a proxy in front of the API.
    pub basic_auth: Option<Secret>,
    /// Refuse to connect to another host.
    pub local_only: bool,
}

impl From<Location> for ClientSettings {
    fn from(location: Location) -> Self {
        let tls = TlsSettings::default();
        Self { location, tls, token: None, basic_auth: None, local_only: false }
    }
}

pub struct Client {
    pub settings: ClientSettings,
    pub tls: Arc<Tls>,
    credentials: Arc<Credentials>,
    stack: BoxCloneSyncService<Call, Reply, Error>,
}

impl Client {
    pub fn new(settings: ClientSettings) -> Self {
        let tls = Arc::new(Tls::new(settings.tls.clone()));
        let credentials = Arc::new(Credentials::new(&settings));
        Self::build(settings, tls, credentials)
    }

    /// A client with the same credentials and its own connections.
    pub fn with_own_connections(&self) -> Self {
        Self::build(self.settings.clone(), self.tls.clone(), self.credentials.clone())
    }

    fn build(settings: ClientSettings, tls: Arc<Tls>, credentials: Arc<Credentials>) -> Self {
        let pool = Arc::new(Pool::new(&settings, tls.clone()));
        let (peer, shared) = (Arc::new(settings.location.clone()), credentials.clone());
        let stack = ServiceBuilder::new()
            .layer(around(move |call, next| layers::trace(peer.clone(), call, next)))
            .layer(around(move |call, next| layers::authenticate(shared.clone(), call, next)))
            .layer(around(layers::deadline))
            .layer(around(layers::size_limit))
            .service(service_fn(move |call| pool.clone().send(call)));
        Self { settings, tls, credentials, stack: BoxCloneSyncService::new(stack) }
    }

    pub async fn call(&self, call: Call) -> Result<Reply, Error> {
        self.stack.clone().oneshot(call).await
    }

    pub fn token(&self) -> Result<Option<Secret>, Error> {
        self.credentials.token()
    }

    /// What is wrong with the token and certificate files now. They may still arrive later.
    pub fn credential_warnings(&self) -> Vec<String> {
        let token = self.token().err().map(|error| error.to_string());
        let tls = self.settings.location.uses_tls().then(|| self.tls.current().err()).flatten();
        token.into_iter().chain(tls).collect()
    }
}
