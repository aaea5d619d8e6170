//! A host, as the servers of Consul, Nomad or a swarm list it.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterNode {
    pub name: String,
    pub address: String,
    pub presence: Presence,
    /// Its Nomad datacenter, or its role in Consul. Only a group that runs rejoin somewhere counts.
    pub group: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Up,
    Down,
    /// It was drained before it went down.
    Retired,
}
