//! The keys that every target takes.

use std::path::PathBuf;

use super::{ConfigError, Section, values};
use crate::consul::health::MOST_INSTANCES;
use crate::disk::{Attributes, Destination};
use crate::schedule::secs;
use crate::servers::{AddressFrom, Policy, Selector};
use crate::target::{Kind, Target};

pub const KEYS: &[&str] = &[
    "service",
    "tags",
    "meta",
    "datacenters",
    "address_from",
    "port",
    "accept_warning",
    "min_servers",
    "remove_after",
    "splay",
    "observe_only",
    "mode",
    "owner",
    "group",
];

/// `defaults` has the kind's usual service and tags.
pub fn read(
    section: &Section,
    name: &str,
    defaults: Selector,
    kind: Kind,
) -> Result<Target, ConfigError> {
    let address_from =
        section.get("address_from", values::name)?.map(|from| match from.to_lowercase().as_str() {
            "service" => AddressFrom::Service,
            "node" => AddressFrom::Node,
            _ => AddressFrom::Tagged(from),
        });
    let selector = Selector {
        service: section.get("service", values::name)?.unwrap_or(defaults.service),
        tags: section.get("tags", values::list(values::scalar))?.unwrap_or(defaults.tags),
        meta: meta(&section.section("meta")?)?,
        address_from: address_from.unwrap_or(defaults.address_from),
        port: section.get("port", values::port)?,
        accept_warning: section.get("accept_warning", values::flag)?.unwrap_or(false),
        min_servers: section.get("min_servers", values::number(1..=MOST_INSTANCES))?.unwrap_or(1),
    };
    let policy = Policy {
        selector,
        datacenters: section.get("datacenters", values::list(values::name))?.unwrap_or_default(),
        remove_after: section.get("remove_after", values::span)?.unwrap_or(secs(30)),
    };
    Ok(Target {
        name: name.to_owned(),
        policy,
        splay: section.get("splay", values::span)?,
        observe_only: section.get("observe_only", values::flag)?.unwrap_or(false),
        kind,
    })
}

fn meta(section: &Section) -> Result<Vec<(String, String)>, ConfigError> {
    let pair =
        |key: &str| Ok((key.to_owned(), section.get(key, values::scalar)?.unwrap_or_default()));
    section.keys().map(pair).collect()
}

pub fn destination(
    section: &Section,
    path: PathBuf,
    default_mode: u32,
) -> Result<Destination, ConfigError> {
    let attributes = Attributes {
        mode: section.get("mode", values::mode)?,
        owner: section.get("owner", values::user)?,
        group: section.get("group", values::group)?,
    };
    Ok(Destination { path, attributes, default_mode })
}
