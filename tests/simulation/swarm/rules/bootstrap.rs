//! When a host may create the swarm, or join it as a manager.

use rejoin::agents::swarm::logic::records;

use rejoin::consul::kv;

use super::{LOOK, RACE};
use crate::harness::{Checked, Ms, Rule, SECOND, require};
use crate::swarm::docker::HostId;
use crate::swarm::host::Host;
use crate::swarm::world::World;

/// It outlasts the slowest join, so a turn that really expired overlaps with none.
const TURN_EXPIRES_AFTER: Ms = 30 * SECOND;

impl World {
    /// Call it when rejoin asks for an init.
    pub(super) fn check_init(&mut self, host: HostId) -> Checked {
        self.update_facts();
        let (now, Host { history, disk, .. }) = (self.now, &self.hosts[host]);
        let has_trace = self.facts.is_named.has_lasted(RACE, now)
            || self.facts.hosts.iter().any(|other| other.publishes.has_lasted(LOOK, now))
            || history.as_ref().is_some_and(|history| history.name.is_some())
            || disk.saved_list.as_ref().is_some_and(|list| !list.servers.is_empty());
        require(!has_trace, Rule::InitsOnce, "created a swarm for a name that has had one", now)?;
        // A host counts for a few beats after its last, and that may have arrived late.
        let present = self
            .facts
            .hosts
            .iter()
            .filter(|it| it.blank_at.is_some_and(|at| now <= at + 6 * SECOND + LOOK));
        let is_enough = Some(present.count()) >= self.setup.bootstrap_expect;
        require(is_enough, Rule::FoundsTogether, "too few blank managers created a swarm", now)
    }

    /// Call it when Docker begins an init, or a join as a manager.
    pub(in crate::swarm) fn check_new_manager(&mut self, host: HostId) -> Checked {
        // A turn is gone with the keys, and its holder cannot call Docker back.
        let may_be_lost = self.was_wiped_since(self.now.saturating_sub(TURN_EXPIRES_AFTER));
        let is_alone = !self.facts.hosts.iter().any(|other| other.is_becoming_a_manager);
        self.facts.hosts[host].is_becoming_a_manager = true;
        let what = "two hosts became managers at once";
        require(is_alone || may_be_lost, Rule::OneManagerAtATime, what, self.now)
    }

    /// Call it after a key of the roster has changed.
    pub(super) fn note_roster(&mut self, key: &str, before: kv::Value) {
        let wants_turn = |value: kv::Value| {
            value.is_some_and(|it| {
                records::decode::<records::RosterEntry>(&it).unwrap().holder.is_some()
            })
        };
        if wants_turn(self.consul.data().value(key)) {
            let last = self.facts.turn_taken_at.replace(self.now);
            self.log.expired_turns +=
                usize::from(last.is_some_and(|at| self.now >= at + TURN_EXPIRES_AFTER));
        } else if wants_turn(before) {
            self.facts.turn_taken_at = None;
        }
    }
}
