//! The names that a template sees. A lookup that finds nothing is noted, to explain an error.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use minijinja::value::{Enumerator, Object, Value};
use serde::{Deserialize, Serialize};

use super::guard::Mask;
use super::trial::stand_in;
use crate::consul::AgentNode;
use crate::model::text::{nearest, one_line};
use crate::model::{Server, ServerSet};

const BASICS: [&str; 6] = ["address", "host", "port", "node", "tags", "meta"];
const DETAILS: [&str; 5] = ["id", "weight", "healthy", "datacenter", "node_meta"];

/// What a template is rendered from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// Empty only if the target has no `service`.
    pub servers: ServerSet,
    pub services: BTreeMap<String, ServerSet>,
    pub values: BTreeMap<String, String>,
    pub host: Option<AgentNode>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metadata {
    AsGiven,
    /// Offline, we cannot know which keys the servers have.
    HasEveryKey,
}

/// A name that was looked up, and not found.
#[derive(Clone)]
pub struct Miss {
    pub owner: Owner,
    key: String,
    similar: Option<String>,
}

/// What a name was looked up in.
#[derive(Clone)]
pub enum Owner {
    Template,
    Services,
    Values,
    Host,
    Server,
    Meta(Arc<Server>),
    NodeMeta(Arc<Server>),
}

impl Miss {
    /// Whether the name would be missing from every catalog.
    pub fn is_mistake(&self) -> bool {
        !matches!(self.owner, Owner::Meta(_) | Owner::NodeMeta(_))
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = one_line(&self.key, 64);
        let mut lacks = |server: &Server, map| {
            let (address, node) = (&server.address, one_line(&server.node, 64));
            write!(f, "the server {address} on the node {node} has no {map} key {key:?}; ")?;
            f.write_str("add the key, or use the filter default")
        };
        match (&self.owner, key.as_str()) {
            (Owner::Meta(server), _) => return lacks(server, "meta"),
            (Owner::NodeMeta(server), _) => return lacks(server, "node_meta"),
            (Owner::Template, "servers") => return f.write_str("this target has no service"),
            (Owner::Template, "host") => {
                return f.write_str("Consul has not given this host's name and address");
            }
            (Owner::Server, key) if DETAILS.contains(&key) => {
                return write!(f, "the saved list has no {key} until Consul lists the servers");
            }
            (Owner::Template, _) => write!(f, "nothing is named {key:?}"),
            (Owner::Services, _) => write!(f, "the config has no services.{key}"),
            (Owner::Values, _) => write!(f, "the config has no values.{key}"),
            (Owner::Host, _) => write!(f, "host has a name and an address, but no {key:?}"),
            (Owner::Server, _) => write!(f, "a server has no field {key:?}"),
        }?;
        self.similar.iter().try_for_each(|similar| write!(f, "; did you mean {similar:?}?"))
    }
}

pub struct Lookups {
    metadata: Metadata,
    /// The latest for each name.
    misses: Mutex<BTreeMap<String, Miss>>,
}

impl Lookups {
    pub fn new(metadata: Metadata) -> Arc<Self> {
        Arc::new(Self { metadata, misses: Mutex::default() })
    }

    pub fn missed_host(&self) -> Option<Miss> {
        self.find_miss(|key, miss| key == "host" && matches!(miss.owner, Owner::Template))
    }

    pub fn find_miss(&self, fits: impl Fn(&str, &Miss) -> bool) -> Option<Miss> {
        let misses = self.misses.lock().ok()?;
        misses.iter().find(|(key, miss)| fits(key, miss)).map(|(_, miss)| miss.clone())
    }
}

impl Facts {
    pub(super) fn context(&self, mask: Mask, lookups: &Arc<Lookups>) -> Value {
        let build = Builder { mask, lookups: lookups.clone() };
        let services = self.services.iter().map(|(name, list)| (name.as_str(), build.list(list)));
        let values = self.values.iter().map(|(name, text)| (name.as_str(), build.text(text)));
        let mut names = vec![
            ("services", build.fields(Owner::Services, services).into()),
            ("values", build.fields(Owner::Values, values).into()),
        ];
        if !self.servers.is_empty() {
            names.push(("servers", build.list(&self.servers)));
        }
        if let Some(AgentNode { name, address }) = &self.host {
            let host = [("name", build.text(name)), ("address", address.to_string().into())];
            names.push(("host", build.fields(Owner::Host, host).into()));
        }
        build.fields(Owner::Template, names).into()
    }
}

#[derive(Clone)]
struct Builder {
    mask: Mask,
    lookups: Arc<Lookups>,
}

impl Builder {
    /// All outside text enters here.
    fn text(&self, text: &str) -> Value {
        self.mask.apply(text).into()
    }

    fn list(&self, servers: &ServerSet) -> Value {
        let fields = |it: &Arc<Server>| ServerFields { server: it.clone(), build: self.clone() };
        servers.iter().map(|server| Value::from_object(fields(server))).collect::<Vec<_>>().into()
    }

    fn metadata<'t>(
        &self,
        owner: Owner,
        pairs: impl Iterator<Item = (&'t String, &'t String)>,
    ) -> Value {
        self.fields(owner, pairs.map(|(key, text)| (self.mask.apply(key), self.text(text)))).into()
    }

    fn fields<K: Into<String>>(
        &self,
        owner: Owner,
        pairs: impl IntoIterator<Item = (K, Value)>,
    ) -> Fields {
        let by_name = pairs.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Fields { owner, by_name, lookups: self.lookups.clone() }
    }
}

/// A field is made when the template asks for it, because most use one or two of the eleven.
struct ServerFields {
    server: Arc<Server>,
    build: Builder,
}

impl ServerFields {
    fn field(&self, name: &str) -> Option<Value> {
        let Self { server, build } = self;
        Some(match (name, &server.details) {
            ("address", _) => server.address.to_string().into(),
            ("host", _) => server.address.host.to_string().into(),
            ("port", _) => server.address.port.get().into(),
            ("node", _) => build.text(&server.node),
            ("tags", _) => Vec::from_iter(server.tags.iter().map(|tag| build.text(tag))).into(),
            ("meta", _) => build.metadata(Owner::Meta(server.clone()), server.meta.iter()),
            ("id", Some(details)) => build.text(&details.id),
            ("weight", Some(details)) => details.weight.into(),
            ("healthy", Some(_)) => (!server.is_failing).into(),
            ("datacenter", Some(details)) => build.text(&details.datacenter),
            ("node_meta", Some(details)) => {
                let pairs = details.node_meta.iter().map(|(key, text)| (key, text));
                build.metadata(Owner::NodeMeta(server.clone()), pairs)
            }
            _ => return None,
        })
    }

    fn all(&self) -> Arc<Fields> {
        let fields =
            BASICS.iter().chain(&DETAILS).filter_map(|name| Some((*name, self.field(name)?)));
        Arc::new(self.build.fields(Owner::Server, fields))
    }
}

impl Object for ServerFields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.field(key.as_str()?).or_else(|| self.all().get_value(key))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let details = DETAILS.iter().filter(|_| self.server.details.is_some());
        let names = BTreeSet::from_iter(BASICS.iter().chain(details).copied());
        Enumerator::Values(names.into_iter().map(Value::from).collect())
    }
}

impl fmt::Debug for ServerFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all().fmt(f)
    }
}

struct Fields {
    owner: Owner,
    by_name: BTreeMap<String, Value>,
    lookups: Arc<Lookups>,
}

impl Fields {
    fn note_miss(&self, key: &str) {
        let mut miss = Miss { owner: self.owner.clone(), key: key.to_owned(), similar: None };
        if miss.is_mistake() {
            miss.similar = nearest(key, self.by_name.keys().map(String::as_str)).map(str::to_owned);
        }
        if let Ok(mut misses) = self.lookups.misses.lock() {
            misses.insert(key.to_owned(), miss);
        }
    }
}

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        match (self.by_name.get(key), &self.owner, self.lookups.metadata) {
            (Some(value), ..) => Some(value.clone()),
            (None, Owner::Meta(server) | Owner::NodeMeta(server), Metadata::HasEveryKey) => {
                Some(stand_in(&format!("{} {key}", server.address)).into())
            }
            (None, ..) => {
                self.note_miss(key);
                None
            }
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.by_name.keys().map(|key| key.as_str().into()).collect())
    }
}

impl From<Fields> for Value {
    fn from(fields: Fields) -> Self {
        Self::from_object(fields)
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_name.fmt(f)
    }
}
