//! Renders made-up servers and values, for `rejoin validate`.
//!
//! A refusal blocks `systemctl reload`, so only a failure that every catalog would cause is one.
//! Any other is a warning.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;

use minijinja::Error;
use minijinja::ErrorKind::*;
use serde::{Deserialize, Serialize};

use super::context::{Lookups, Metadata, Miss, Owner};
use super::program::Branches;
use super::{Facts, Template, explain, format};
use crate::consul::AgentNode;
use crate::model::{Details, Endpoint, Host, Selector, Server, ServerSet};

const STAND_IN_PREFIX: &str = "4649";
/// Each list is tried at this size, at its smallest, and at a large one.
const SIZES: [usize; 3] = [3, 1, 9];
const EXTRA_TAGS: usize = 4;

/// What the config says about a template's inputs.
#[derive(Default, Serialize, Deserialize)]
pub struct Shape {
    pub servers: Option<ListShape>,
    pub services: BTreeMap<String, ListShape>,
    pub values: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ListShape {
    min_servers: usize,
    tags: Vec<String>,
    meta: Vec<(String, String)>,
}

impl From<&Selector> for ListShape {
    fn from(selector: &Selector) -> Self {
        let Selector { min_servers, tags, meta, .. } = selector.clone();
        Self { min_servers, tags, meta }
    }
}

enum Failure {
    Mistake(String),
    /// Other servers or values may not cause it.
    Doubt(String),
}

/// Gives a warning, or none.
pub fn run(template: &Template, shape: &Shape, file: &Path) -> Result<Option<String>, String> {
    check_fields(template, shape)?;
    let failures = SIZES.map(|size| attempt(template, &shape.facts(size), file).err());
    let always_fails = failures.iter().all(|it| matches!(it, Some(Failure::Mistake(_))));
    match failures.into_iter().flatten().next() {
        Some(Failure::Mistake(why)) if always_fails => Err(why),
        Some(Failure::Mistake(why) | Failure::Doubt(why)) => Ok(Some(format!(
            "it may work, but not with some made-up servers and values ({why}); \
            try the real ones with `rejoin once --dry-run`"
        ))),
        None => Ok(None),
    }
}

fn attempt(template: &Template, facts: &Facts, file: &Path) -> Result<(), Failure> {
    let failure = |is_mistake| if is_mistake { Failure::Mistake } else { Failure::Doubt };
    let lookups = Lookups::new(Metadata::HasEveryKey);
    let text = template.render(facts, &lookups).map_err(|error| {
        let is_mistake = match error.kind() {
            SyntaxError | UnknownFilter | UnknownTest | UnknownFunction | UnknownMethod
            | TooManyArguments | MissingArgument => true,
            OutOfFuel | WriteFailure => !template.may_branch(),
            _ => {
                explain::missing_name(template, &error, &lookups).is_some_and(|it| it.is_mistake())
            }
        };
        failure(is_mistake)(explain::describe(template, &error, &lookups))
    })?;
    // Real text in the place of an unquoted stand-in could make the output valid.
    let has_unquoted = text.replace(&format!("\"{STAND_IN_PREFIX}"), "").contains(STAND_IN_PREFIX);
    format::verify(file, &text).map_err(failure(!has_unquoted && !template.may_branch()))
}

/// Refuses a field that no server has, even where `default` or an `if` keeps it from failing.
fn check_fields(template: &Template, shape: &Shape) -> Result<(), String> {
    for branches in [Branches::AsWritten, Branches::Forced] {
        let lookups = Lookups::new(Metadata::HasEveryKey);
        let error = template.run(&shape.facts(SIZES[0]), &lookups, &Arc::default(), branches).err();
        // A name that the template does not spell out may have come from a stand-in.
        let words = || template.source.split(|c: char| !c.is_alphanumeric() && c != '_');
        let is_field = |miss: &Miss| matches!(miss.owner, Owner::Server);
        let Some(miss) =
            lookups.find_miss(|key, miss| is_field(miss) && words().any(|it| it == key))
        else {
            continue;
        };
        let is_cause = |error: &Error| {
            explain::missing_name(template, error, &lookups).is_some_and(|it| is_field(&it))
        };
        return Err(match error.filter(is_cause) {
            Some(error) => explain::describe(template, &error, &lookups),
            None => format!("{}: {miss}", template.origin),
        });
    }
    Ok(())
}

pub fn is_stand_in(text: &str) -> bool {
    text.strip_prefix(STAND_IN_PREFIX).is_some_and(|hash| hash.parse::<u32>().is_ok())
}

/// Stands for text that is not at hand. It passes for a number, a name or a token, and differs
/// with the seed, since a file may need its keys to differ.
pub fn stand_in(seed: &str) -> String {
    let hash = seed.bytes().fold(0, |hash, byte| (hash * 257 + u64::from(byte)) % 999_999_937);
    format!("{STAND_IN_PREFIX}{hash}")
}

impl Shape {
    fn facts(&self, size: usize) -> Facts {
        let services = self.services.iter().map(|(name, list)| (name.clone(), list.servers(size)));
        Facts {
            servers: self.servers.as_ref().map(|list| list.servers(size)).unwrap_or_default(),
            services: services.collect(),
            values: self.values.iter().map(|name| (name.clone(), stand_in(name))).collect(),
            // A peer looks for itself among the servers.
            host: Some(AgentNode { name: stand_in("1"), address: ip(1) }),
        }
    }
}

impl ListShape {
    fn servers(&self, size: usize) -> ServerSet {
        let numbers = (1..).take(size.max(self.min_servers));
        numbers.filter_map(|number| self.server(number).map(Arc::new)).collect::<Vec<_>>().into()
    }

    fn server(&self, number: u32) -> Option<Server> {
        let name = stand_in(&number.to_string());
        let extra_tags = (0..EXTRA_TAGS).map(|place| stand_in(&format!("{number} {place}")));
        let pair = (name.clone(), name.clone());
        let details = Details {
            id: name.clone(),
            weight: 1,
            datacenter: stand_in(""),
            node_meta: vec![pair.clone()],
        };
        Some(Server {
            address: Endpoint { host: Host::try_from(ip(number)).ok()?, port: NonZeroU16::MIN },
            is_failing: false,
            node: name,
            tags: self.tags.iter().cloned().chain(extra_tags).collect(),
            meta: self.meta.iter().cloned().chain([pair]).collect(),
            details: Some(Arc::new(details)),
        })
    }
}

fn ip(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 0).to_bits() + number).into()
}
