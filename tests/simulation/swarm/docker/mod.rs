//! The Docker daemons and their swarms, as they really are.

mod replies;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use rejoin::agents::swarm::logic::JoinToken;
use rejoin::model::Endpoint;

use crate::harness::Ms;

pub type HostId = usize;
pub type NodeId = usize;
/// One Raft group. It is also the cluster's ID, unless `--force-new-cluster` made the group.
pub type SwarmId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Identity {
    pub swarm: SwarmId,
    pub node: NodeId,
    pub has_raft_data: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Membership {
    #[default]
    None,
    /// An init or a join that has not finished.
    Pending,
    Member(Identity),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Dockerd {
    #[default]
    Running,
    /// Its API answers, and says that it is in no swarm.
    Stopping,
    Stopped,
    /// Its API answers, and its swarm does not run yet.
    Starting,
    Locked,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub is_on: bool,
    pub dockerd: Dockerd,
    /// It reaches Consul, and no other Docker.
    pub is_cut_off: bool,
    pub membership: Membership,
    pub known_managers: Vec<HostId>,
    /// Replaces `known_managers` at Docker's next start.
    pub written_manager: Option<HostId>,
    running_since: Option<Ms>,
    /// Since Docker's start.
    has_connected: bool,
}

/// A node in a swarm's own list.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: NodeId,
    pub host: HostId,
    pub is_promoted: bool,
    pub is_in_raft: bool,
    silent_since: Option<Ms>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    ByOperator,
    Pruned,
}

#[derive(Clone)]
pub struct Swarm {
    pub cluster: SwarmId,
    pub nodes: Vec<Entry>,
    pub worker_token: JoinToken,
    pub manager_token: JoinToken,
    /// The managers that make its quorum, the leader first. Empty without one.
    pub quorum: Vec<HostId>,
}

#[derive(Default)]
pub struct Dockers {
    pub machines: Vec<Machine>,
    pub swarms: Vec<Swarm>,
    pub removed: BTreeMap<NodeId, Removal>,
    ids_made: usize,
}

pub fn address(host: HostId) -> Endpoint {
    static ALL: LazyLock<Vec<Endpoint>> = LazyLock::new(|| {
        (1..10).map(|last| format!("192.0.2.{last}:2377").parse().unwrap()).collect()
    });
    ALL[host].clone()
}

pub fn host_at(listed: &Endpoint) -> HostId {
    let Some(IpAddr::V4(ip)) = listed.host.ip() else { panic!("{listed} was never listed") };
    usize::from(ip.octets()[3]) - 1
}

pub fn hostname(host: HostId) -> String {
    format!("host{host}")
}

pub fn cluster_id(cluster: SwarmId) -> String {
    format!("swarm{cluster}")
}

pub fn node_id(node: NodeId) -> String {
    format!("node{node}")
}

/// The number in a cluster's or a node's ID.
pub fn number(id: &str) -> usize {
    id.trim_start_matches(char::is_alphabetic).parse().unwrap()
}

impl Machine {
    pub fn identity(&self) -> Option<Identity> {
        match self.membership {
            Membership::Member(identity) => Some(identity),
            Membership::None | Membership::Pending => None,
        }
    }

    pub fn swarm(&self) -> Option<SwarmId> {
        Some(self.identity()?.swarm)
    }

    /// The swarm whose Raft data it holds.
    pub fn managed(&self) -> Option<SwarmId> {
        Some(self.identity().filter(|it| it.has_raft_data)?.swarm)
    }

    pub fn runs(&self) -> bool {
        self.is_on && self.dockerd == Dockerd::Running
    }
}

impl Dockers {
    /// All of them are off.
    pub fn new(hosts: usize) -> Self {
        Self { machines: vec![Machine::default(); hosts], ..Self::default() }
    }

    fn new_token(&mut self, cluster: SwarmId) -> JoinToken {
        self.ids_made += 1;
        let text = format!("SWMTKN-1-{cluster:050}-{:025}", self.ids_made);
        JoinToken::parse(&text, "the model").unwrap()
    }

    /// These hosts leave whatever swarm they were in, and make a new one.
    pub fn init(&mut self, managers: &[HostId]) -> SwarmId {
        let cluster = self.swarms.len();
        let (worker_token, manager_token) = (self.new_token(cluster), self.new_token(cluster));
        let (nodes, quorum) = Default::default();
        self.swarms.push(Swarm { cluster, nodes, worker_token, manager_token, quorum });
        managers.iter().for_each(|host| self.join(*host, cluster, true));
        cluster
    }

    pub fn join(&mut self, host: HostId, swarm: SwarmId, as_manager: bool) {
        self.ids_made += 1;
        let (id, is_promoted, is_in_raft) = (self.ids_made, as_manager, as_manager);
        let entry = Entry { id, host, is_promoted, is_in_raft, silent_since: None };
        self.swarms[swarm].nodes.push(entry);
        self.machines[host].known_managers = self.raft_members(swarm).collect();
        self.machines[host].membership =
            Membership::Member(Identity { swarm, node: id, has_raft_data: as_manager });
    }

    pub fn rotate_token(&mut self, swarm: SwarmId) {
        self.swarms[swarm].worker_token = self.new_token(self.swarms[swarm].cluster);
    }

    /// The copy has the same IDs, tokens and nodes. The other managers keep their role in it.
    pub fn force_new_cluster(&mut self, host: HostId) {
        let identity = self.machines[host].identity().unwrap();
        let mut copy = self.swarms[identity.swarm].clone();
        copy.nodes.iter_mut().for_each(|entry| entry.is_in_raft = entry.id == identity.node);
        self.machines[host].membership =
            Membership::Member(Identity { swarm: self.swarms.len(), ..identity });
        self.swarms.push(copy);
    }

    pub fn demote(&mut self, swarm: SwarmId, node: NodeId) {
        for entry in self.swarms[swarm].nodes.iter_mut().filter(|entry| entry.id == node) {
            (entry.is_promoted, entry.is_in_raft) = (false, false);
        }
    }

    pub fn remove(&mut self, swarm: SwarmId, node: NodeId, removal: Removal) {
        self.swarms[swarm].nodes.retain(|entry| entry.id != node);
        self.removed.entry(node).or_insert(removal);
    }

    pub fn entry(&self, swarm: SwarmId, node: NodeId) -> Option<&Entry> {
        self.swarms[swarm].nodes.iter().find(|entry| entry.id == node)
    }

    pub fn raft_members(&self, swarm: SwarmId) -> impl Iterator<Item = HostId> {
        self.swarms[swarm].nodes.iter().filter(|entry| entry.is_in_raft).map(|entry| entry.host)
    }

    /// The swarm in whose quorum this host is.
    pub fn led_from(&self, host: HostId) -> Option<SwarmId> {
        self.machines[host].swarm().filter(|swarm| self.swarms[*swarm].quorum.contains(&host))
    }

    /// The swarm as whose manager `to` answers a handshake from `from`.
    pub fn answer(&self, from: HostId, to: HostId) -> Option<SwarmId> {
        let machine = &self.machines[to];
        let has_path = from == to || !(machine.is_cut_off || self.machines[from].is_cut_off);
        machine.managed().filter(|_| has_path && machine.runs())
    }

    /// The managers that it knows, and that answer as its swarm.
    pub fn answering_managers(&self, host: HostId) -> impl Iterator<Item = HostId> {
        let machine = &self.machines[host];
        let is_own = move |to: &HostId| {
            self.answer(host, *to).is_some_and(|swarm| Some(swarm) == machine.swarm())
        };
        machine.known_managers.iter().copied().filter(is_own)
    }

    pub fn is_connected(&self, host: HostId) -> bool {
        let machine = &self.machines[host];
        machine.runs()
            && machine.identity().is_some_and(|it| self.entry(it.swarm, it.node).is_some())
            && (self.led_from(host).is_some()
                || self.answering_managers(host).any(|it| self.led_from(it).is_some()))
    }

    /// Works out what follows from a change: quorums, sessions, and what nodes learn over them.
    pub fn settle(&mut self, now: Ms) {
        for machine in &mut self.machines {
            if !machine.runs() {
                (machine.running_since, machine.has_connected) = (None, false);
            } else if machine.running_since.is_none() {
                machine.running_since = Some(now);
                if let Some(manager) = machine.written_manager.take() {
                    machine.known_managers = vec![manager];
                }
            }
        }
        for swarm in 0..self.swarms.len() {
            self.swarms[swarm].quorum = self.find_quorum(swarm);
        }
        let mut sessions = Vec::new();
        for host in 0..self.machines.len() {
            let Some(own) = self.machines[host].identity().filter(|_| self.is_connected(host))
            else {
                continue;
            };
            let has_raft_data = self.entry(own.swarm, own.node).unwrap().is_promoted;
            let known_managers = self.raft_members(own.swarm).collect();
            let machine = &mut self.machines[host];
            machine.membership = Membership::Member(Identity { has_raft_data, ..own });
            (machine.known_managers, machine.written_manager) = (known_managers, None);
            machine.has_connected = true;
            sessions.push((own.swarm, own.node));
        }
        for (swarm, Swarm { nodes, .. }) in self.swarms.iter_mut().enumerate() {
            for entry in nodes {
                let is_silent = !sessions.contains(&(swarm, entry.id));
                entry.silent_since = is_silent.then(|| entry.silent_since.unwrap_or(now));
            }
        }
    }

    fn find_quorum(&self, swarm: SwarmId) -> Vec<HostId> {
        let size = self.raft_members(swarm).count();
        let votes = |entry: &&Entry| {
            let machine = &self.machines[entry.host];
            let own = Identity { swarm, node: entry.id, has_raft_data: true };
            entry.is_in_raft
                && machine.runs()
                && machine.identity() == Some(own)
                && (size == 1 || !machine.is_cut_off)
        };
        let mut voters: Vec<_> =
            self.swarms[swarm].nodes.iter().filter(votes).map(|entry| entry.host).collect();
        voters.sort_by_key(|host| self.machines[*host].running_since);
        if voters.len() * 2 > size { voters } else { Vec::new() }
    }
}
