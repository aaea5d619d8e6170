//! Keeps the memory up to date. The host's own cluster is the one in which the agent last reached
//! a leader, or the one that rejoin has joined it to since.

use std::mem;
use std::time::Duration;

use super::memory::{Cluster, Memory, Setup};
use super::monitor::AgentMonitor;
use super::{Action, AgentInfo};
use crate::engine::{Inputs, Job, ListOrigin, Persisted, Plan, ServerView};
use crate::model::time::{Backoff, Clock, secs};
use crate::model::{Endpoint, Problem, Reason};

/// A new cluster gets some of its marks only after its first election.
const AFTER_A_CHANGE: Duration = secs(10);
const PERIOD: Duration = secs(3600);
/// Asking a server takes a new connection, which costs it about this many checks of the leader.
pub const COST_IN_CHECKS: u32 = 10;
const RETRY: Backoff = Backoff { first: secs(1), max: secs(60) };

#[derive(Debug)]
pub struct OwnCluster {
    pub memory: Persisted<Memory>,
    identify: Job,
    /// Something has changed since `identify` was last given a time.
    is_outdated: bool,
    /// The agent's setup when the running `Identify` began. A later one may be a new process's.
    asked_with: Option<Setup>,
    /// The fingerprint of the server list on the last turn.
    list: u32,
    forget: Job,
}

impl OwnCluster {
    pub fn new(saved: Option<Memory>) -> Self {
        let (identify, is_outdated, asked_with, list, forget) = Default::default();
        Self { memory: Persisted::new(saved), identify, is_outdated, asked_with, list, forget }
    }

    /// Until a cluster is remembered, the last good list stands in for it.
    pub fn servers(&self, view: &ServerView) -> Vec<Endpoint> {
        match &self.memory.get().cluster.servers[..] {
            [] if view.origin == ListOrigin::OtherSelection => Vec::new(),
            [] => view.servers.addresses().cloned().collect(),
            servers => servers.to_vec(),
        }
    }

    pub fn cluster(&self, view: &ServerView) -> Cluster {
        Cluster { servers: self.servers(view), marks: self.memory.get().cluster.marks.clone() }
    }

    /// Whether the operator has pointed the agent somewhere new since it was last seen joined.
    pub fn is_pointed_elsewhere(&self, agent: &AgentMonitor, view: &ServerView) -> bool {
        let (now, servers) = (agent.setup(), self.servers(view));
        let then = self.memory.get().setup.clone().unwrap_or_default();
        match &now.loaded {
            Some(loaded) => loaded.leads_beyond(&then.loaded.unwrap_or(then.configured), &servers),
            None => now.configured.leads_beyond(&then.configured, &servers),
        }
    }

    /// The same, for an agent that has been seen joined at all.
    pub fn was_moved(&self, agent: &AgentMonitor, view: &ServerView) -> bool {
        self.memory.get().setup.is_some() && self.is_pointed_elsewhere(agent, view)
    }

    /// An agent that has never been seen may have no other way to its servers.
    pub fn needs_drop_in(&self, agent: &AgentMonitor) -> bool {
        match &self.memory.get().setup {
            Some(setup) => setup.needs_drop_in,
            None => agent.info().is_none_or(AgentInfo::needs_drop_in),
        }
    }

    pub fn plan(
        &mut self,
        agent: &AgentMonitor,
        inputs: Inputs,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let list = inputs.view.servers.fingerprint();
        self.is_outdated |= mem::replace(&mut self.list, list) != list;
        let is_read = agent.read_error().is_none_or(|it| it.reason == Reason::AgentDenied);
        if agent.reaches_leader() && agent.has_answers() && is_read {
            if mem::take(&mut self.is_outdated) {
                let is_first = self.memory.get().setup.is_none();
                let spread =
                    if is_first { Duration::ZERO } else { agent.spread() * COST_IN_CHECKS };
                self.identify.run_within(spread, clock);
            }
            let datacenter = || agent.info().map(|info| info.datacenter.clone());
            if plan.start_if_due(&mut self.identify, clock, || Action::Identify(datacenter())) {
                self.asked_with = Some(agent.setup());
            }
            // Before the join, a new server with an old one's name could be taken for it.
            if self.memory.get().knows_former_servers {
                plan.start_if_due(&mut self.forget, clock, || Action::Forget);
            }
        }
        plan.extend(self.memory.plan(inputs.state_file, clock).map(Action::SaveMemory));
    }

    /// The agent may be in another cluster, or be set up in another way.
    pub fn recheck(&mut self) {
        self.is_outdated = true;
    }

    pub fn identified(&mut self, found: Option<Cluster>, agent: &AgentMonitor, clock: &mut Clock) {
        let (Some(mut cluster), Some(setup)) = (found, self.asked_with.take()) else {
            return self.identify.retry(RETRY, agent.spread(), clock);
        };
        let old = self.memory.get().clone();
        // Servers that would not say this time are still the same ones.
        let shares_a_server = cluster.servers.iter().any(|it| old.cluster.servers.contains(it));
        if cluster.marks.is_empty() && shares_a_server {
            cluster.marks = old.cluster.marks.clone();
        }
        let new = Memory { cluster, setup: Some(setup), ..old.clone() };
        let soon = AFTER_A_CHANGE.max(agent.spread() * COST_IN_CHECKS);
        self.identify.finish(clock.about(if new == old { PERIOD } else { soon }), clock);
        self.memory.set(new, clock);
    }

    /// A join has taken the agent to a cluster which was not known to be its own.
    pub fn switched(&mut self, cluster: Cluster, agent: &AgentMonitor, clock: &mut Clock) {
        // An answer that is on its way may be about the old cluster.
        self.asked_with = None;
        self.identify.run_now(clock);
        let (setup, for_next_start) = (Some(agent.setup()), Vec::new());
        self.memory
            .set(Memory { cluster, setup, knows_former_servers: true, for_next_start }, clock);
    }

    pub fn forgot(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Err(problem) if problem.reason != Reason::ConsulDenied => {
                return self.forget.retry(RETRY, Duration::ZERO, clock);
            }
            Err(_) => tracing::warn!(
                "the agent still knows its old servers, because the token in [consul] lacks \
                 operator:write; run `consul force-leave -prune NAME` for each, on this host"
            ),
            Ok(()) => {}
        }
        self.forget.finish(Duration::ZERO, clock);
        self.memory.update(|memory| memory.knows_former_servers = false, clock);
    }

    pub fn set_next_start(&mut self, servers: Vec<Endpoint>, clock: &mut Clock) {
        if self.memory.get().for_next_start != servers {
            self.memory.update(|memory| memory.for_next_start = servers, clock);
        }
    }

    pub fn is_settled(&self) -> bool {
        !self.identify.is_running() && !self.forget.is_running() && self.memory.is_settled()
    }
}
