//! What Docker's API says about the model.

use rejoin::agents::swarm::logic::{
    Control, ListedManager, ListedNode, LocalState, ManagerData, Node, NodeCertificate,
    NodeReading, Swarm,
};
use rejoin::model::Reason;

use super::{
    Dockerd, Dockers, Entry, HostId, Membership, NodeId, SwarmId, address, cluster_id, hostname,
    node_id,
};
use crate::harness::{Ms, SECOND, problem};

/// How long the managers take to mark a node down.
const HEARTBEAT_TIMEOUT: Ms = 5 * SECOND;
/// How long one of a node's clones keeps the session.
const CLONE_TURN: Ms = 6 * SECOND;

impl Entry {
    pub fn is_down(&self, now: Ms) -> bool {
        self.silent_since.is_some_and(|since| now >= since + HEARTBEAT_TIMEOUT)
    }
}

impl Dockers {
    pub fn describe(&self, swarm: SwarmId) -> Swarm {
        let swarm = &self.swarms[swarm];
        let worker_token = swarm.worker_token.clone();
        Swarm { id: cluster_id(swarm.cluster), worker_token }
    }

    /// The hosts that have this identity on their disks.
    pub fn hosts_of(&self, node: NodeId) -> impl Iterator<Item = HostId> {
        let has_it = move |host: &HostId| {
            self.machines[*host].identity().is_some_and(|own| own.node == node)
        };
        (0..self.machines.len()).filter(has_it)
    }

    pub fn nodes(&self, swarm: SwarmId, now: Ms) -> Vec<ListedNode> {
        let quorum = &self.swarms[swarm].quorum;
        let listed = |entry: &Entry| {
            let mut host = entry.host;
            if self.hosts_of(entry.id).count() > 1 && now / CLONE_TURN % 2 == 1 {
                host = self
                    .hosts_of(entry.id)
                    .filter(|it| self.is_connected(*it))
                    .last()
                    .unwrap_or(host);
            }
            let manager = entry.is_in_raft.then(|| ListedManager {
                address: Some(address(host)),
                is_reachable: quorum.contains(&host),
                is_leader: quorum.first() == Some(&host),
            });
            ListedNode {
                id: node_id(entry.id),
                is_ready: Some(!entry.is_down(now)),
                hostname: hostname(host),
                address: format!("192.0.2.{}", host + 1),
                is_promoted: entry.is_promoted,
                is_drained: false,
                manager,
            }
        };
        self.swarms[swarm].nodes.iter().map(listed).collect()
    }

    /// Like the real one, a worker stays `active` whatever becomes of its managers.
    pub fn read(&self, host: HostId, now: Ms) -> NodeReading {
        let machine = &self.machines[host];
        if machine.dockerd == Dockerd::Stopped {
            return NodeReading::Unreachable(problem(Reason::AgentUnreachable));
        }
        let mut node =
            Node { hostname: hostname(host), manager_data: ManagerData::None, ..Node::default() };
        if machine.membership == Membership::Pending {
            node.state = LocalState::Pending;
        }
        let Some(own) = machine.identity() else { return NodeReading::of(node) };
        node.certificate = NodeCertificate::Present;
        node.id = Some(node_id(own.node));
        node.cluster = Some(cluster_id(self.swarms[own.swarm].cluster));
        node.state = match machine.dockerd {
            Dockerd::Stopping => LocalState::Inactive,
            Dockerd::Locked => LocalState::Locked,
            _ if machine.has_connected => LocalState::Active,
            _ => LocalState::Pending,
        };
        if own.has_raft_data {
            node.manager_data = ManagerData::Present;
        }
        if machine.runs() {
            node.known_managers = machine.known_managers.iter().copied().map(address).collect();
            let listed = self.led_from(host).into_iter().flat_map(|swarm| self.nodes(swarm, now));
            node.control = own.has_raft_data.then(|| Control {
                advertised: Some(address(host)),
                swarm: self.led_from(host).map(|it| self.describe(it)).ok_or_else(String::new),
                managers: listed.filter(|node| node.manager.is_some()).collect(),
                is_unreached: false,
            });
        }
        NodeReading::of(node)
    }
}
