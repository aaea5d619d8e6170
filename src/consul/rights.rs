//! Asks Consul what a token may do. A read that ACLs deny only comes back empty.

use hyper::Method;
use serde::{Deserialize, Serialize};

use crate::model::time::secs;
use crate::system::http::{Call, Client, json};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Right<'a> {
    pub resource: &'a str,
    /// The name of the node, service or agent. An empty one needs a rule for every name.
    pub segment: &'a str,
    pub access: &'a str,
}

#[derive(Deserialize)]
struct Decision {
    #[serde(rename = "Allow")]
    is_allowed: bool,
}

/// `None` if Consul does not say. This is the route that its own web UI uses.
pub async fn has_rights<const N: usize>(
    client: &Client,
    rights: [Right<'_>; N],
) -> Option<[bool; N]> {
    let body = serde_json::to_vec(&rights[..]).ok()?.into();
    let call = Call { body, ..Call::new(Method::POST, "/v1/internal/acl/authorize") };
    let decisions: Vec<Decision> =
        json::parse(&client.call(call.within(secs(3))).await.ok()?.body).ok()?;
    Vec::from_iter(decisions.iter().map(|it| it.is_allowed)).try_into().ok()
}
