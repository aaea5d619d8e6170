//! The keys that every target takes.

use std::path::PathBuf;
use std::time::Duration;

use super::TrackingPolicy;
use crate::config::{ConfigError, Section, values};
use crate::consul::MAX_INSTANCES;
use crate::model::{AddressFrom, Selector, TargetStatus};
use crate::system::files::{Attributes, Destination};

/// The keys that choose a list's servers.
pub const SELECTION_KEYS: &[&str] = &[
    "service",
    "tags",
    "meta",
    "datacenters",
    "address_from",
    "port",
    "accept_warning",
    "accept_critical",
    "min_servers",
    "remove_after",
];
pub const OTHER_KEYS: &[&str] = &["splay", "observe_only", "mode", "owner", "group"];

/// The settings that every kind of target has.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetSettings {
    pub name: String,
    pub kind: &'static str,
    pub policy: TrackingPolicy,
    /// When absent, the kind's own default.
    pub splay: Option<Duration>,
    pub observe_only: bool,
}

impl TargetSettings {
    /// With every other setting at its default.
    pub fn new(name: &str, kind: &'static str, selector: Selector) -> Self {
        let policy = TrackingPolicy::new(selector);
        Self { name: name.to_owned(), kind, policy, splay: None, observe_only: false }
    }

    /// A single pass cannot wait for a timer.
    pub fn for_single_pass(mut self) -> Self {
        (self.policy.remove_after, self.splay) = (Duration::ZERO, Some(Duration::ZERO));
        self
    }

    pub fn starting_status(&self) -> TargetStatus {
        TargetStatus::starting(&self.name, self.kind, self.observe_only)
    }
}

/// Replaces each of `target`'s settings that the section has.
pub fn read(section: &Section, target: TargetSettings) -> Result<TargetSettings, ConfigError> {
    Ok(TargetSettings {
        policy: policy(section, target.policy)?,
        splay: section.get("splay", values::span)?,
        observe_only: section.get("observe_only", values::flag)?.unwrap_or(false),
        ..target
    })
}

/// Reads the [`SELECTION_KEYS`].
pub fn policy(section: &Section, defaults: TrackingPolicy) -> Result<TrackingPolicy, ConfigError> {
    let TrackingPolicy { selector: defaults, remove_after, .. } = defaults;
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
        accept_critical: section.get("accept_critical", values::flag)?.unwrap_or(false),
        min_servers: section.get("min_servers", values::number(1..=MAX_INSTANCES))?.unwrap_or(1),
        keeps_details: defaults.keeps_details,
    };
    Ok(TrackingPolicy {
        selector,
        datacenters: section.get("datacenters", values::list(values::name))?.unwrap_or_default(),
        remove_after: section.get("remove_after", values::span)?.unwrap_or(remove_after),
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
    holds_secrets: bool,
) -> Result<Destination, ConfigError> {
    let attributes = Attributes {
        mode: section.get("mode", values::mode)?,
        owner: section.get("owner", values::user)?,
        group: section.get("group", values::group)?,
    };
    Ok(Destination { path, attributes, holds_secrets })
}
