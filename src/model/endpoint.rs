//! Addresses. A value of these types can go into any file, URL or command unquoted.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("the host is not an IP address or a DNS name")]
    Host,
    #[error("the address does not identify a single machine")]
    NotUnicast,
    #[error("the port is missing, or not a number from 1 to 65535")]
    Port,
    #[error("an IPv6 address needs brackets, as in [::1]:8500")]
    Brackets,
}

/// An IP address or a DNS name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(Form);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Ip(IpAddr),
    Name(Box<str>),
}

impl Host {
    pub fn ip(&self) -> Option<IpAddr> {
        match self.0 {
            Form::Ip(ip) => Some(ip),
            Form::Name(_) => None,
        }
    }
}

impl TryFrom<IpAddr> for Host {
    type Error = AddressError;

    fn try_from(ip: IpAddr) -> Result<Self, AddressError> {
        let ip = ip.to_canonical();
        let broadcast = matches!(ip, IpAddr::V4(v4) if v4.is_broadcast());
        if ip.is_unspecified() || ip.is_multicast() || broadcast {
            return Err(AddressError::NotUnicast);
        }
        Ok(Self(Form::Ip(ip)))
    }
}

impl FromStr for Host {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let ip: Ipv6Addr = inner.parse().map_err(|_| AddressError::Host)?;
            return IpAddr::V6(ip).try_into();
        }
        match text.parse::<IpAddr>() {
            Ok(ip) => ip.try_into(),
            Err(_) if is_dns_name(text) => Ok(Self(Form::Name(text.to_ascii_lowercase().into()))),
            Err(_) => Err(AddressError::Host),
        }
    }
}

fn is_dns_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // Resolvers read names such as 127.1 and 0x7f000001 as IP addresses.
    let is_number = |label: &str| {
        label.bytes().all(|byte| byte.is_ascii_digit())
            || label.starts_with("0x")
            || label.starts_with("0X")
    };
    name.len() <= 253
        && name.split('.').all(is_label)
        && !name.rsplit('.').next().is_some_and(is_number)
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Ip(ip) => ip.fmt(f),
            Form::Name(name) => f.write_str(name),
        }
    }
}

/// A host and a port, written `host:port` with IPv6 in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint {
    pub host: Host,
    pub port: NonZeroU16,
}

impl FromStr for Endpoint {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (host, port) = text.rsplit_once(':').ok_or(AddressError::Port)?;
        if host.contains(':') && !host.starts_with('[') {
            return Err(AddressError::Brackets);
        }
        let digits = Some(port).filter(|port| port.bytes().all(|byte| byte.is_ascii_digit()));
        let port = digits.and_then(|port| port.parse().ok()).ok_or(AddressError::Port)?;
        Ok(Self { host: host.parse()?, port })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.ip() {
            Some(IpAddr::V6(ip)) => write!(f, "[{ip}]:{}", self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Serialize for Endpoint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
impl Endpoint {
    pub(crate) fn strategy() -> impl proptest::strategy::Strategy<Value = Self> {
        use proptest::prelude::*;
        let ip = any::<IpAddr>().prop_map(|ip| ip.to_string());
        let host = prop_oneof![ip, "[a-zA-Z0-9_-]{1,9}(\\.[a-z0-9]{1,5}){0,3}\\.?"];
        (host, any::<NonZeroU16>())
            .prop_filter_map("usable", |(host, port)| Some(Self { host: host.parse().ok()?, port }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn anything_but_an_address_is_refused() {
        let refused = [
            "",
            ".",
            "exec=/bin/true",
            "provider=aws",
            "a b",
            "a\"b",
            "a\n",
            "-flag",
            "a..b",
            "127.1",
            "0x7f000001",
            "1.2.3.256",
            "0.0.0.0",
            "::",
            "224.0.0.1",
            "fe80::1%eth0",
            "[1.2.3.4]",
            "${x}",
            "ａ",
            "::ffff:0.0.0.0",
        ];
        for text in refused {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
        for text in ["a", "a:", "a:0", "a:65536", "a:+1", "::1:80", "[::1]"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn each_address_has_one_spelling() {
        let spelt = |text: &str| text.parse::<Endpoint>().unwrap().to_string();
        assert_eq!(spelt("[FD00:0::1]:80"), "[fd00::1]:80");
        assert_eq!(spelt("[::ffff:10.0.0.1]:80"), "10.0.0.1:80");
        assert_eq!(spelt("Node-1.Example:080"), "node-1.example:80");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_endpoint_parses_back(endpoint in Endpoint::strategy()) {
            prop_assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
        }

        #[test]
        fn one_stray_character_never_gets_through(
            endpoint in Endpoint::strategy(), stray: char, place: prop::sample::Index,
        ) {
            let mut text = endpoint.to_string();
            text.insert(place.index(text.len() + 1), stray);
            if let Ok(parsed) = text.parse::<Endpoint>() {
                let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
                prop_assert!(parsed.to_string().chars().all(plain));
            }
        }
    }
}
