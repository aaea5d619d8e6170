//! Which nodes may be pruned, and which may be published as removed.

use rejoin::agents::swarm::logic::records::{self, NodeState};

use crate::harness::{Checked, Rule, require};
use crate::swarm::docker::{Entry, NodeId, Removal, SwarmId, node_id};
use crate::swarm::host::SERVICE;
use crate::swarm::world::World;

impl World {
    /// Call it when a demotion or a removal reaches Docker.
    pub(in crate::swarm) fn check_prune(&mut self, swarm: SwarmId, node: &Entry) -> Checked {
        self.update_facts();
        let (now, on) = (self.now, self.facts.hosts[node.host].on);
        let votes = self.dockers.swarms[swarm].quorum.contains(&node.host) && on.is_within(0, now);
        let keeps_quorum = !votes || self.can_spare(node.host);
        require(keeps_quorum, Rule::KeepsQuorum, "a prune would have cost the quorum", now)?;
        let is_gone = self.setup.prune_after.is_some_and(|span| !on.is_within(span - 1, now));
        let is_allowed = is_gone || self.is_replaced(swarm, node);
        require(is_allowed, Rule::PrunesOnlyTheGone, "pruned a host that was not gone", now)
    }

    /// Its host has joined this swarm again as a new node, and no machine can come back as this one.
    fn is_replaced(&self, swarm: SwarmId, node: &Entry) -> bool {
        let mut identities = self.dockers.machines.iter().filter_map(|it| it.identity());
        let is_newer = |other: &Entry| other.host == node.host && other.id > node.id;
        self.setup.prune_after.is_some()
            && self.dockers.swarms[swarm].nodes.iter().any(is_newer)
            && !identities.any(|it| it.node == node.id)
    }

    /// Docker does not say who removed a node, so an operator who overtakes a prune cannot be told
    /// from it.
    pub(super) fn was_being_pruned(&self, node: NodeId) -> bool {
        self.facts.marked_at.contains_key(&node)
    }

    /// Call it after a manager has written this node's record.
    pub(super) fn check_record(&mut self, node: NodeId) -> Checked {
        let Some(record) = self.record_of(node).filter(|it| it.state == NodeState::Removed) else {
            return Ok(());
        };
        let is_true = match (self.dockers.removed.get(&node), record.pruned) {
            (None, _) => false,
            (Some(Removal::ByOperator), false) | (Some(Removal::Pruned), true) => true,
            (Some(Removal::ByOperator), true) => self.was_being_pruned(node),
            (Some(Removal::Pruned), false) => self.is_marked(node) || self.has_lost_mark(node),
        };
        self.facts.published_removals.insert(node);
        let what = "published a removal that there was not";
        require(is_true, Rule::RecordsOnlyRealRemovals, what, self.now)
    }

    /// The next round then corrects the record.
    fn is_marked(&self, node: NodeId) -> bool {
        self.consul.data().keys.contains_key(&records::pruning_key(SERVICE, &node_id(node)))
    }

    /// Only Consul knew that it was a prune, so its host must now stay out like a removed one.
    pub(super) fn has_lost_mark(&self, node: NodeId) -> bool {
        self.facts.marked_at.get(&node).is_some_and(|at| self.was_wiped_since(*at))
    }
}
