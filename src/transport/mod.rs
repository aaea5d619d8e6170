//! The one HTTP client: TCP, TLS or a unix socket, with a deadline, a size limit and a token.

mod client;
mod connection;
mod error;
pub mod json;
mod location;
mod secret;
mod tls;

pub use client::{Call, Client, Reply, Settings};
pub use connection::is_on_this_host;
pub use error::Error;
pub use location::Location;
pub use secret::{Secret, SecretSource, Token};
pub use tls::{Tls, TlsSettings};
