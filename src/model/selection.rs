//! Picks a target's servers out of one answer, and says why when there are too few.

use std::num::NonZeroU16;
use std::sync::Arc;

use super::text::{nearest, some_of};
use super::{Address, Catalog, Endpoint, Health, Instance, Problem, Reason, Server, ServerSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    /// Empty for a template that has no service.
    pub service: String,
    pub tags: Vec<String>,
    pub meta: Vec<(String, String)>,
    pub address_from: AddressFrom,
    pub port: Option<NonZeroU16>,
    pub accept_warning: bool,
    pub accept_critical: bool,
    pub min_servers: usize,
    /// Only a template can print them. For other targets, a change in them must not be a new list.
    pub keeps_details: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddressFrom {
    /// The service's address, or the node's if the service has none.
    Service,
    Node,
    Tagged(String),
}

/// The matching instances, by health.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// What belongs in the list: the healthy, and with `accept_critical` the failing too.
    pub accepted: ServerSet,
    pub healthy: ServerSet,
    pub failing: ServerSet,
    pub in_maintenance: ServerSet,
    /// Matching instances without a usable address and port.
    pub skipped: usize,
    /// Why `accepted` must not replace the last good list.
    pub problem: Option<Problem>,
    pub catalog: Catalog,
}

impl Selector {
    /// Selects every passing instance of `service`.
    pub fn new(service: &str) -> Self {
        Self {
            service: service.to_owned(),
            tags: Vec::new(),
            meta: Vec::new(),
            address_from: AddressFrom::Service,
            port: None,
            accept_warning: false,
            accept_critical: false,
            min_servers: 1,
            keeps_details: false,
        }
    }

    pub fn without_service() -> Self {
        Self::new("")
    }

    pub fn has_service(&self) -> bool {
        !self.service.is_empty()
    }

    /// A server that is as it was `before` is shared, so that a long list is not in memory twice.
    pub fn select(&self, catalog: &Catalog, before: &ServerSet) -> Selection {
        let (mut healthy, mut failing, mut in_maintenance) = (Vec::new(), Vec::new(), Vec::new());
        let mut skipped = 0;
        for instance in catalog.instances.iter().filter(|instance| self.matches(instance)) {
            let Some(address) = self.address_of(instance) else {
                skipped += 1;
                continue;
            };
            let is_healthy = instance.health == Health::Passing
                || (instance.health == Health::Warning && self.accept_warning);
            let group = match instance.health {
                _ if is_healthy => &mut healthy,
                Health::Maintenance => &mut in_maintenance,
                _ => &mut failing,
            };
            let server = Server {
                address,
                is_failing: !is_healthy,
                node: instance.node.clone(),
                tags: instance.tags.clone(),
                meta: instance.meta.iter().cloned().collect(),
                details: self.keeps_details.then(|| instance.details.clone()),
            };
            let same = before.get(&server.address).filter(|old| ***old == server);
            group.push(same.cloned().unwrap_or_else(|| Arc::new(server)));
        }
        let (healthy, failing) = (ServerSet::from(healthy), ServerSet::from(failing));
        let accepted = match self.accept_critical {
            true => healthy.iter().chain(failing.iter()).cloned().collect::<Vec<_>>().into(),
            false => healthy.clone(),
        };
        let selection = Selection {
            accepted,
            healthy,
            failing,
            in_maintenance: in_maintenance.into(),
            skipped,
            problem: None,
            catalog: catalog.clone(),
        };
        let problem = self.why_too_few(&selection);
        Selection {
            problem: if catalog.is_filtered || catalog.needs_token {
                problem.map(blame_acls)
            } else {
                problem
            },
            ..selection
        }
    }

    fn matches(&self, instance: &Instance) -> bool {
        self.tags.iter().all(|tag| instance.has_tag(tag))
            && self.meta.iter().all(|pair| instance.meta.contains(pair))
    }

    fn address_of(&self, instance: &Instance) -> Option<Endpoint> {
        let (address, port) = match &self.address_from {
            AddressFrom::Service if instance.service_address != Address::Empty => {
                (&instance.service_address, instance.port)
            }
            AddressFrom::Service | AddressFrom::Node => (&instance.node_address, instance.port),
            AddressFrom::Tagged(tag) => {
                let tagged = instance.tagged.iter().find(|tagged| tagged.tag == *tag)?;
                (&tagged.address, tagged.port.or(instance.port))
            }
        };
        Some(Endpoint { host: address.host()?.clone(), port: self.port.or(port)? })
    }

    fn why_too_few(&self, found: &Selection) -> Option<Problem> {
        let (service, needed) = (&self.service, self.min_servers);
        let (accepted, failing) = (found.accepted.len(), found.failing.len());
        let in_maintenance = found.in_maintenance.len();
        if accepted >= needed {
            return None;
        }
        Some(if found.catalog.instances.is_empty() {
            self.no_such_service(&found.catalog)
        } else if accepted > 0 {
            let which = if self.accept_critical { "outside maintenance" } else { "healthy" };
            let message = format!(
                "{service:?} has too few servers: {accepted} {which}, and min_servers is {needed}"
            );
            Problem::new(Reason::TooFewServers, message)
        } else if failing + in_maintenance > 0 {
            let counts = format!("{failing} with failing checks, {in_maintenance} in maintenance");
            Problem::new(
                Reason::NoHealthyServer,
                format!("no instance of {service:?} is healthy: {counts}"),
            )
        } else if found.skipped > 0 {
            self.no_usable_address(found.skipped)
        } else {
            self.nothing_matches(&found.catalog.instances)
        })
    }

    fn no_such_service(&self, catalog: &Catalog) -> Problem {
        let message = format!("{:?} is not registered, or ACLs hide it", self.service);
        let Some(similar) = &catalog.similar_service else {
            return Problem::new(Reason::NoSuchService, message);
        };
        let message = format!("{message}; did you mean {similar:?}?");
        Problem::new(Reason::NoSuchService, message).hint(format!(
            "Set service = {similar:?}, or give the token service:read and node:read."
        ))
    }

    fn no_usable_address(&self, skipped: usize) -> Problem {
        let kind = match &self.address_from {
            AddressFrom::Service => "service",
            AddressFrom::Node => "node",
            AddressFrom::Tagged(tag) => tag,
        };
        let service = &self.service;
        let message = format!(
            "no matching instance of {service:?} has a usable {kind} address and port ({skipped} skipped)"
        );
        Problem::new(Reason::NoMatchingInstance, message)
    }

    fn nothing_matches(&self, instances: &[Arc<Instance>]) -> Problem {
        let registered = format!("{} registered as {:?}", instances.len(), self.service);
        let absent = self.tags.iter().find(|tag| !instances.iter().any(|one| one.has_tag(tag)));
        let Some(tag) = absent else {
            let tags = self.tags.iter().map(|tag| format!("tag {tag:?}"));
            let meta = self.meta.iter().map(|(key, value)| format!("meta {key}={value:?}"));
            let message =
                format!("{registered}, but no instance has all of: {}", some_of(tags.chain(meta)));
            return Problem::new(Reason::NoMatchingInstance, message);
        };
        let problem = Problem::new(
            Reason::NoMatchingInstance,
            format!("{registered}, but none has the tag {tag:?}"),
        );
        match nearest(tag, instances.iter().flat_map(|one| &one.tags).map(String::as_str)) {
            Some(similar) => problem.hint(format!("Did you mean the tag {similar:?}?")),
            None => problem,
        }
    }
}

fn blame_acls(problem: Problem) -> Problem {
    Problem::new(
        problem.reason,
        format!("{}; ACLs hide some instances from rejoin's token", problem.message),
    )
    .hint("Give the Consul token service:read on this service, and node:read on its nodes.")
}

#[cfg(test)]
mod tests {
    use super::super::TaggedAddress;
    use super::*;

    fn instance(address: &str, health: Health) -> Instance {
        Instance {
            node_address: "10.9.9.9".into(),
            service_address: address.into(),
            port: NonZeroU16::new(4647),
            tags: vec!["rpc".into()],
            meta: vec![("zone".into(), "a".into())],
            health,
            ..Instance::default()
        }
    }

    /// The healthy addresses, or the problem.
    fn outcome(instances: &[Instance], adjust: impl FnOnce(&mut Selector)) -> String {
        let mut selector = Selector::new("nomad");
        adjust(&mut selector);
        let catalog = Catalog {
            instances: instances.iter().cloned().map(Arc::new).collect(),
            ..Catalog::default()
        };
        let found = selector.select(&catalog, &ServerSet::default());
        found.problem.map_or_else(|| some_of(found.accepted.addresses()), |why| why.to_string())
    }

    #[test]
    fn servers_are_sorted_by_number_and_listed_once() {
        let all = ["10.0.0.10", "10.0.0.9", "10.0.0.9"].map(|ip| instance(ip, Health::Passing));
        assert_eq!(outcome(&all, |_| {}), "10.0.0.9:4647, 10.0.0.10:4647");
    }

    #[test]
    fn each_cause_has_its_own_reason() {
        let one = [instance("10.0.0.1", Health::Passing)];
        assert!(outcome(&[], |_| {}).starts_with("no_such_service"));
        assert_eq!(
            outcome(&one, |s| s.tags = vec!["rcp".into()]),
            r#"no_matching_instance: 1 registered as "nomad", but none has the tag "rcp""#
        );
        let other_zone = |s: &mut Selector| s.meta = vec![("zone".into(), "b".into())];
        assert!(outcome(&one, other_zone).ends_with(r#"no instance has all of: meta zone="b""#));
        assert!(outcome(&one, |s| s.min_servers = 2).starts_with("too_few_servers"));
        for health in [Health::Warning, Health::Critical, Health::Maintenance] {
            let sick = [instance("10.0.0.1", health)];
            assert!(outcome(&sick, |_| {}).starts_with("no_healthy_server"));
        }
    }

    #[test]
    fn warnings_count_only_when_accepted() {
        let all = [instance("10.0.0.1", Health::Warning), instance("10.0.0.2", Health::Critical)];
        assert_eq!(outcome(&all, |s| s.accept_warning = true), "10.0.0.1:4647");
    }

    #[test]
    fn accept_critical_takes_any_health_but_not_maintenance() {
        use Health::*;
        let all = [("10.0.0.1", Warning), ("10.0.0.2", Critical), ("10.0.0.3", Maintenance)];
        let all = all.map(|(ip, health)| instance(ip, health));
        assert_eq!(outcome(&all, |s| s.accept_critical = true), "10.0.0.1:4647, 10.0.0.2:4647");
        let three = |s: &mut Selector| (s.accept_critical, s.min_servers) = (true, 3);
        assert!(outcome(&all, three).contains("too few servers: 2 outside maintenance"));
    }

    #[test]
    fn only_an_empty_service_address_falls_back_to_the_node() {
        assert_eq!(outcome(&[instance("", Health::Passing)], |_| {}), "10.9.9.9:4647");
        let hostile = [instance("exec=/bin/true", Health::Passing)];
        assert!(outcome(&hostile, |_| {}).contains("has a usable service address"));
    }

    #[test]
    fn address_from_and_port_choose_the_endpoint() {
        let mut one = [instance("10.0.0.1", Health::Passing)];
        let wan = |s: &mut Selector| s.address_from = AddressFrom::Tagged("wan".into());
        assert!(outcome(&one, wan).contains("has a usable wan address"));
        let port = NonZeroU16::new(443);
        one[0].tagged.push(TaggedAddress { tag: "wan".into(), address: "fd00::1".into(), port });
        assert_eq!(outcome(&one, wan), "[fd00::1]:443");
        assert_eq!(outcome(&one, |s| s.address_from = AddressFrom::Node), "10.9.9.9:4647");
        assert_eq!(outcome(&one, |s| s.port = port), "10.0.0.1:443");
    }
}
