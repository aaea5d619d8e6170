//! An entry of `retry_join`.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use crate::model::{AddressError, Endpoint, Host};

/// Without a port, the agent dials the one on which it gossips itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinAddress {
    pub host: Host,
    pub port: Option<NonZeroU16>,
}

impl JoinAddress {
    pub fn or_port(&self, port: Option<NonZeroU16>) -> Self {
        Self { host: self.host.clone(), port: self.port.or(port) }
    }

    pub fn endpoint(&self, agents_port: NonZeroU16) -> Endpoint {
        Endpoint { host: self.host.clone(), port: self.port.unwrap_or(agents_port) }
    }
}

impl FromStr for JoinAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        match text.parse() {
            Ok(host) => Ok(Self { host, port: None }),
            Err(_) => text.parse().map(|Endpoint { host, port }| Self { host, port: Some(port) }),
        }
    }
}

impl fmt::Display for JoinAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => self.endpoint(port).fmt(f),
            None => self.host.fmt(f),
        }
    }
}
