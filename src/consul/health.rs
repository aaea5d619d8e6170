//! Reads `/v1/health/service/NAME`, which is where catalog data enters the program.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::instances::Instances;
use super::{Consul, Query, reply};
use crate::model::text::{nearest, url_part};
use crate::model::time::secs;
use crate::model::{Address, Catalog, Details, Health, Instance, Problem, TaggedAddress};
use crate::system::http::json::or_default;
use crate::system::http::{Call, Reply, json};

/// Even a bare instance takes about this much memory, in the catalog and the lists made from it.
const MIN_INSTANCE_BYTES: usize = 1 << 10;
const MAX_SUGGESTIONS_TRIED: usize = 3;
const BETWEEN_LISTINGS: Duration = secs(30);

/// Tags and health are filtered here and not by Consul, so that a message can say what was there.
#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub datacenter: Option<String>,
    /// Only for the "did you mean" hint.
    pub tags: Vec<String>,
}

/// Targets that differ only in their tags still share a query.
impl PartialEq for Service {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.datacenter) == (&other.name, &other.datacenter)
    }
}

#[derive(Default)]
pub struct ServiceCache {
    instances: Instances,
    spelling: Spelling,
    /// As the last reply that could tell us said.
    is_filtered: bool,
}

/// What is known about a service's name, for the "did you mean" hint.
#[derive(Default)]
enum Spelling {
    #[default]
    Unchecked,
    Checked {
        at: Instant,
        similar: Option<String>,
    },
    /// The service has been seen. If it empties, a whole fleet must not list the catalog.
    Right,
}

impl Spelling {
    fn similar(&self) -> Option<String> {
        match self {
            Self::Checked { similar, .. } => similar.clone(),
            Self::Unchecked | Self::Right => None,
        }
    }
}

impl Query for Service {
    type Value = Catalog;
    type Cache = ServiceCache;

    fn path(&self) -> String {
        format!("/v1/health/service/{}", url_part(&self.name))
    }

    fn datacenter(&self) -> Option<&str> {
        self.datacenter.as_deref()
    }

    fn bytes(catalog: &Catalog) -> usize {
        catalog.instances.len() * MIN_INSTANCE_BYTES
    }

    async fn read(
        &self,
        reply: &Reply,
        consul: &Consul,
        cache: &mut ServiceCache,
    ) -> Result<Catalog, Problem> {
        let ServiceCache { instances, spelling, is_filtered } = cache;
        if !reply.status.is_success() {
            return Err(consul.refusal(reply.status, &reply.excerpt()));
        }
        let instances = instances.parse(&reply.body).map_err(|why| consul.bad_reply(&why))?;
        if !reply::is_streamed(reply) {
            *is_filtered = reply::is_filtered_by_acls(reply);
        }
        match spelling {
            _ if !instances.is_empty() => *spelling = Spelling::Right,
            Spelling::Right => {}
            Spelling::Checked { at, .. } if at.elapsed() < BETWEEN_LISTINGS => {}
            _ => {
                // A listing that fails must not change the message.
                let similar = Box::pin(self.similar_name(consul))
                    .await
                    .unwrap_or_else(|_| spelling.similar());
                *spelling = Spelling::Checked { at: Instant::now(), similar };
            }
        }
        let needs_token = instances.is_empty()
            && consul.settings.http.token.is_none()
            && reply::denies_by_default(reply);
        Ok(Catalog {
            instances,
            similar_service: spelling.similar(),
            is_filtered: *is_filtered,
            needs_token,
        })
    }
}

impl Service {
    async fn similar_name(&self, consul: &Consul) -> Result<Option<String>, Problem> {
        let scope = consul.scope(self.datacenter()).replacen('&', "?", 1);
        // The watch waits for this listing, which only improves a hint.
        let call = Call::get(format!("/v1/catalog/services{scope}")).within(secs(1));
        let services: BTreeMap<String, IgnoredAny> = consul.json(call).await?;
        let mut names: Vec<String> = services.into_keys().collect();
        // Nomad's clients register as nomad-client, which is never what was meant.
        names.retain(|name| *name != self.name && !name.ends_with("-client"));
        for _ in 0..MAX_SUGGESTIONS_TRIED {
            let similar = nearest(&self.name, names.iter().map(String::as_str));
            let Some(similar) = similar.map(str::to_owned) else { break };
            if self.tags.is_empty() || self.has_our_tags(&similar, consul).await? {
                return Ok(Some(similar));
            }
            names.retain(|name| *name != similar);
        }
        Ok(None)
    }

    /// Consul filters here, because the service may have an instance on every host.
    async fn has_our_tags(&self, name: &str, consul: &Consul) -> Result<bool, Problem> {
        let tags: String = self.tags.iter().map(|tag| format!("&tag={}", url_part(tag))).collect();
        let scope = consul.scope(self.datacenter());
        let call = Call::get(format!("/v1/health/service/{}?stale{tags}{scope}", url_part(name)));
        let reply = consul.client.call(call.within(secs(1))).await;
        let reply = reply.map_err(|error| consul.unreachable(&error))?;
        Ok(!Instances::default()
            .parse(&reply.body)
            .map_err(|why| consul.bad_reply(&why))?
            .is_empty())
    }
}

/// Reads one entry of the reply.
pub(super) fn parse_instance(entry: &[u8]) -> Result<Instance, &'static str> {
    json::parse::<Entry>(entry).map(Instance::from)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry<'a> {
    node: NodeEntry,
    service: ServiceEntry,
    #[serde(default, borrow, deserialize_with = "or_default")]
    checks: Vec<Check<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NodeEntry {
    node: String,
    address: Option<String>,
    #[serde(deserialize_with = "or_default")]
    tagged_addresses: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    datacenter: String,
    #[serde(deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ServiceEntry {
    #[serde(rename = "ID", deserialize_with = "or_default")]
    id: String,
    #[serde(deserialize_with = "or_default")]
    weights: Weights,
    address: Option<String>,
    port: i64,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<NamedPort>,
    #[serde(deserialize_with = "or_default")]
    tagged_addresses: BTreeMap<String, ServiceAddress>,
    #[serde(deserialize_with = "or_default")]
    tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Weights {
    passing: i64,
    warning: i64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

/// From Consul 1.22, a service may have these in place of a port.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NamedPort {
    port: i64,
    default: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ServiceAddress {
    address: String,
    port: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Check<'a> {
    #[serde(rename = "CheckID", borrow)]
    id: Cow<'a, str>,
    #[serde(rename = "Status", borrow)]
    status: Cow<'a, str>,
}

pub fn check_health(id: &str, status: &str) -> Health {
    match status {
        _ if id == "_node_maintenance" || id.starts_with("_service_maintenance:") => {
            Health::Maintenance
        }
        "passing" => Health::Passing,
        "warning" => Health::Warning,
        _ => Health::Critical,
    }
}

fn port(number: i64) -> Option<NonZeroU16> {
    NonZeroU16::new(number.try_into().ok()?)
}

impl From<Entry<'_>> for Instance {
    fn from(Entry { node, service, checks }: Entry) -> Self {
        let address = |text: Option<String>| text.as_deref().map(Address::from).unwrap_or_default();
        let of_service =
            service.tagged_addresses.into_iter().map(|(tag, one)| (tag, one.address, one.port));
        let of_node = node.tagged_addresses.into_iter().map(|(tag, text)| (tag, text, 0));
        let tagged = of_service.chain(of_node).map(|(tag, text, number)| TaggedAddress {
            tag,
            address: text.as_str().into(),
            port: port(number),
        });
        let default_port = || port(service.ports.iter().find(|named| named.default)?.port);
        let healths = checks.iter().map(|check| check_health(&check.id, &check.status));
        let (health, weights) = (healths.max().unwrap_or_default(), service.weights);
        let details = Details {
            id: service.id,
            weight: if health == Health::Warning { weights.warning } else { weights.passing },
            datacenter: node.datacenter,
            node_meta: node.meta.into_iter().collect(),
        };
        Self {
            node: node.node,
            node_address: address(node.address),
            service_address: address(service.address),
            tagged: tagged.collect(),
            port: port(service.port).or_else(default_port),
            tags: service.tags,
            meta: service.meta.into_iter().collect(),
            health,
            details: Arc::new(details),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::consul::instances::MAX_INSTANCES;

    fn parse(body: &[u8]) -> Result<Arc<[Arc<Instance>]>, String> {
        Instances::default().parse(body)
    }

    fn instance(service: Value, checks: Value) -> Instance {
        let body = json!([{"Node": {"Node": "n"}, "Service": service, "Checks": checks}]);
        Instance::clone(&parse(body.to_string().as_bytes()).unwrap()[0])
    }

    #[test]
    fn nulls_and_absent_fields_are_empty() {
        let nulls = json!({"Address": null, "Tags": null, "Meta": null, "TaggedAddresses": null,
            "ID": null, "Weights": null});
        let details = Arc::new(Details { weight: 1, ..Details::default() });
        let empty = Instance { node: "n".into(), details, ..Instance::default() };
        assert_eq!(instance(nulls, Value::Null), empty);
    }

    #[test]
    fn a_port_is_the_plain_one_or_the_default_of_several() {
        let port_of = |service| instance(service, Value::Null).port.map(u16::from);
        assert_eq!(port_of(json!({"Port": 70000})), None);
        assert_eq!(port_of(json!({"Port": -1})), None);
        let ports = json!([{"Port": 1}, {"Port": 2, "Default": true}]);
        assert_eq!(port_of(json!({"Port": 0, "Ports": ports})), Some(2));
    }

    #[test]
    fn the_worst_check_decides() {
        let with = |id, status| {
            let checks = json!([{"Status": "passing"}, {"CheckID": id, "Status": status}]);
            instance(json!({}), checks).health
        };
        assert_eq!(with("a", "warning"), Health::Warning);
        assert_eq!(with("a", "novel"), Health::Critical);
        assert_eq!(with("_node_maintenance", "critical"), Health::Maintenance);
        assert_eq!(with("_service_maintenance:x", "critical"), Health::Maintenance);
    }

    #[test]
    fn other_json_is_not_an_empty_catalog() {
        for body in ["", "null", "{}", "[{}]", "[1]", "[", "<html>"] {
            assert!(parse(body.as_bytes()).is_err(), "{body}");
        }
    }

    #[test]
    fn instances_are_limited() {
        let body = |count| format!("[{}]", vec![r#"{"Node":{},"Service":{}}"#; count].join(","));
        assert_eq!(parse(body(MAX_INSTANCES).as_bytes()).unwrap().len(), MAX_INSTANCES);
        assert!(parse(body(MAX_INSTANCES + 1).as_bytes()).unwrap_err().contains("50000"));
    }
}
