//! The state that every schedule must reach once its faults have ended.

use rejoin::model::{Health, Reason, State};

use crate::harness::NEVER;
use crate::swarm::docker::{HostId, Identity, Removal, SwarmId, address};
use crate::swarm::host::TOKEN_KEY;
use crate::swarm::world::World;

impl World {
    fn hosts_that_are_on(&self) -> impl Iterator<Item = HostId> {
        (0..self.hosts.len()).filter(|host| self.dockers.machines[*host].is_on)
    }

    pub(in crate::swarm) fn has_converged(&self) -> bool {
        self.published_owner().is_some_and(|owner| {
            self.hosts_that_are_on().all(|host| self.is_settled(host, owner))
                && self.is_published(owner)
        })
    }

    /// The keys have its token, and exactly its managers pass.
    fn is_published(&self, owner: SwarmId) -> bool {
        let (data, swarm) = (self.consul.data(), &self.dockers.swarms[owner]);
        let passing = || data.instances.values().filter(|it| it.health == Health::Passing);
        let passes = |host: &HostId| {
            passing().any(|it| it.service_address.host() == Some(&address(*host).host))
        };
        data.value(TOKEN_KEY).as_ref() == Some(&swarm.worker_token.secret)
            && !swarm.quorum.is_empty()
            && swarm.quorum.iter().all(passes)
            && passing().count() == swarm.quorum.len()
    }

    /// It is in the owner's swarm and says so, or it must stay out and says why.
    fn is_settled(&self, id: HostId, owner: SwarmId) -> bool {
        let (host, setup) = (&self.hosts[id], self.setup);
        let Some(own) = self.dockers.machines[id].identity() else { return false };
        if let Some(removal) = self.dockers.removed.get(&own.node) {
            self.stays_removed(id, own, *removal)
        } else if own.swarm != owner {
            let must_stay = own.has_raft_data
                || !setup.allow_leave
                || self.dockers.answering_managers(id).next().is_some();
            must_stay && host.reports(Reason::WrongCluster)
        } else if !self.dockers.is_connected(id) {
            let must_stay = id < setup.first_worker || !(setup.restart || setup.allow_leave);
            must_stay && host.state() == State::NotJoined && !host.problems().is_empty()
        } else if self.dockers.hosts_of(own.node).count() > 1 {
            host.reports(Reason::DuplicateNode)
        } else {
            host.state() == State::Joined
        }
    }

    fn stays_removed(&self, id: HostId, own: Identity, removal: Removal) -> bool {
        // A node that came and went while no manager published never had a record.
        let Some(record) = self.record_of(own.node) else {
            return !self.hosts[id].state().is_ready() && !self.hosts[id].problems().is_empty();
        };
        let is_for_good = removal == Removal::ByOperator || self.has_lost_mark(own.node);
        is_for_good && !record.pruned && self.hosts[id].reports(Reason::NodeRemoved)
    }

    /// A manager to whose swarm the operator now hands the name: its owner is gone for good, and
    /// every manager waits for that.
    pub(in crate::swarm) fn awaits_a_handover(&self) -> Option<HostId> {
        let owner = self.facts.owner.filter(|_| self.changes.due() == NEVER)?;
        let mut managers =
            self.hosts_that_are_on().filter(|it| *it < self.setup.first_worker).peekable();
        let first = *managers.peek()?;
        let is_orphaned =
            self.dockers.swarms[owner].quorum.is_empty() || self.published_owner().is_none();
        let waits = |host: HostId| self.hosts[host].offer().is_some();
        (is_orphaned && managers.all(waits)).then_some(first)
    }

    /// How many managers and workers the name's owner has.
    pub(in crate::swarm) fn members(&self) -> (usize, usize) {
        let is_member = |host: &HostId| {
            self.dockers.machines[*host].swarm() == self.facts.owner
                && self.dockers.is_connected(*host)
        };
        let managers = self.facts.owner.map_or(0, |owner| self.dockers.raft_members(owner).count());
        let workers = self.hosts_that_are_on().filter(is_member);
        (managers, workers.filter(|host| self.dockers.machines[*host].managed().is_none()).count())
    }
}
