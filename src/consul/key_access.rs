//! Finds out whether a key can be read by a caller with no token.
//!
//! Consul checks the right before it looks for the key, so this works before a secret is written.

use hyper::StatusCode;
use hyper::header::HeaderValue;

use super::config::TOKEN;
use super::kv::url_path;
use super::{Consul, reply};
use crate::model::{Problem, Reason};
use crate::system::http::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyAccess {
    /// Consul refuses a caller with no token.
    Private,
    /// Anyone could read the key, but it does not exist.
    Public,
    /// Anyone can read the key, and it exists.
    Exposed,
}

impl Consul {
    /// An agent gives a caller with no token its own `default` token, if it has one. Any other
    /// agent gives the anonymous token, whose secret is its name. Both must be refused.
    pub async fn key_access(&self, key: &str) -> Result<KeyAccess, Problem> {
        let access = match self.access_with(None, key).await {
            Ok(KeyAccess::Private) => self.access_with(Some("anonymous"), key).await,
            outcome => outcome,
        };
        access.map_err(|problem| Problem {
            message: format!("{}, in the check of who can read {key}", problem.message),
            ..problem
        })
    }

    async fn access_with(
        &self,
        token: Option<&'static str>,
        key: &str,
    ) -> Result<KeyAccess, Problem> {
        let mut call = Call::get(self.url(&format!("kv/{}", url_path(key)), "")).without_token();
        if let Some(token) = token {
            call.headers.insert(TOKEN.header, HeaderValue::from_static(token));
        }
        let reply = self.send(call).await?;
        // A proxy's answer has no index, and says nothing about the key.
        match (reply.status, reply::index(&reply)) {
            (StatusCode::OK, Some(_)) => return Ok(KeyAccess::Exposed),
            (StatusCode::NOT_FOUND, Some(_)) => return Ok(KeyAccess::Public),
            // The body may be the secret, so it is not quoted.
            (status, _) if status.is_success() => return Err(self.bad_reply("unexpected reply")),
            _ => {}
        }
        let page = reply.excerpt();
        let is_from_acls = page.contains("Permission denied") || page.contains("ACL not found");
        match self.refusal(reply.status, &page) {
            refusal if refusal.reason != Reason::ConsulDenied => Err(refusal),
            _ if is_from_acls => Ok(KeyAccess::Private),
            _ => Err(self.bad_reply("a refusal that is not from Consul's ACLs").detail(page)),
        }
    }
}
