//! The Docker daemons and their swarms, as they really are.

use std::net::IpAddr;

use rejoin::agents::swarm::logic::{
    Control, JoinToken, ListedNode, LocalState, ManagerData, Node, NodeReading, Swarm,
};
use rejoin::model::Endpoint;

use crate::harness::{Ms, SECOND};

pub type HostId = usize;
pub type SwarmId = usize;

/// How long the managers take to mark a node down.
const HEARTBEAT_TIMEOUT: Ms = 5 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub enum Membership {
    None,
    /// A join that never finished.
    Pending,
    Worker {
        swarm: SwarmId,
        node: String,
    },
    Manager {
        swarm: SwarmId,
        node: String,
    },
}

#[derive(Debug)]
pub struct Machine {
    pub membership: Membership,
    /// Since when it has been on and reachable.
    pub up_since: Option<Ms>,
    went_down_at: Ms,
}

struct SwarmData {
    managers: Vec<HostId>,
    token_rotations: usize,
}

#[derive(Default)]
pub struct Dockers {
    pub machines: Vec<Machine>,
    swarms: Vec<SwarmData>,
    nodes_made: usize,
}

pub fn address(host: HostId) -> Endpoint {
    format!("192.0.2.{}:2377", host + 1).parse().unwrap()
}

pub fn cluster_id(swarm: SwarmId) -> String {
    format!("swarm{swarm}")
}

impl Machine {
    fn identity(&self) -> Option<(SwarmId, &String)> {
        match &self.membership {
            Membership::Worker { swarm, node } | Membership::Manager { swarm, node } => {
                Some((*swarm, node))
            }
            Membership::None | Membership::Pending => None,
        }
    }

    pub fn swarm(&self) -> Option<SwarmId> {
        Some(self.identity()?.0)
    }
}

impl Dockers {
    pub fn new(hosts: usize) -> Self {
        let machine =
            |_| Machine { membership: Membership::None, up_since: Some(0), went_down_at: 0 };
        Self { machines: (0..hosts).map(machine).collect(), ..Self::default() }
    }

    fn new_node_id(&mut self) -> String {
        self.nodes_made += 1;
        format!("node{}", self.nodes_made)
    }

    /// These hosts leave whatever swarm they were in, and make a new one.
    pub fn init(&mut self, managers: Vec<HostId>, now: Ms) {
        for host in &managers {
            let (swarm, node) = (self.swarms.len(), self.new_node_id());
            let machine = &mut self.machines[*host];
            machine.membership = Membership::Manager { swarm, node };
            machine.up_since = machine.up_since.map(|_| now);
        }
        self.swarms.push(SwarmData { managers, token_rotations: 0 });
    }

    pub fn set_up(&mut self, host: HostId, is_up: bool, now: Ms) {
        let machine = &mut self.machines[host];
        if is_up != machine.up_since.is_some() {
            (machine.up_since, machine.went_down_at) = (is_up.then_some(now), now);
        }
    }

    pub fn rotate_token(&mut self, host: HostId) {
        self.swarms[self.machines[host].swarm().unwrap()].token_rotations += 1;
    }

    pub fn token(&self, swarm: SwarmId) -> JoinToken {
        let text = format!("SWMTKN-1-{swarm:050}-{:025}", self.swarms[swarm].token_rotations);
        JoinToken::parse(&text, "the model").unwrap()
    }

    /// Since when each of the swarm's managers that answer has done so.
    pub fn live_managers(&self, swarm: SwarmId) -> impl Iterator<Item = Ms> {
        let managers = self.swarms[swarm].managers.iter().map(|host| &self.machines[*host]);
        managers.filter(move |it| it.swarm() == Some(swarm)).filter_map(|it| it.up_since)
    }

    pub fn has_quorum(&self, swarm: SwarmId) -> bool {
        self.live_managers(swarm).count() * 2 > self.swarms[swarm].managers.len()
    }

    /// The swarm whose manager answers at this address.
    pub fn manager_at(&self, listed: &Endpoint) -> Option<SwarmId> {
        let Some(IpAddr::V4(ip)) = listed.host.ip() else { panic!("{listed} was never listed") };
        match &self.machines[usize::from(ip.octets()[3]) - 1] {
            Machine {
                membership: Membership::Manager { swarm, .. }, up_since: Some(_), ..
            } => Some(*swarm),
            _ => None,
        }
    }

    pub fn join(&mut self, host: HostId, swarm: SwarmId) {
        self.machines[host].membership = Membership::Worker { swarm, node: self.new_node_id() };
    }

    pub fn swarm(&self, swarm: SwarmId) -> Result<Swarm, String> {
        match self.has_quorum(swarm) {
            true => Ok(Swarm { id: cluster_id(swarm), worker_token: self.token(swarm) }),
            false => Err("no quorum".into()),
        }
    }

    /// A node that has left is not listed, as if an operator had then removed it.
    pub fn nodes(&self, swarm: SwarmId, now: Ms) -> Vec<ListedNode> {
        let listed = |(host, machine): (HostId, &Machine)| {
            let (_, id) = machine.identity().filter(|(own, _)| *own == swarm)?;
            let is_ready =
                machine.up_since.is_some() || now < machine.went_down_at + HEARTBEAT_TIMEOUT;
            let is_manager = matches!(machine.membership, Membership::Manager { .. });
            Some(ListedNode {
                id: id.clone(),
                is_ready: Some(is_ready),
                manager_address: is_manager.then(|| address(host)),
            })
        };
        self.machines.iter().enumerate().filter_map(listed).collect()
    }

    /// Like the real one, a worker says `active` whatever has become of its managers.
    pub fn read(&self, host: HostId) -> NodeReading {
        let machine = &self.machines[host];
        let mut node = Node { manager_data: ManagerData::None, ..Node::default() };
        if let Some((swarm, id)) = machine.identity() {
            node.state = LocalState::Active;
            (node.id, node.cluster) = (Some(id.clone()), Some(cluster_id(swarm)));
            node.known_managers =
                self.swarms[swarm].managers.iter().copied().map(address).collect();
        }
        match machine.membership {
            Membership::Pending => node.state = LocalState::Pending,
            Membership::Manager { swarm, .. } => {
                node.manager_data = ManagerData::Present;
                node.control =
                    Some(Control { advertised: Some(address(host)), swarm: self.swarm(swarm) });
            }
            Membership::None | Membership::Worker { .. } => {}
        }
        NodeReading::Read(Box::new(node))
    }
}
