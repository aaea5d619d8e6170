//! One-off calls, made through rs-consul.
//!
//! Watches cannot use it: it has no stale health reads, checks, metadata or response
//! headers, and cannot block on a missing key. This module supplies what it lacks for single
//! calls: our TLS settings, the current token, URL encoding, a deadline and a size limit.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use hyper::{Method, StatusCode};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rs_consul::{ConsulError, CreateOrUpdateKeyRequest, QueryOptions, ReadKeyRequest};

use super::kv::url_path;
use super::{Consul, ConsulSettings, reply};
use crate::model::text::url_part;
use crate::model::time::secs;
use crate::model::{Problem, Secret};
use crate::system::http::{Error, Location};
use crate::system::tls::trusting_nobody;

const KV_TIMEOUT: Duration = secs(10);
const READ_BUFFER: usize = 16 << 10;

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
    /// For a key on which no decision rests but its latest value.
    Overwrite {
        key: String,
        value: Secret,
        flags: u64,
    },
    Delete {
        key: String,
    },
}

impl ConsulSettings {
    /// What, if anything, keeps rs-consul from reaching this Consul.
    pub fn one_off_call_blocker(&self) -> Option<&'static str> {
        if matches!(self.http.location, Location::Unix(_)) {
            Some("a unix socket")
        } else if self.http.basic_auth.is_some() {
            Some("CONSUL_HTTP_AUTH")
        } else if self.partition.is_some() {
            Some("a partition")
        } else {
            None
        }
    }
}

impl Consul {
    pub async fn service_names(&self, datacenter: Option<&str>) -> Result<Vec<String>, Problem> {
        let options = QueryOptions {
            namespace: self.encoded_namespace(),
            datacenter: datacenter.map(|name| url_part(name).to_string()),
            ..QueryOptions::default()
        };
        let api = self.one_off_client().await.map_err(|error| self.unreachable(&error))?;
        // The watch waits for this, and it only queries a hint.
        let listing = self.bounded(secs(1), api.get_all_registered_service_names(Some(options)));
        Ok(listing.await?.response)
    }

    /// Reads through the leader. With `recurse`, every key that starts with `key`.
    pub async fn read_keys(&self, key: &str, recurse: bool) -> Result<Vec<KvEntry>, Problem> {
        let api = self.one_off_client().await.map_err(|error| self.unreachable(&error))?;
        let (path, namespace) = (url_path(key), self.encoded_namespace().unwrap_or_default());
        let request =
            ReadKeyRequest { key: &path, namespace: &namespace, recurse, ..Default::default() };
        let read = async {
            match api.read_key(request).await {
                Err(ConsulError::UnexpectedResponseCode(StatusCode::NOT_FOUND, _)) => {
                    Ok(Vec::new())
                }
                outcome => outcome.map(|found| found.response),
            }
        };
        // rs-consul always sends `recurse`, and Consul takes even `recurse=false` as yes.
        let found = self
            .bounded(KV_TIMEOUT, read)
            .await?
            .into_iter()
            .filter(|entry| recurse || entry.key == key);
        let entries = found.map(|entry| KvEntry {
            key: entry.key,
            value: Secret::new(entry.value.unwrap_or_default()),
            flags: entry.flags,
            index: entry.modify_index,
        });
        Ok(entries.collect())
    }

    /// False if the key had changed since it was read.
    pub async fn write_key(&self, write: &KvWrite) -> Result<bool, Problem> {
        let (key, value, flags, index) = match write {
            KvWrite::Set { key, value, flags, unless_changed_since } => {
                (key, value, *flags, Some(*unless_changed_since))
            }
            KvWrite::Overwrite { key, value, flags } => (key, value, *flags, None),
            // For the same reason, a delete through rs-consul would take every key with this prefix.
            KvWrite::Delete { key } => {
                return self
                    .command(Method::DELETE, &format!("kv/{}", url_path(key)), String::new())
                    .await
                    .map(|()| true);
            }
        };
        let api = self.one_off_client().await.map_err(|error| self.unreachable(&error))?;
        let (key, namespace) = (url_path(key), self.encoded_namespace().unwrap_or_default());
        let request = CreateOrUpdateKeyRequest {
            key: &key,
            namespace: &namespace,
            flags,
            check_and_set: index,
            ..Default::default()
        };
        let (was_written, _) = self
            .bounded(KV_TIMEOUT, api.create_or_update_key(request, value.expose().into()))
            .await?;
        Ok(was_written)
    }

    fn encoded_namespace(&self) -> Option<String> {
        self.settings.namespace.as_deref().map(|name| url_part(name).to_string())
    }

    /// Built for each call, because rs-consul fixes its token and certificates at construction.
    async fn one_off_client(&self) -> Result<rs_consul::Consul, Error> {
        if let Some(obstacle) = self.settings.one_off_call_blocker() {
            return Err(Error::Connect(format!("this call cannot be made with {obstacle}")));
        }
        let location = &self.settings.http.location;
        let tls = match location.uses_tls() {
            true => self.settings.http.tls.current().await,
            false => trusting_nobody(),
        };
        let mut connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.map_err(Error::Tls)?.as_ref().clone())
            .https_or_http();
        if let Some(name) = self.settings.http.tls.server_name.clone() {
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .http1_max_buf_size(READ_BUFFER)
            .build(connector.enable_http1().build());
        let config = rs_consul::Config {
            address: location.to_string(),
            token: self.client.token().await?.map(|token| token.expose().to_owned()),
            ..rs_consul::Config::default()
        };
        Ok(rs_consul::Consul::new_with_client(config, client))
    }

    /// rs-consul collects a body of any size. On our one thread, each poll of its future can take
    /// only the one buffer that the connection has ready, so counting polls bounds the size.
    async fn bounded<T>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<T, ConsulError>>,
    ) -> Result<T, Problem> {
        let mut call = pin!(call);
        let mut polls = 0..reply::MAX_BYTES / READ_BUFFER;
        let limited = poll_fn(|context| match polls.next() {
            Some(_) => call.as_mut().poll(context).map(Ok),
            None => Poll::Ready(Err(Error::TooLarge(reply::MAX_BYTES))),
        });
        let outcome = tokio::time::timeout(deadline, limited).await.unwrap_or(Err(Error::Timeout));
        outcome.map_err(|error| self.unreachable(&error))?.map_err(|error| self.explain(error))
    }

    /// rs-consul's errors quote whole bodies, which may hold secrets, so none is passed on.
    fn explain(&self, error: ConsulError) -> Problem {
        match error {
            ConsulError::UnexpectedResponseCode(status, page) => {
                Problem { detail: None, ..self.refusal(status, &page.unwrap_or_default()) }
            }
            ConsulError::TimeoutExceeded(_) => self.unreachable(&Error::Timeout),
            ConsulError::ResponseError(_) | ConsulError::InvalidResponse(_) => {
                self.unreachable(&Error::Connect("the connection failed".into()))
            }
            _ => self.bad_reply("unexpected reply"),
        }
    }
}
