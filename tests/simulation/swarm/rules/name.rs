//! Which swarm may have the service's name, and write under it.

use rejoin::agents::swarm::logic::records;

use super::RACE;
use crate::harness::{Checked, Rule, require};
use crate::swarm::docker::{HostId, SwarmId, number};
use crate::swarm::host::SERVICE;
use crate::swarm::world::World;

impl World {
    /// Whether every host sees a passing manager of this swarm, or knows that it cannot see.
    fn plainly_passes(&self, swarm: SwarmId) -> bool {
        let is_hidden = self.consul.is_stream_frozen() || self.was_consul_misleading_within(0);
        !is_hidden && self.facts.swarms[swarm].passes.has_lasted(RACE, self.now)
    }

    /// Call it after `host` has written the `cluster` key.
    pub(super) fn check_claim(&mut self, host: HostId) -> Checked {
        let value = self.consul.data().value(&records::cluster_key(SERVICE)).unwrap();
        let new = number(&records::decode::<records::Cluster>(&value).unwrap().id);
        self.update_facts();
        if let Some(old) = self.facts.owner.filter(|old| *old != new) {
            self.check_takeover(host, old, new)?;
        }
        self.set_owner(Some(new));
        Ok(())
    }

    fn check_takeover(&mut self, host: HostId, old: SwarmId, new: SwarmId) -> Checked {
        if let Some(place) = self.facts.handed_to.iter().position(|swarm| *swarm == new) {
            self.facts.handed_to.remove(place);
            self.log.handovers += 1;
            return Ok(());
        }
        // An operator may create a swarm by hand, and it takes a name that has no trace of an owner.
        let is_unused = self.setup.bootstrap_expect.is_none()
            && self.published_owner().is_none()
            && !self.plainly_passes(old)
            && !self.facts.hosts[host].knows_the_owner;
        self.log.forgotten_owners += 1;
        require(is_unused, Rule::OneOwner, "took the name without the operator's word", self.now)
    }

    /// Call it after `host` has replaced or deleted a key.
    pub(super) fn check_overwrite(&self, host: HostId) -> Checked {
        let Some(own) = self.dockers.machines[host].swarm() else { return Ok(()) };
        let first = self.dockers.swarms[own].cluster;
        // With no other manager in sight, this is how a swarm recovers from a lost quorum.
        let is_rival = own != first && self.plainly_passes(first);
        require(
            !is_rival,
            Rule::ForcedSideWritesNothing,
            "the forced side overwrote a key",
            self.now,
        )
    }
}
