//! The status that `/status` serves and the commands print.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Endpoint, Maintenance, Offer, Problem, Reason, ServerSet, Warning, WarningReason};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Joined,
    Degraded,
    Unknown,
    NotJoined,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Joined, Self::Degraded, Self::Unknown, Self::NotJoined];

    pub fn name(self) -> &'static str {
        match self {
            Self::Joined => "joined",
            Self::Degraded => "degraded",
            Self::Unknown => "unknown",
            Self::NotJoined => "not_joined",
        }
    }

    pub fn is_ready(self) -> bool {
        self <= Self::Degraded
    }
}

/// A status as a daemon sent it. That may be a later release, so its reasons stay text.
pub type ReportedStatus = Status<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status<R = Reason, W = WarningReason> {
    pub targets: Vec<TargetStatus<R, W>>,
    /// Why the last reload of the config was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_error: Option<String>,
}

impl<R, W> Status<R, W> {
    pub fn worst(&self) -> State {
        self.targets.iter().map(|target| target.state).max().unwrap_or(State::Unknown)
    }
}

impl Status {
    /// What any host may see: the states and reasons, with no text, address or path.
    pub fn without_details(self) -> Self {
        let target = |full: TargetStatus| TargetStatus {
            state: full.state,
            since: full.since,
            problems: full.problems.into_iter().map(only_reason).collect(),
            warnings: full.warnings.into_iter().map(only_reason).collect(),
            maintenance: full.maintenance.map(|it| Maintenance { reason: String::new(), ..it }),
            heartbeat: full.heartbeat,
            skipped_instances: full.skipped_instances,
            ..TargetStatus::starting(&full.name, &full.kind, full.observe_only)
        };
        Self {
            targets: self.targets.into_iter().map(target).collect(),
            config_error: self.config_error.map(|_| HIDDEN.to_owned()),
        }
    }
}

const HIDDEN: &str = "the details are hidden from other hosts";

fn only_reason<R>(problem: Problem<R>) -> Problem<R> {
    let hint = "Run `rejoin status` on that host, or set remote_details = true.".to_owned();
    Problem { reason: problem.reason, message: HIDDEN.to_owned(), hint, detail: None }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetStatus<R = Reason, W = WarningReason> {
    pub name: String,
    pub kind: String,
    pub state: State,
    /// When the state last changed, in RFC 3339. Only a daemon knows.
    #[serde(default)]
    pub since: Option<String>,
    #[serde(serialize_with = "write_addresses", deserialize_with = "read_addresses")]
    pub servers: ServerSet,
    /// The root cause comes first.
    pub problems: Vec<Problem<R>>,
    #[serde(default = "Vec::new")]
    pub warnings: Vec<Problem<W>>,
    #[serde(default)]
    pub offers: Vec<Offer>,
    #[serde(default)]
    pub maintenance: Option<Maintenance>,
    /// The agent's own name for this host.
    #[serde(default)]
    pub node_id: Option<String>,
    #[serde(skip)]
    pub certificates: Vec<CertificateExpiry>,
    pub evidence: Option<String>,
    #[serde(skip_deserializing)]
    pub heartbeat: Option<Heartbeat>,
    pub datacenter: Option<String>,
    pub skipped_instances: usize,
    pub observe_only: bool,
}

impl TargetStatus {
    pub fn starting(name: &str, kind: &str, observe_only: bool) -> Self {
        Self {
            name: name.to_owned(),
            kind: kind.to_owned(),
            state: State::Unknown,
            since: None,
            servers: ServerSet::default(),
            problems: Vec::new(),
            warnings: Vec::new(),
            offers: Vec::new(),
            maintenance: None,
            node_id: None,
            certificates: Vec::new(),
            evidence: None,
            heartbeat: None,
            datacenter: None,
            skipped_instances: 0,
            observe_only,
        }
    }

    /// Puts a problem in its place, causes before effects. A reason is listed once.
    pub fn add(&mut self, problem: Problem) {
        if self.problems.iter().any(|other| other.reason == problem.reason) {
            return;
        }
        self.problems.push(problem);
        self.state = self.state.max(State::Degraded);
        use Reason::*;
        let is_independent = |reason| match reason {
            // With a list in hand, trouble in Consul does not explain an agent that is out of reach.
            AgentUnreachable | AgentDenied | WrongRegion => !self.servers.is_empty(),
            // These come from the servers themselves. With no leader, their checks fail too.
            TlsFailed | DuplicateNode | NodeRejected | ServerIsolated | NoLeader => true,
            GossipFailed | NodeFailed | SyncFailed | UnknownCluster => true,
            // A manager in such a state does not pass its check either.
            SwarmLocked | NotAManager => true,
            _ => false,
        };
        // With a list in hand, an outage of Consul is not why the servers do not take the agent.
        let is_out = |reason| {
            matches!(reason, RestartNeeded | ServersUnreachable | NeverRegistered | HeartbeatStale)
        };
        let has_own_cause =
            !self.servers.is_empty() && self.problems.iter().any(|it| is_out(it.reason));
        let is_aside = |reason| {
            has_own_cause
                && matches!(reason, ConsulUnreachable | ConsulDenied | ConsulStale | ConsulBadReply)
        };
        self.problems
            .sort_by_key(|it| (is_aside(it.reason), !is_independent(it.reason), it.reason));
    }

    /// Puts a warning in its place. A reason is listed once.
    pub fn warn(&mut self, warning: Warning) {
        if let Err(place) = self.warnings.binary_search_by_key(&warning.reason, |it| it.reason) {
            self.warnings.insert(place, warning);
        }
    }
}

/// The target's line of `/health`.
impl<R: fmt::Display, W> fmt::Display for TargetStatus<R, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.state.name())?;
        self.problems.first().map_or(Ok(()), |problem| write!(f, " {problem}"))
    }
}

fn write_addresses<S: Serializer>(servers: &ServerSet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(servers.addresses())
}

fn read_addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ServerSet, D::Error> {
    Vec::<Endpoint>::deserialize(deserializer).map(ServerSet::from_iter)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CertificateExpiry {
    /// `client`, `server`, or `consul` for the one that rejoin shows to Consul.
    pub certificate: &'static str,
    pub not_after: SystemTime,
}

/// An agent's last heartbeat, as it was when we asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub seen_at: Instant,
    pub age_when_seen: Duration,
    pub ttl: Duration,
}

impl Heartbeat {
    pub fn age(&self, now: Instant) -> Duration {
        self.age_when_seen + now.saturating_duration_since(self.seen_at)
    }

    pub fn came_after(&self, moment: Instant) -> bool {
        self.seen_at > moment + self.age_when_seen
    }
}

impl Serialize for Heartbeat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Heartbeat", 2)?;
        fields.serialize_field("age_seconds", &self.age(Instant::now()).as_secs_f64())?;
        fields.serialize_field("ttl_seconds", &self.ttl.as_secs_f64())?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_sorted_and_listed_once_and_change_no_state() {
        use WarningReason::{CannotPush, CannotRestart};
        let mut status = TargetStatus::starting("t", "nomad", false);
        status.state = State::Joined;
        for (reason, message) in [(CannotRestart, "a"), (CannotPush, "b"), (CannotRestart, "c")] {
            status.warn(Warning::new(reason, message));
        }
        let listed: Vec<_> = status.warnings.iter().map(ToString::to_string).collect();
        assert_eq!(listed, ["cannot_push: b", "cannot_restart: a"]);
        assert_eq!(status.to_string(), "t: joined");
    }

    #[test]
    fn a_lost_leader_comes_before_the_checks_that_it_fails() {
        let mut status = TargetStatus::starting("t", "nomad", false);
        for reason in [Reason::NoHealthyServer, Reason::HeartbeatStale, Reason::NoLeader] {
            status.add(Problem::new(reason, "m"));
        }
        assert_eq!(status.to_string(), "t: unknown no_leader: m");
    }
}
