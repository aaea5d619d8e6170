//! Registers a service with the local Consul agent, with a check that expires.

use std::collections::BTreeMap;

use hyper::Method;
use serde_json::{Value, json};

use super::Consul;
use crate::model::text::url_part;
use crate::model::{Endpoint, Problem};
use crate::system::http::Call;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: String,
    pub name: String,
    pub address: Endpoint,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub is_passing: bool,
    /// The check's output.
    pub note: &'static str,
}

impl Registration {
    fn status(&self) -> &'static str {
        if self.is_passing { "passing" } else { "critical" }
    }
}

impl Consul {
    pub async fn register(&self, service: &Registration) -> Result<(), Problem> {
        let check = json!({
            "Name": "Renewed by rejoin",
            "TTL": "10s",
            "Status": service.status(),
            "DeregisterCriticalServiceAfter": "1h",
        });
        let definition = json!({
            "ID": service.id,
            "Name": service.name,
            "Address": service.address.host.to_string(),
            "Port": service.address.port,
            "Tags": service.tags,
            "Meta": service.meta,
            "Check": check,
        });
        self.put_to_agent("service/register", &definition).await?;
        // Registering again leaves an existing check as it was.
        self.renew(service).await
    }

    /// Fails if the agent has forgotten the service.
    pub async fn renew(&self, service: &Registration) -> Result<(), Problem> {
        let path = format!("check/update/service:{}", url_part(&service.id));
        self.put_to_agent(&path, &json!({"Status": service.status(), "Output": service.note})).await
    }

    pub async fn deregister(&self, id: &str) -> Result<(), Problem> {
        self.put_to_agent(&format!("service/deregister/{}", url_part(id)), &json!({})).await
    }

    pub(super) async fn put_to_agent(&self, path: &str, body: &Value) -> Result<(), Problem> {
        let call = Call::new(Method::PUT, self.url(&format!("agent/{path}"), ""));
        self.send_for_success(Call { body: body.to_string().into(), ..call }).await.map(drop)
    }
}
