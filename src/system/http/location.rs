//! Where an HTTP API is, as people write it.

use std::fmt;
use std::path::PathBuf;

use hyper::http::uri::PathAndQuery;

use crate::model::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// `prefix` is empty, or a path with no slash at its end.
    Tcp {
        endpoint: Endpoint,
        tls: bool,
        prefix: String,
    },
    Unix(PathBuf),
}

impl Location {
    /// Reads `host[:port]`, `http(s)://host[:port][/prefix]` or `unix:///path`. The defaults apply
    /// when there is no scheme. An error never repeats the text, which may hold a password.
    pub fn parse(text: &str, default_port: u16, default_tls: bool) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let (tls, port) = match scheme.to_ascii_lowercase().as_str() {
            "" => (default_tls, default_port),
            "http" => (false, 80),
            "https" => (true, 443),
            "unix" if rest.starts_with('/') => return Ok(Self::Unix(rest.into())),
            "unix" => return Err("a socket needs an absolute path, as in unix:///run/x".into()),
            _ => return Err("the scheme must be http://, https:// or unix://".into()),
        };
        let (authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.contains('@') {
            return Err("a user name or password cannot be part of the address".into());
        }
        if authority.is_empty() && !prefix.is_empty() {
            return Err("a path needs a host before it, or unix:// for a socket".into());
        }
        let prefix = prefix.trim_end_matches('/').to_owned();
        let is_path = |path: PathAndQuery| path.as_str() == prefix && path.query().is_none();
        // The parser lets a no-break space through, which nobody can see in the file.
        let has_space = prefix.contains(char::is_whitespace);
        if has_space || (!prefix.is_empty() && !prefix.parse().is_ok_and(is_path)) {
            return Err("the part after the host is not a plain URL path".into());
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.to_owned()),
            _ => (authority, port.to_string()),
        };
        // People copy an agent's bind address, which means this host.
        let host = match host {
            "0.0.0.0" => "127.0.0.1",
            "[::]" => "[::1]",
            other => other,
        };
        let endpoint = format!("{host}:{port}").parse::<Endpoint>().map_err(|e| e.to_string())?;
        Ok(Self::Tcp { endpoint, tls, prefix })
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Tcp { endpoint, .. } => Some(endpoint),
            Self::Unix(_) => None,
        }
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::Tcp { tls: true, .. })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { endpoint, tls: true, prefix } => write!(f, "https://{endpoint}{prefix}"),
            Self::Tcp { endpoint, tls: false, prefix } => write!(f, "http://{endpoint}{prefix}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_understood() {
        let spellings = [
            ("consul", "http://consul:8500"),
            (" 0.0.0.0:8501 ", "http://127.0.0.1:8501"),
            ("HTTPS://consul.example/", "https://consul.example:443"),
            ("https://[::1]:8501/api//", "https://[::1]:8501/api"),
            ("[::1]", "http://[::1]:8500"),
            ("unix:///run/consul.sock", "unix:///run/consul.sock"),
        ];
        for (text, meaning) in spellings {
            assert_eq!(Location::parse(text, 8500, false).unwrap().to_string(), meaning);
        }
    }

    #[test]
    fn mistakes_are_named_and_not_repeated() {
        let mistakes = [
            ("ftp://a", "scheme"),
            ("http://me:hunter2@a", "password"),
            ("::1:8500", "brackets"),
            ("a:http", "port"),
            ("/run/consul.sock", "unix://"),
            ("http://a/b?token=hunter2", "path"),
            ("http://a/b#c", "path"),
            ("http://a/b\u{a0}/", "path"),
            ("", "host"),
        ];
        for (text, word) in mistakes {
            let error = Location::parse(text, 8500, false).unwrap_err();
            assert!(error.contains(word) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
