//! Every way that things go wrong: a name, a cause and a next step.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::one_line;

/// A closed set of names, each with the next step that usually helps.
pub trait Named: Copy + fmt::Display {
    fn usual_hint(self) -> &'static str;
}

macro_rules! reasons {
    ($(#[$doc:meta])* $set:ident: $($variant:ident $name:literal $hint:literal,)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $set {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl $set {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|reason| reason.name() == name)
            }
        }

        impl Named for $set {
            fn usual_hint(self) -> &'static str {
                match self { $(Self::$variant => $hint,)* }
            }
        }

        impl fmt::Display for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}

reasons! {
    /// Declared in the order of the chain from Consul to the agent, so that causes sort before
    /// their effects.
    Reason:
    ConsulAgentStranded "consul_agent_stranded"
        "Run `consul join ADDRESS` with the address of a running server. A [consul_agent] target does that for you, or says why it cannot.",
    ConsulUnreachable "consul_unreachable"
        "Check that the Consul agent is running and has servers, and that the address and TLS settings in [consul] are correct.",
    ConsulDenied "consul_denied"
        "Give rejoin a valid token with its policy from /usr/share/rejoin/policies. rejoin rereads a token file by itself.",
    ConsulStale "consul_stale"
        "Check that Consul has a leader: consul operator raft list-peers -stale",
    ConsulBadReply "consul_bad_reply"
        "Check that [consul] address points to Consul's HTTP API, and check any proxy in between.",
    NoSuchService "no_such_service"
        "Check the name with `consul catalog services`, and check that the token has service:read and node:read.",
    NoMatchingInstance "no_matching_instance"
        "Compare tags, meta and address_from with what the servers register.",
    NoHealthyServer "no_healthy_server"
        "Look at the servers' failing checks in Consul.",
    TooFewServers "too_few_servers"
        "Bring more servers back, or lower min_servers.",
    ValueMissing "value_missing"
        "Provide the value. rejoin then renders the file.",
    RenderFailed "render_failed"
        "Correct the template, check it with `rejoin validate`, and reload rejoin.",
    CheckFailed "check_failed"
        "Correct the template or its values. `rejoin once --dry-run` shows the new file.",
    WriteFailed "write_failed"
        "Check that the folder exists, has free space, and is writable for rejoin (ReadWritePaths under systemd).",
    TlsFailed "tls_failed"
        "Give the client and its servers valid certificates from one CA, for one region.",
    AgentUnreachable "agent_unreachable"
        "Check that the agent is running, and that rejoin has the right address and TLS settings for it.",
    AgentDenied "agent_denied"
        "Give rejoin a valid token with its policy from /usr/share/rejoin/policies. rejoin rereads a token file by itself.",
    NotAManager "not_a_manager"
        "Set bootstrap = true, or run `docker swarm init` or join as a manager. On a worker, remove publish.",
    JoinedAsManager "joined_as_manager"
        "Demote this node, rotate the manager token, and give rejoin the worker token instead.",
    WrongRegion "wrong_region"
        "Correct region in the client's config, or select this region's servers with service, tags or datacenters.",
    DuplicateNode "duplicate_node"
        "On the host that is a copy of the other, stop the client, delete the client folder in its data_dir, and start it again.",
    NodeRejected "node_rejected"
        "Look for this node in the servers' logs.",
    GossipFailed "gossip_failed" "Compare the agent's gossip key, datacenter and gossip port with the servers'.",
    NodeFailed "node_failed" "Look for this node in the servers' logs.",
    SyncFailed "sync_failed" "Give the agent a valid acl.tokens.agent with node:write on its own name. Register each service with a token that has service:write.",
    ServerIsolated "server_isolated"
        "Check the routes and firewalls between this host and the other servers. Do not change the cluster: it may be fine.",
    NoLeader "no_leader"
        "Look at `rejoin status` on each server. The servers that this host reaches may have lost contact with the others.",
    SeveralClusters "several_clusters"
        "Stop the servers that do not belong to your cluster, or give each cluster its own service name.",
    UnknownCluster "unknown_cluster"
        "Bring this host's own servers back. If the other cluster has replaced them, run `rejoin adopt` with this target's name.",
    RestartNeeded "restart_needed"
        "Restart the Nomad client, or set [nomad] restart. Running tasks survive a restart.",
    ServersUnreachable "servers_unreachable"
        "Check the servers, and the routes and firewalls between this host and them.",
    ReloadFailed "reload_failed"
        "Look at the agent's log. rejoin keeps trying.",
    ProbeFailed "probe_failed"
        "Run the probe by hand, and look at the agent's log.",
    Paused "paused"
        "Run `rejoin resume`.",
    TokensPublic "tokens_public"
        "Turn on Consul's ACLs, and rotate any join token that was published. If you trust the whole network, set allow_public_tokens = true instead.",
    TokenMissing "token_missing"
        "Run rejoin with publish = true on a manager, or set token_file.",
    TokenMalformed "token_malformed"
        "Replace the token with the output of `docker swarm join-token -q worker`.",
    TokenRejected "token_rejected"
        "Replace the token with the output of `docker swarm join-token -q worker`.",
    WrongCluster "wrong_cluster"
        "Check that the service, the token and this host belong to the same swarm.",
    NodeDown "node_down"
        "Check that this host can reach the managers' port, and look at dockerd's log.",
    NodeRemoved "node_removed"
        "To bring this host back, run `docker swarm leave` on it, and join it again.",
    SwarmLocked "swarm_locked"
        "Run `docker swarm unlock` on this host.",
    NeverRegistered "never_registered"
        "Look for \"error registering\" in the client's log.",
    HeartbeatStale "heartbeat_stale"
        "Look for \"error heartbeating\" in the client's log.",
}

reasons! {
    /// Why a host that is fine now will not be later.
    WarningReason:
    CertificateExpiring "certificate_expiring"
        "Renew the certificate, and reload the agent that uses it.",
    AgentWillExit "agent_will_exit"
        "Remove retry_max from the client's server_join, and restart the client.",
    DropInNotInForce "drop_in_not_in_force"
        "Remove the other retry_join, and move its entries to [nomad] fallback.",
    CannotPush "cannot_push"
        "Attach rejoin's policy nomad.hcl directly to the token, not through a role.",
    ProofDenied "proof_denied" "Add the missing rule to the token's policy. consul-host.hcl and nomad.hcl have all the rules.",
    CannotRestart "cannot_restart"
        "Install the program, or correct restart in rejoin's config.",
    SlowRescue "slow_rescue"
        "Give rejoin CAP_NET_ADMIN. Or, in Nomad 1.10 and later, set rpc { keep_alive_interval = \"2s\" connection_write_timeout = \"3s\" }. With ACLs, also raise token_ttl and policy_ttl in the acl block.",
    ManagerUnreachable "manager_unreachable"
        "Bring that manager back, or demote and remove it.",
    QuorumAtRisk "quorum_at_risk"
        "Bring that server back, or add a server. If one is gone for good, remove it with `operator raft remove-peer`.",
    NotSchedulable "not_schedulable"
        "If that is not intended, run: nomad node drain -disable -self; nomad node eligibility -enable -self",
    MaintenanceOverdue "maintenance_overdue"
        "If the work is over, end it with `rejoin resume`, `consul maint -disable` or `nomad node eligibility -enable -self`.",
    FileKeepsVanishing "file_keeps_vanishing"
        "Exclude the file from the tool that purges its folder.",
}

/// It changes no state and no status code.
pub type Warning = Problem<WarningReason>;

/// The constructors escape control characters, so each text is safe to print as one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem<R = Reason> {
    pub reason: R,
    /// The cause. It holds no clock or counter: it is the output of a Consul check, and each
    /// change to that costs a Raft write.
    pub message: String,
    pub hint: String,
    /// Another program's own words, which may differ on each attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

const MAX_CHARS: usize = 600;

impl<R: Named> Problem<R> {
    pub fn new(reason: R, message: impl AsRef<str>) -> Self {
        let message = one_line(message.as_ref(), MAX_CHARS);
        Self { reason, message, hint: reason.usual_hint().to_owned(), detail: None }
    }

    pub fn hint(self, hint: impl AsRef<str>) -> Self {
        Self { hint: one_line(hint.as_ref(), MAX_CHARS), ..self }
    }

    pub fn detail(self, detail: impl AsRef<str>) -> Self {
        let detail = Some(one_line(detail.as_ref(), MAX_CHARS)).filter(|text| !text.is_empty());
        Self { detail, ..self }
    }
}

impl<R> Problem<R> {
    pub fn with_reason<S>(self, reason: S) -> Problem<S> {
        Problem { reason, message: self.message, hint: self.hint, detail: self.detail }
    }
}

impl<R: fmt::Display> fmt::Display for Problem<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}
