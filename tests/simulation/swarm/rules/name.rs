//! Which swarm may have the service's name, and write under it.

use std::time::Duration;

use rejoin::agents::swarm::logic::records;
use rejoin::model::time::secs;

use super::{LOOK, RACE, SIGN_GAP};
use crate::harness::{Checked, Ms, Rule, require};
use crate::swarm::docker::{HostId, SwarmId, number, wall_time};
use crate::swarm::host::SERVICE;
use crate::swarm::world::World;

/// A successor's rejoin may start this long after its swarm was created.
const SUCCESSOR_MAX_AGE: Duration = secs(120);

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
        // A host that crashed before it deleted the key leaves the operator's order standing.
        let order = self.consul.data().value(&records::handover_key(SERVICE));
        if order.is_some_and(|order| number(order.expose()) == new) {
            self.log.repeated_handovers += 1;
            return Ok(());
        }
        // With the key lost and no manager passing, a host that never read the key sees a free name.
        let is_forgotten = self.published_owner().is_none() && !self.plainly_passes(old);
        if is_forgotten && !self.facts.hosts[host].owner.knows_its_name {
            self.log.forgotten_owners += 1;
            let is_at_work =
                self.facts.hosts.iter().any(|it| it.publishes.has_lasted(LOOK, self.now));
            if self.dockers.raft_members(old).count() == 1 && !is_at_work {
                self.log.split_foundings.push([old, new]);
            }
            return Ok(());
        }
        self.log.takeovers += 1;
        let (now, dead_after, owner) = (self.now, self.setup.dead_after, &self.facts.swarms[old]);
        require(!self.setup.bootstrap, Rule::PublishesOneSwarm, "published a second swarm", now)?;
        let lives = owner.answered.is_within(0, now) || owner.showed_life.is_within(0, now);
        require(!lives, Rule::OneOwner, "took the name of a swarm that lives", now)?;
        let is_early = owner.answered.is_within(dead_after - 1, now)
            || owner.showed_life.is_within(dead_after - SIGN_GAP, now);
        require(!is_early, Rule::WaitsForDeadAfter, "took the name before dead_after", now)?;
        let is_stray = self.is_known_stray(host, old, new);
        require(!is_stray, Rule::NoStrayTakesTheName, "a stray swarm took the name", now)
    }

    /// Whether `new` existed while `old` was alive, and anything could show that. Nothing can if
    /// `new` is young, its rejoin did not look in that time, and `old` had no cause to write.
    fn is_known_stray(&self, host: HostId, old: SwarmId, new: SwarmId) -> bool {
        let (created_at, owner) = (self.dockers.swarms[new].created_at, &self.facts.swarms[old]);
        let is_after = |moment: Option<Ms>, other| moment.is_some_and(|at| wall_time(at) > other);
        self.facts.hosts[host].owner.saw_it_live
            || is_after(owner.recorded_life_at, created_at)
            || is_after(owner.answered.at, created_at + SUCCESSOR_MAX_AGE)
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
