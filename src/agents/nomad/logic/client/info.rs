//! What the client's API can answer.

use std::path::PathBuf;
use std::time::Duration;

use super::NodeFacts;
use crate::model::{Endpoint, Problem, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HealthCheck {
    Absent(Problem),
    OnlyServer,
    /// Something answers, but not in a way that we can read.
    Unreadable(Problem),
    /// It has had no server since it started.
    NoServers,
    HasServers,
}

/// Whether the client needs a server to check a call, even one with no token. If it has never
/// registered, such a call hangs, and stays open inside Nomad after we have gone. So this decides
/// whether a client is read while it has had no server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Acls {
    /// It is read.
    #[default]
    Off,
    /// It is not read, because no read can succeed.
    On,
    /// It is read only when a push depends on that.
    Unknown,
}

#[derive(Clone, Debug)]
pub enum AgentSelf {
    Read(Box<ClientInfo>),
    /// The client could not reach a server to check our token.
    Blocked(Past),
    Denied(Problem),
    Failed(Problem),
}

/// What is known of a client that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Past {
    /// Its state folder shows that.
    NeverRegistered,
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct ClientInfo {
    /// Counts from the client's start until its first heartbeat.
    pub heartbeat_age: Duration,
    /// Zero until it has registered.
    pub heartbeat_ttl: Duration,
    pub known_servers: Vec<Endpoint>,
    pub region: String,
    /// How many allocations it holds, with those that have ended but are not yet cleaned up.
    pub allocations: u32,
    /// The inode of the socket on which the client listens. It differs after a restart, and after a
    /// reload with new certificates.
    pub process: Option<u32>,
    pub join: JoinConfig,
    pub node: NodeFacts,
    pub state_dir: Option<PathBuf>,
    pub uses_rpc_tls: Option<bool>,
    pub verifies_server_name: bool,
    pub has_acls: bool,
    /// The same agent is a server too.
    pub is_server: bool,
    /// And that server has no peers, as with Nomad's packaged config.
    pub is_own_only_server: bool,
}

/// The join settings that the client loaded when it started.
#[derive(Clone, Debug, Default)]
pub struct JoinConfig {
    pub files: Vec<String>,
    /// Its `-config` flags, if it lacks our entries and its process can be seen.
    pub config_paths: Vec<PathBuf>,
    pub has_exec_entry: bool,
    pub retry_join: Vec<Secret>,
    /// Zero means without end.
    pub retry_max: u64,
    /// `client.servers`
    pub servers: Vec<String>,
}
