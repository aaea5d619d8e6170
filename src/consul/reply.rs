//! What a reply's status and headers say, whatever was asked.

use std::num::NonZeroU64;
use std::time::Duration;

use hyper::StatusCode;

use super::Consul;
use crate::model::{Problem, Reason};
use crate::system::http::{Error, Reply};

pub const MAX_BYTES: usize = 64 << 20;

pub fn index(reply: &Reply) -> Option<NonZeroU64> {
    reply.header("x-consul-index")?.parse().ok()
}

pub fn is_streamed(reply: &Reply) -> bool {
    reply.header("x-consul-query-backend") == Some("streaming")
}

/// Consul says so from 1.11, and never in a streamed reply.
pub fn is_filtered_by_acls(reply: &Reply) -> bool {
    reply.header("x-consul-results-filtered-by-acls") == Some("true")
}

/// Consul says so from 1.9.
pub fn denies_by_default(reply: &Reply) -> bool {
    reply.header("x-consul-default-acl-policy") == Some("deny")
}

/// A rate limit says nothing about the agent or the catalog.
pub fn is_busy(status: StatusCode) -> bool {
    matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
}

/// An agent with no server cannot resolve a token either, so a 403 may carry these words too.
pub fn is_stranded(status: StatusCode, page: &str) -> bool {
    !status.is_success() && page.contains("No known Consul servers")
}

impl Consul {
    fn problem(&self, reason: Reason, what: impl std::fmt::Display) -> Problem {
        Problem::new(reason, format!("Consul at {}: {what}", self.settings.http.location))
    }

    pub fn unreachable(&self, error: &Error) -> Problem {
        let reason = match error {
            Error::Token(why) => return Problem::new(Reason::ConsulDenied, why),
            Error::NotHttp | Error::Stalled | Error::TooLarge(_) => Reason::ConsulBadReply,
            _ => Reason::ConsulUnreachable,
        };
        self.problem(reason, error)
    }

    pub fn stranded(&self, what: &str) -> Problem {
        self.problem(Reason::ConsulAgentStranded, what)
    }

    pub fn bad_reply(&self, why: &str) -> Problem {
        self.problem(Reason::ConsulBadReply, why)
    }

    /// Explains a status that is not a success.
    pub fn refusal(&self, status: StatusCode, page: &str) -> Problem {
        if is_stranded(status, page) {
            return self.stranded("the agent knows no server").detail(page);
        }
        let (reason, what) = match status.as_u16() {
            401 | 403 => (Reason::ConsulDenied, "the token was refused"),
            // A refusal that came through an RPC can arrive as a 500.
            500 if page.contains("ACL not found") || page.contains("Permission denied") => {
                (Reason::ConsulDenied, "the token was refused")
            }
            500 if page.contains("No cluster leader") => (Reason::ConsulStale, "it has no leader"),
            500 if page.contains("No path to datacenter") => {
                (Reason::ConsulUnreachable, "it has no path to the datacenter")
            }
            400 if page.contains("HTTPS") => (Reason::ConsulUnreachable, "it needs https://"),
            429 => (Reason::ConsulUnreachable, "it is rate limiting requests"),
            _ if page.trim_start().starts_with('<') => {
                (Reason::ConsulBadReply, "the reply is an HTML page, probably from a proxy")
            }
            500..=599 => (Reason::ConsulUnreachable, "it cannot serve the request"),
            _ => (Reason::ConsulBadReply, "unexpected reply"),
        };
        self.problem(reason, format!("{what} (HTTP {})", status.as_u16())).detail(page)
    }

    /// Says so if the server that answered may be behind.
    pub fn staleness(&self, reply: &Reply) -> Option<Problem> {
        // The streaming backend leaves both headers at meaningless defaults.
        if is_streamed(reply) {
            return None;
        }
        let contact = reply.header("x-consul-lastcontact").and_then(|text| text.parse().ok());
        let too_old =
            contact.is_some_and(|age| Duration::from_millis(age) > self.settings.max_stale);
        if reply.header("x-consul-knownleader") == Some("false") {
            Some(self.problem(Reason::ConsulStale, "it has no leader"))
        } else if too_old {
            Some(self.problem(Reason::ConsulStale, "its answer is older than max_stale"))
        } else {
            None
        }
    }
}
