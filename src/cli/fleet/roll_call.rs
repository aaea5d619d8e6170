//! Finds the hosts that should report, and do not.

use std::collections::HashSet;

use crate::consul::Consul;
use crate::consul::fleet::HostState;
use crate::daemon::Config;
use crate::model::text::short_name;
use crate::model::{ClusterNode, Presence};

/// The kinds that have a list of nodes, and what each calls a node.
const CLUSTERS: [(&str, &str); 2] = [("nomad", "Nomad node"), ("swarm", "Swarm node")];

/// What the clusters themselves list.
#[derive(Default)]
pub struct Lists {
    members: Vec<ClusterNode>,
    /// For each kind that the fleet runs, and that could be read.
    clusters: Vec<(&'static str, Vec<ClusterNode>)>,
}

/// The names and addresses of some hosts. One list may add a domain to a name.
#[derive(Default)]
struct Known(HashSet<String>);

impl Known {
    fn of<'a>(hosts: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        Self(hosts.flat_map(|(name, address)| Self::keys(name, address)).collect())
    }

    fn of_nodes<'a>(nodes: impl Iterator<Item = &'a ClusterNode>) -> Self {
        Self::of(nodes.map(|it| (&*it.name, &*it.address)))
    }

    fn keys(name: &str, address: &str) -> impl Iterator<Item = String> + use<> {
        [short_name(name), address.to_owned()].into_iter().filter(|key| !key.is_empty())
    }

    fn has(&self, node: &ClusterNode) -> bool {
        Self::keys(&node.name, &node.address).any(|key| self.0.contains(&key))
    }
}

fn running<'a>(target: &'a str, hosts: &'a [HostState]) -> impl Iterator<Item = &'a HostState> {
    hosts.iter().filter(move |host| host.targets.iter().any(|it| it == target))
}

impl Lists {
    /// It adds to `gaps` what it could not read.
    pub async fn read(
        config: &Config,
        consul: &Consul,
        hosts: &[HostState],
        gaps: &mut Vec<String>,
    ) -> Self {
        let mut lists = Self::default();
        match consul.members().await {
            Ok(members) => lists.members = members,
            Err(why) => {
                gaps.push(format!("cannot look for missing Consul members: {}", why.message))
            }
        }
        for (kind, noun) in CLUSTERS.into_iter().filter(|it| running(it.0, hosts).next().is_some())
        {
            let target = config.targets.iter().find(|target| target.settings.kind == kind);
            let nodes = match target.and_then(|target| target.agent.cluster_nodes()) {
                Some(list) => list.await,
                None => Err(format!("the config here has no [{kind}]")),
            };
            match nodes {
                Ok(nodes) => lists.clusters.push((noun, nodes)),
                Err(why) => gaps.push(format!("cannot look for missing {noun}s: {why}")),
            }
        }
        lists
    }

    pub fn missing(&self, hosts: &[HostState]) -> Vec<HostState> {
        let mut listed = Known::of(hosts.iter().map(|it| (&*it.node, &*it.address)));
        let all_nodes = || self.clusters.iter().flat_map(|(_, nodes)| nodes);
        let retired = Known::of_nodes(all_nodes().filter(|it| it.presence == Presence::Retired));
        let in_service = Known::of_nodes(all_nodes().filter(|it| it.presence != Presence::Retired));
        let mut found = Vec::new();

        for (noun, nodes) in &self.clusters {
            let groups = groups_with(&listed, nodes);
            let is_missing =
                |it: &&ClusterNode| it.presence == Presence::Down && groups.contains(&*it.group);
            found.extend(
                nodes.iter().filter(is_missing).map(|it| (it, format!("this {noun} is down"))),
            );
        }

        // A host that is only a Consul member counts if rejoin runs on others like it.
        let is_only_a_member = |host: &&HostState| {
            CLUSTERS.iter().all(|(kind, _)| !host.targets.iter().any(|it| it == kind))
        };
        let alike = running("consul_agent", hosts).filter(is_only_a_member);
        let watchers = Known::of(alike.map(|it| (&*it.node, &*it.address)));
        let roles = groups_with(&watchers, &self.members);
        for member in &self.members {
            let runs_our_agents = roles.contains(&*member.group) || in_service.has(member);
            let is_retired = retired.has(member) && !in_service.has(member);
            found.extend(match member.presence {
                Presence::Up => {
                    runs_our_agents.then(|| (member, "this Consul member has no rejoin".into()))
                }
                // Where no list says which agents it ran, it may well have been one of ours.
                _ => (!is_retired
                    && (runs_our_agents || (self.clusters.is_empty() && roles.is_empty())))
                .then(|| (member, "this Consul member has left or failed".into())),
            });
        }

        found.retain(|(node, _)| {
            let is_new = !listed.has(node);
            listed.0.extend(Known::keys(&node.name, &node.address).filter(|_| is_new));
            is_new
        });
        let host = |(it, why): (&ClusterNode, String)| {
            HostState::silent(&it.name, &it.address, "host_missing", &why)
        };
        found.into_iter().map(host).collect()
    }
}

fn groups_with<'a>(known: &Known, nodes: &'a [ClusterNode]) -> HashSet<&'a str> {
    nodes.iter().filter(|node| known.has(node)).map(|node| node.group.as_str()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Presence::*;

    fn nodes(all: &[(&str, Presence, &str)]) -> Vec<ClusterNode> {
        let node = |&(name, presence, group): &(&str, _, &str)| ClusterNode {
            name: name.into(),
            address: String::new(),
            presence,
            group: group.into(),
        };
        all.iter().map(node).collect()
    }

    #[test]
    fn only_hosts_with_the_same_agents_are_missed_and_no_retired_one() {
        let members = nodes(&[
            ("a", Up, "node"),
            ("server", Up, "consul"),
            ("database", Up, "node"),
            ("old-database", Down, "node"),
            ("bare", Up, "node"),
            ("stopped", Down, "node"),
            ("drained", Down, "node"),
        ]);
        let clients = nodes(&[
            ("A.example", Up, "east"),
            ("a", Down, "east"),
            ("bare", Up, "east"),
            ("stopped", Down, "east"),
            ("drained", Retired, "east"),
            ("far", Down, "west"),
        ]);
        let missing = |targets: &[&str], has_list: bool| {
            let targets = targets.iter().map(ToString::to_string).collect();
            let host = HostState { targets, ..HostState::silent("a", "10.0.0.1", "", "") };
            let clusters = Vec::from_iter(has_list.then(|| ("Nomad node", clients.clone())));
            let found = Lists { members: members.clone(), clusters }.missing(&[host]);
            Vec::from_iter(found.into_iter().map(|host| host.node)).join(" ")
        };
        assert_eq!(missing(&["nomad"], true), "stopped bare");
        assert_eq!(missing(&["nomad", "consul_agent"], true), "stopped bare");
        assert_eq!(missing(&["consul_agent"], false), "database old-database bare stopped drained");
        assert_eq!(missing(&["proxy"], false), "old-database stopped drained");
    }
}
