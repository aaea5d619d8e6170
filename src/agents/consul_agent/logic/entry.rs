//! Follows the servers' half of the proof: what the catalog holds about this node.
//!
//! An agent reaches a leader even while the servers hold it as failed, or do not hold it at all. A
//! blocking query on the node's checks brings the next read forward, and the proof rests only on
//! the reads. So a query that hangs cannot prolong it.

use std::time::{Duration, Instant};

use super::monitor::AgentMonitor;
use super::{Action, AgentInfo};
use crate::consul::node::{Hidden, NodeEntry, NodeQuery, NodeReading};
use crate::engine::{Job, Plan};
use crate::model::text::some_of;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason, Warning, WarningReason};

/// There is one read for this many checks of the leader, and at least one in `MAX_PERIOD`.
const CHECKS_PER_READ: u32 = 6;
const MAX_PERIOD: Duration = secs(60);
/// How long a reading stands after the next was due. It outlasts a rate limit or an election.
const GRACE: Duration = secs(30);
/// The agent writes a new service at once, and tries again after 15 s.
const SYNC_TAKES: Duration = secs(20);
/// Gossip marks a node that it cannot reach as failed again within this time.
const STEADY_AFTER: Duration = secs(60);
const WATCH_RETRY: Backoff = Backoff { first: secs(4), max: MAX_PERIOD };

/// What the catalog makes of this agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It holds the problem of the last read, if that failed.
    Unread(Option<Problem>),
    /// ACLs hide the node, so only the agent's own word is left.
    Hidden,
    Held,
    /// It holds the node as alive and lacks no service, but the agent cannot write to it.
    HeldUnsynced(Problem),
    /// A new node's services are still on their way.
    Syncing(Problem),
    Dropped(Problem),
}

/// Since the agent last started or lost its leader, which would explain a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum History {
    /// Ends when the catalog holds the node.
    #[default]
    Arriving,
    /// Ends when it does not.
    Steady,
    /// Ends when it has held the node until this moment. `again` says that it was dropped twice.
    Shaky { until: Instant, again: bool },
}

#[derive(Debug, Default)]
pub struct EntryMonitor {
    /// It cannot wait to see whether a service is only on its way. And Consul would keep its
    /// blocking query open after it has ended.
    is_single_pass: bool,
    read: Job,
    watch: Job,
    /// The latest reading, and until when it stands.
    reading: Option<(NodeReading, Instant)>,
    error: Option<Problem>,
    history: History,
    /// Why the catalog last did not hold the node.
    objection: Option<Problem>,
    /// Since when the readings have lacked the same services, and when the latest of them came.
    unsynced: Option<(Instant, Instant)>,
    interrupted_at: Option<Instant>,
}

impl EntryMonitor {
    pub fn new(is_single_pass: bool) -> Self {
        Self { is_single_pass, ..Self::default() }
    }

    pub fn plan(&mut self, agent: &AgentMonitor, plan: &mut Plan<Action>, clock: &mut Clock) {
        if !agent.is_proven(clock) {
            (self.reading, self.unsynced) = (None, None);
        }
        let Some(info) = agent.info().filter(|_| agent.reaches_leader()) else { return };
        let (name, has_acls) = (&info.node_name, info.has_acls);
        let was_alive = self.history == History::Steady;
        let read = || Action::ReadEntry(NodeQuery { name: name.clone(), has_acls, was_alive });
        plan.start_if_due(&mut self.read, clock, read);
        // In any other state, the reads come often enough.
        let is_quiet =
            self.objection.is_none() && self.latest().is_some() && !self.read.is_running();
        if is_quiet && !self.is_single_pass {
            plan.start_if_due(&mut self.watch, clock, || Action::WatchEntry(name.clone()));
        }
    }

    /// The agent may be a new process, or in another cluster. A whole fleet may get here together.
    pub fn interrupt(&mut self, agent: &AgentMonitor, clock: &mut Clock) {
        (self.history, self.interrupted_at) = (History::Arriving, Some(clock.now));
        self.read.run_within(agent.spread(), clock);
    }

    /// `outcome` says whether the node has stopped being alive.
    pub fn watched(
        &mut self,
        outcome: Result<bool, Problem>,
        agent: &AgentMonitor,
        clock: &mut Clock,
    ) {
        let Ok(has_failed) = outcome else {
            return self.watch.retry(WATCH_RETRY, agent.spread(), clock);
        };
        let next = self.watch.started_at().unwrap_or(clock.now) + agent.period();
        self.watch.finish(next.saturating_duration_since(clock.now), clock);
        if has_failed {
            self.read.run_now(clock);
        }
    }

    pub fn was_read(
        &mut self,
        outcome: Result<NodeReading, Problem>,
        agent: &AgentMonitor,
        clock: &mut Clock,
    ) {
        let asked_at = self.read.started_at().unwrap_or(clock.now);
        let retry = Backoff { first: millis(50), max: agent.period() };
        let reading = match outcome {
            Ok(_) if self.interrupted_at.is_some_and(|at| at > asked_at) => {
                return self.read.finish(Duration::ZERO, clock);
            }
            Ok(reading) => reading,
            Err(problem) => {
                self.error = Some(problem);
                return self.read.retry(retry, agent.spread(), clock);
            }
        };
        let objection = agent.info().and_then(|info| objection(&reading, info));
        self.note_objection(objection, clock.now);
        self.note_sync(reading.entry.as_ref(), asked_at);
        let period = (agent.period() * CHECKS_PER_READ).min(MAX_PERIOD);
        let is_awaiting_sync = self.unsynced.is_some_and(|(since, last)| last < since + SYNC_TAKES);
        if self.objection.is_some() || is_awaiting_sync {
            self.read.retry(retry, agent.spread(), clock);
        } else {
            self.read.finish(clock.on_beat(period), clock);
        }
        self.error = None;
        self.reading = Some((reading, asked_at + period + GRACE));
    }

    fn note_objection(&mut self, objection: Option<Problem>, now: Instant) {
        let until = now + STEADY_AFTER;
        self.history = match (self.history, &objection) {
            (History::Arriving, Some(_)) => History::Arriving,
            (History::Shaky { until: end, again }, Some(_)) if now < end => {
                History::Shaky { until, again: again || self.objection.is_none() }
            }
            (_, Some(_)) => History::Shaky { until, again: false },
            (shaky @ History::Shaky { until: end, .. }, None) if now < end => shaky,
            (_, None) => History::Steady,
        };
        self.objection = objection;
    }

    fn note_sync(&mut self, entry: Option<&NodeEntry>, asked_at: Instant) {
        let Some(new) = entry.filter(|it| !it.was_synced || !it.missing_services.is_empty()) else {
            return self.unsynced = None;
        };
        // On a busy host, some service is always on its way.
        let lacks_the_same = |old: &NodeEntry| {
            (!old.was_synced && !new.was_synced)
                || old.missing_services.iter().any(|id| new.missing_services.contains(id))
        };
        let old = self.reading.as_ref().and_then(|(reading, _)| reading.entry.as_ref());
        let since = self.unsynced.filter(|_| old.is_some_and(lacks_the_same)).map(|(at, _)| at);
        self.unsynced = Some((since.unwrap_or(asked_at), asked_at));
    }

    pub fn standing(&self, info: &AgentInfo, clock: &mut Clock) -> Standing {
        let Some((reading, _)) = self.reading.as_ref().filter(|(_, end)| !clock.reached(*end))
        else {
            return Standing::Unread(self.error.clone());
        };
        let shaky = match self.history {
            History::Shaky { until, again } if !clock.reached(until) => Some(again),
            _ => None,
        };
        match (self.objection.clone(), shaky, &reading.entry) {
            (Some(problem), ..) if problem.reason == Reason::DuplicateNode => Standing::Dropped(problem),
            (_, Some(true), _) => Standing::Dropped(flaps(info)),
            (Some(problem), ..) => Standing::Dropped(problem),
            (None, _, None) => Standing::Hidden,
            (None, Some(false), _) => Standing::Dropped(
                Problem::new(Reason::NodeFailed, "the servers dropped this node less than a minute ago, although the agent reached them")
                    .hint(inbound_hint(info)),
            ),
            (None, None, Some(entry)) => self.sync_standing(entry),
        }
    }

    fn sync_standing(&self, entry: &NodeEntry) -> Standing {
        let has_lasted = self.unsynced.is_some_and(|(since, last)| last >= since + SYNC_TAKES);
        let lacks = || {
            let message = format!(
                "the catalog lacks this agent's services: {}",
                some_of(&entry.missing_services)
            );
            Problem::new(Reason::SyncFailed, message)
        };
        match (entry.missing_services.is_empty(), has_lasted) {
            (true, true) => Standing::HeldUnsynced(Problem::new(
                Reason::SyncFailed,
                "the agent has not written its node to the catalog",
            )),
            (false, true) => Standing::Dropped(lacks()),
            (false, false) if !entry.was_synced || self.is_single_pass => {
                Standing::Syncing(lacks())
            }
            (_, false) => Standing::Held,
        }
    }

    /// Whether the agent's log may soon be needed to explain something.
    pub fn is_in_doubt(&self) -> bool {
        self.objection.is_some() || self.unsynced.is_some()
    }

    pub fn latest(&self) -> Option<&NodeEntry> {
        self.reading.as_ref()?.0.entry.as_ref()
    }

    pub fn is_reading(&self) -> bool {
        self.read.is_running()
    }

    pub fn warning(&self) -> Option<Warning> {
        let (what, rule) = match self.reading.as_ref()?.0.hidden? {
            // The target has the problem `consul_denied` then.
            Hidden::Everything => return None,
            Hidden::Node => ("this node", "node_prefix"),
            Hidden::Services => ("this agent's services", "service_prefix"),
        };
        let message = format!(
            "rejoin cannot see whether the catalog holds {what}, because the token in [consul] \
             lacks {rule} \"\" {{ policy = \"read\" }}"
        );
        Some(Warning::new(WarningReason::ProofDenied, message))
    }
}

/// Why the reading does not show this agent as alive.
fn objection(reading: &NodeReading, info: &AgentInfo) -> Option<Problem> {
    let failed = |what: &str| {
        Problem::new(
            Reason::NodeFailed,
            format!("the servers {what}, although the agent reaches them"),
        )
    };
    let Some(NodeEntry { id, address, is_alive, .. }) = &reading.entry else {
        let hint = "Look for this node in the servers' logs. If someone removed it with `consul force-leave -prune`, restart the agent.";
        let is_hidden = matches!(reading.hidden, Some(Hidden::Everything | Hidden::Node));
        return (!is_hidden).then(|| failed("do not list this node").hint(hint));
    };
    let name = &info.node_name;
    let is_other_id = !id.is_empty() && info.node_id.as_ref().is_some_and(|own| own != id);
    Some(match (is_other_id, *address != info.address, is_alive) {
        (false, false, true) => return None,
        (false, false, false) => {
 let message = format!("the servers list this node as failed, although the agent reaches them; its gossip port {} may be blocked", info.own_port());
 Problem::new(Reason::NodeFailed, message).hint(inbound_hint(info))
}
        (true, _, true) | (_, true, true) => {
            Problem::new(Reason::DuplicateNode, format!("the name {name:?} is taken by another agent, at {address}"))
                .hint(DUPLICATE_HINT)
        }
        (_, _, false) => failed(&format!("list an earlier node named {name:?}, at {address}, as failed"))
            .hint(format!("If that node is gone, run `consul force-leave -prune {name}` on a server, and restart this agent.")),
    })
}

pub const DUPLICATE_HINT: &str = "Give each host its own node_name. On a clone, delete node-id in Consul's data_dir. Then restart the agent.";

fn flaps(info: &AgentInfo) -> Problem {
    let message = format!(
        "the servers keep marking this node as failed, so its gossip port {} is blocked or the host is overloaded",
        info.own_port()
    );
    Problem::new(Reason::GossipFailed, message).hint(inbound_hint(info))
}

fn inbound_hint(info: &AgentInfo) -> String {
    format!(
        "Check that every member can reach {} on port {}, by TCP and UDP.",
        info.address,
        info.own_port()
    )
}
