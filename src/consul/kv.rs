//! Watches one key.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use serde::Deserialize;

use super::{Consul, Query, reply};
use crate::model::text::url_part;
use crate::model::{Problem, Secret};
use crate::system::files::decode;
use crate::system::http::{Reply, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: String,
    pub datacenter: Option<String>,
}

/// `None` while the key does not exist.
pub type Value = Option<Secret>;

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "Value")]
    value: Option<String>,
}

/// Encodes a key for a URL, keeping its slashes.
pub fn url_path(key: &str) -> String {
    key.split('/').map(|part| url_part(part).to_string()).collect::<Vec<_>>().join("/")
}

impl Query for Key {
    type Value = Value;
    type Cache = ();

    fn path(&self) -> String {
        format!("/v1/kv/{}", url_path(&self.name))
    }

    fn datacenter(&self) -> Option<&str> {
        self.datacenter.as_deref()
    }

    async fn read(&self, reply: &Reply, consul: &Consul, (): &mut ()) -> Result<Value, Problem> {
        // A proxy's 404 has no index, and says nothing about the key.
        if reply.status == StatusCode::NOT_FOUND && reply::index(reply).is_some() {
            return Ok(None);
        }
        if !reply.status.is_success() {
            let refusal = consul.refusal(reply.status, &reply.excerpt());
            return Err(Problem {
                message: format!("{}, for the key {}", refusal.message, self.name),
                ..refusal
            });
        }
        let [entry]: [Entry; 1] = json::parse(&reply.body).map_err(|why| consul.bad_reply(why))?;
        let bytes = BASE64_STANDARD.decode(entry.value.unwrap_or_default()).ok();
        let value = bytes.and_then(|bytes| decode(&bytes).ok());
        let not_text = || consul.bad_reply(&format!("the key {} does not contain text", self.name));
        Ok(Some(Secret::new(value.ok_or_else(not_text)?)))
    }
}
