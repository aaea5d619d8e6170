//! One service's entries in the catalog, with their addresses already parsed.

use std::num::NonZeroU16;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Host;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub instances: Arc<[Arc<Instance>]>,
    /// A registered service with a similar name, when this one has never had an instance.
    pub similar_service: Option<String>,
    /// Consul says that ACLs hide some instances from our token.
    pub is_filtered: bool,
    /// It is empty, we have no token, and Consul says that its ACLs deny by default.
    pub needs_token: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub node: String,
    pub node_address: Address,
    pub service_address: Address,
    /// The service's tagged addresses, then the node's.
    pub tagged: Vec<TaggedAddress>,
    pub port: Option<NonZeroU16>,
    pub tags: Vec<String>,
    pub meta: Vec<(String, String)>,
    pub health: Health,
    pub details: Arc<Details>,
}

/// What only templates use. An instance and its server share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Details {
    pub id: String,
    /// The weight for warnings while a check warns, and otherwise the one for passing checks.
    pub weight: i64,
    pub datacenter: String,
    pub node_meta: Vec<(String, String)>,
}

impl Instance {
    /// Ignores case, as Consul's own tag filter does.
    pub fn has_tag(&self, wanted: &str) -> bool {
        self.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaggedAddress {
    pub tag: String,
    pub address: Address,
    pub port: Option<NonZeroU16>,
}

/// The text of an unusable address is not kept, so it cannot reach a file, a URL or a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Address {
    #[default]
    Empty,
    Unusable,
    Usable(Host),
}

impl Address {
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Usable(host) => Some(host),
            Self::Empty | Self::Unusable => None,
        }
    }
}

impl From<&str> for Address {
    fn from(text: &str) -> Self {
        if text.is_empty() {
            Self::Empty
        } else {
            text.parse().map_or(Self::Unusable, Self::Usable)
        }
    }
}

/// From best to worst. An instance is as healthy as its worst check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Passing,
    Warning,
    Critical,
    Maintenance,
}
