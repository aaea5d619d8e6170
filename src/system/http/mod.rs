//! The one HTTP client: TCP, TLS or a unix socket, with a deadline, a size limit and a token.

mod client;
mod connection;
mod error;
pub mod json;
mod layers;
mod location;
mod message;
mod pool;
mod token;

pub use client::{Client, ClientSettings};
pub use connection::is_on_this_host;
pub use error::Error;
pub use location::Location;
pub use message::{Call, Reply};
pub use pool::ConnectGuard;
pub use token::{TokenKind, TokenSource};
