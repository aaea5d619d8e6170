//! Watches, reads and writes keys.
//!
//! The entries are rs-consul's. Its client is not used, because it takes no Unix socket, basic
//! auth or partition, hides the reply's headers, and reads a body of any size.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{Method, StatusCode};
use rs_consul::ReadKeyResponse;

use super::{Consul, Query, reply};
use crate::model::text::url_part;
use crate::model::time::secs;
use crate::model::{Problem, Reason, Secret};
use crate::system::files::decode;
use crate::system::http::{Call, Reply, json};

/// Consul waits 7 s for a leader before it says that it has none.
const TIMEOUT: Duration = secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: String,
    pub datacenter: Option<String>,
}

/// `None` while the key does not exist.
pub type Value = Option<Secret>;

#[derive(Clone, Debug)]
pub struct KvEntry {
    pub key: String,
    pub value: Secret,
    pub flags: u64,
    pub index: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KvWrite {
    /// `unless_changed_since` is the index that was read, or 0 if the key did not exist.
    Set {
        key: String,
        value: Secret,
        flags: u64,
        unless_changed_since: i64,
    },
    /// For a key of which only the latest value matters.
    Overwrite {
        key: String,
        value: Secret,
        flags: u64,
    },
    Delete {
        key: String,
    },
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
        let entries = consul.entries_in(reply, &self.name)?;
        Ok(entries.into_iter().next().map(|entry| entry.value))
    }
}

impl Consul {
    /// Reads through the leader. With `recurse`, it reads every key that starts with `key`.
    pub async fn read_keys(&self, key: &str, recurse: bool) -> Result<Vec<KvEntry>, Problem> {
        let options = if recurse { "&recurse" } else { "" };
        let call = Call::get(self.url(&format!("kv/{}", url_path(key)), options));
        let reply = self.send(Call { limit: reply::MAX_BYTES, ..call.within(TIMEOUT) }).await?;
        // A key that is hidden must not be taken for one that does not exist.
        if reply::is_filtered_by_acls(&reply) {
            let message = format!("Consul's ACLs hide some of the keys under {key} from the token");
            return Err(Problem::new(Reason::ConsulDenied, message));
        }
        self.entries_in(&reply, key)
    }

    /// Reads through the leader of the key's datacenter.
    pub async fn read_key(&self, key: &Key) -> Result<Value, Problem> {
        let call = Call::get(format!("{}?consistent{}", key.path(), self.scope(key.datacenter())));
        key.read(&self.send(call.within(TIMEOUT)).await?, self, &mut ()).await
    }

    /// Returns false if the key had changed since it was read.
    pub async fn write_key(&self, write: &KvWrite) -> Result<bool, Problem> {
        let (method, key, options, body) = match write {
            KvWrite::Set { key, value, flags, unless_changed_since: index } => {
                (Method::PUT, key, format!("&flags={flags}&cas={index}"), value.expose())
            }
            KvWrite::Overwrite { key, value, flags } => {
                (Method::PUT, key, format!("&flags={flags}"), value.expose())
            }
            KvWrite::Delete { key } => (Method::DELETE, key, String::new(), ""),
        };
        let call = Call::new(method, self.url(&format!("kv/{}", url_path(key)), &options));
        let call = Call { body: body.to_owned().into(), ..call.within(TIMEOUT) };
        // An error page may repeat the value, which may be a join token.
        self.json(call).await.map_err(|problem| Problem { detail: None, ..problem })
    }

    fn entries_in(&self, reply: &Reply, key: &str) -> Result<Vec<KvEntry>, Problem> {
        // A proxy's 404 has no index, and says nothing about the key.
        if reply.status == StatusCode::NOT_FOUND && reply::index(reply).is_some() {
            return Ok(Vec::new());
        }
        if !reply.status.is_success() {
            let refusal = self.refusal(reply.status, &reply.excerpt());
            let message = format!("{}, for the key {key}", refusal.message);
            return Err(Problem { message, ..refusal });
        }
        let found: Vec<ReadKeyResponse> =
            json::parse(&reply.body).map_err(|why| self.bad_reply(why))?;
        if found.is_empty() {
            // Consul itself answers 404 when it finds nothing.
            return Err(self.bad_reply("the reply is JSON of an unexpected shape"));
        }
        let entry = |ReadKeyResponse { key, value, flags, modify_index: index, .. }| {
            let bytes = BASE64_STANDARD.decode(value.unwrap_or_default()).ok();
            match bytes.and_then(|bytes| decode(&bytes).ok()) {
                Some(text) => Ok(KvEntry { key, value: Secret::new(text), flags, index }),
                None => Err(self.bad_reply(&format!("the key {key} does not contain text"))),
            }
        };
        found.into_iter().map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixListener;

    use super::*;
    use crate::consul::ConsulSettings;
    use crate::system::http::{ClientSettings, Location};

    /// Makes `call` to a stand-in for Consul Enterprise. Returns its outcome and the request.
    async fn exchange<T>(head: &str, body: &str, call: impl AsyncFn(&Consul) -> T) -> (T, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let basic_auth = Some(Secret::new("me:pw"));
        let consul = Consul::new(ConsulSettings {
            http: ClientSettings { basic_auth, ..Location::Unix(path).into() },
            namespace: None,
            partition: Some("p".into()),
            wait: secs(1),
            max_stale: secs(1),
        });
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::with_capacity(4096);
            stream.read_buf(&mut request).await.unwrap();
            let reply = format!("HTTP/1.1 {head}\r\n\r\n{body}");
            stream.write_all(reply.as_bytes()).await.unwrap();
            String::from_utf8(request).unwrap()
        };
        tokio::join!(call(&consul), serve)
    }

    #[tokio::test]
    async fn a_write_has_the_partition_and_basic_auth_and_its_value_is_never_quoted() {
        let (key, value) = ("a/b c".into(), Secret::new("hunter2"));
        let write = KvWrite::Set { key, value, flags: 1, unless_changed_since: 7 };
        let call = async |consul: &Consul| consul.write_key(&write).await;
        let (outcome, request) = exchange("200 OK", "false", call).await;
        assert_eq!(outcome, Ok(false));
        assert!(request.starts_with("PUT /v1/kv/a/b%20c?flags=1&cas=7&partition=p "), "{request}");
        assert!(request.contains("Basic bWU6cHc="), "{request}");
        let (outcome, _) = exchange("502 Bad Gateway", "cannot pass on hunter2", call).await;
        assert!(!format!("{:?}", outcome.unwrap_err()).contains("hunter2"));
    }

    #[tokio::test]
    async fn one_key_is_read_through_the_leader_of_its_datacenter() {
        let key = Key { name: "a/b".into(), datacenter: Some("west".into()) };
        let body = r#"[{"Key":"a/b","Value":"aGk=","Flags":1,"CreateIndex":5,"ModifyIndex":5,"LockIndex":0}]"#;
        let (value, request) = exchange("200 OK", body, async |it| it.read_key(&key).await).await;
        assert_eq!(value, Ok(Some(Secret::new("hi"))));
        assert!(request.starts_with("GET /v1/kv/a/b?consistent&dc=west&partition=p "), "{request}");
    }

    #[tokio::test]
    async fn only_consuls_own_unfiltered_404_means_that_there_are_no_keys() {
        let absent = "404 Not Found\r\nX-Consul-Index: 5";
        let hidden = format!("{absent}\r\nX-Consul-Results-Filtered-By-ACLs: true");
        for (head, expected) in [
            (absent, Ok(0)),
            (&hidden, Err(Reason::ConsulDenied)),
            ("404 Not Found", Err(Reason::ConsulBadReply)),
            ("200 OK\r\nContent-Length: 99999999", Err(Reason::ConsulBadReply)),
        ] {
            let (found, _) = exchange(head, "", async |it| it.read_keys("a/", true).await).await;
            assert_eq!(found.map(|keys| keys.len()).map_err(|it| it.reason), expected, "{head}");
        }
    }
}
