//! Demotes and removes nodes whose hosts are gone or were rebuilt.
//! Only the leader does, one step in each round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::keys::KvSnapshot;
use crate::agents::swarm::logic::{Action, ListedNode, records};
use crate::consul::KvWrite;
use crate::engine::Job;
use crate::model::text::short_name;
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Secret};

const MAX_PERIOD: Duration = secs(60);
/// Docker may refuse a step for a long time.
const RETRY: Duration = secs(5);

#[derive(Debug)]
struct DownNode {
    /// Its hostname and its addresses.
    names: Vec<String>,
    /// Since when Consul has not known its host either.
    gone_since: Option<Instant>,
    is_due: bool,
    /// A live node has its hostname and address, so its host was rebuilt.
    is_replaced: bool,
}

impl DownNode {
    fn is_prunable(&self) -> bool {
        self.is_due || self.is_replaced
    }
}

#[derive(Debug, Default)]
pub struct Pruner {
    prune_after: Option<Duration>,
    down: BTreeMap<String, DownNode>,
    hosts_job: Job,
    retry_at: Option<Instant>,
    hosts_problem: Option<Problem>,
    step_problem: Option<Problem>,
}

impl Pruner {
    pub fn new(prune_after: Option<Duration>) -> Self {
        Self { prune_after, ..Self::default() }
    }

    /// `nodes` is empty on a manager that is not the leader.
    pub fn learn(&mut self, nodes: &[ListedNode]) {
        let mut before = std::mem::take(&mut self.down);
        let live = nodes.iter().filter(|node| node.is_ready == Some(true));
        let live: BTreeSet<_> = live.map(|node| (&node.hostname, &node.address)).collect();
        // Someone drained a node on purpose, and a prune would lose that and its labels.
        let is_down = |node: &&ListedNode| node.is_ready == Some(false) && !node.is_drained;
        for node in nodes.iter().filter(is_down).filter(|_| self.prune_after.is_some()) {
            let raft =
                node.manager.as_ref().and_then(|it| Some(it.address.as_ref()?.host.to_string()));
            let names =
                [&node.hostname, &node.address].into_iter().chain(&raft).map(|it| short_name(it));
            let first = || DownNode {
                names: names.collect(),
                gone_since: None,
                is_due: false,
                is_replaced: false,
            };
            let is_replaced = live.contains(&(&node.hostname, &node.address));
            let down = DownNode { is_replaced, ..before.remove(&node.id).unwrap_or_else(first) };
            self.down.insert(node.id.clone(), down);
        }
        if !self.down.values().any(DownNode::is_prunable) {
            self.step_problem = None;
        }
        if self.down.is_empty() {
            self.hosts_problem = None;
        }
    }

    pub fn plan_read(&mut self, clock: &mut Clock) -> Option<Action> {
        if self.down.is_empty() || !self.hosts_job.is_due(clock) {
            return None;
        }
        self.hosts_job.start(clock);
        Some(Action::ReadHosts)
    }

    pub fn hosts_read(&mut self, outcome: Result<Vec<String>, Problem>, clock: &mut Clock) {
        let Some(prune_after) = self.prune_after else { return };
        self.hosts_job.finish(clock.about((prune_after / 5).min(MAX_PERIOD)), clock);
        let live: BTreeSet<String> =
            outcome.iter().flatten().map(|name| short_name(name)).collect();
        self.hosts_problem = outcome.err();
        for node in self.down.values_mut() {
            // An empty list only shows that Consul failed, or that our token may not read nodes.
            let is_gone = !live.is_empty() && !node.names.iter().any(|name| live.contains(name));
            node.gone_since = is_gone.then(|| node.gone_since.unwrap_or(clock.now));
            node.is_due = node.gone_since.is_some_and(|since| clock.now >= since + prune_after);
        }
    }

    /// For the leader, in a round that has found the keys up to date.
    pub fn next_step(
        &self,
        nodes: &[ListedNode],
        keys: &KvSnapshot,
        now: Instant,
    ) -> Option<Action> {
        let is_due =
            |node: &&ListedNode| self.down.get(&node.id).is_some_and(DownNode::is_prunable);
        let marker = |node: &ListedNode| records::pruning_key(keys.service, &node.id);
        // A mark that was left behind would make an operator's removal look like ours.
        if let Some(spared) =
            nodes.iter().find(|it| !is_due(it) && keys.entry(&marker(it)).is_some())
        {
            return Some(Action::WriteKeys(vec![KvWrite::Delete { key: marker(spared) }]));
        }
        if self.retry_at.is_some_and(|moment| now < moment) {
            return None;
        }
        let is_prunable = |node: &&ListedNode| match node.manager {
            None => true,
            // Once it is demoted, Docker takes it out of the Raft group.
            Some(_) => node.is_promoted && keeps_quorum(node, nodes),
        };
        let node = nodes.iter().filter(is_due).find(is_prunable)?;
        let value = Secret::new(format!(r#"{{"version":{}}}"#, records::VERSION));
        Some(match keys.set(marker(node), value) {
            Some(mark) => Action::WriteKeys(vec![mark]),
            None if node.is_promoted => Action::Demote(node.id.clone()),
            None => Action::Remove(node.id.clone()),
        })
    }

    pub fn node_changed(&mut self, outcome: Result<(), Problem>, now: Instant) {
        self.retry_at = outcome.is_err().then_some(now + RETRY);
        self.step_problem = outcome.err();
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.hosts_problem.clone().into_iter().chain(self.step_problem.clone())
    }
}

/// Whether the managers that answer are a majority of those that would be left.
fn keeps_quorum(leaving: &ListedNode, nodes: &[ListedNode]) -> bool {
    let left = || nodes.iter().filter(|node| node.manager.is_some() && node.id != leaving.id);
    left().filter(|node| node.is_live_manager()).count() * 2 > left().count()
}
