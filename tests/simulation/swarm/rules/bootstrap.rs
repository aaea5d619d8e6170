//! When a host may create the swarm, or join it as a manager.

use rejoin::agents::swarm::logic::records;

use super::{LOOK, RACE};
use crate::harness::{Checked, Ms, Rule, SECOND, require};
use crate::swarm::docker::HostId;
use crate::swarm::host::{Host, SERVICE};
use crate::swarm::world::World;

/// It outlasts the slowest join, so a lock that really expired overlaps with none.
const LOCK_EXPIRES_AFTER: Ms = 30 * SECOND;

impl World {
    /// Call it when rejoin asks for an init.
    pub(super) fn check_init(&mut self, host: HostId) -> Checked {
        self.update_facts();
        let (now, Host { history, disk, .. }) = (self.now, &self.hosts[host]);
        let has_trace = self.facts.is_named.has_lasted(RACE, now)
            || self.facts.hosts.iter().any(|other| other.publishes.has_lasted(LOOK, now))
            || history.as_ref().is_some_and(|history| history.name.is_some())
            || disk.saved_list.as_ref().is_some_and(|list| !list.servers.is_empty());
        require(!has_trace, Rule::InitsOnce, "created a swarm for a name that has had one", now)
    }

    /// Call it when Docker begins an init, or a join as a manager.
    pub(in crate::swarm) fn check_new_manager(&mut self, host: HostId) -> Checked {
        // A lock is gone with the keys, and its holder cannot call Docker back.
        let may_be_lost = self.was_wiped_since(self.now.saturating_sub(LOCK_EXPIRES_AFTER));
        let is_alone = !self.facts.hosts.iter().any(|other| other.is_becoming_a_manager);
        self.facts.hosts[host].is_becoming_a_manager = true;
        let what = "two hosts became managers at once";
        require(is_alone || may_be_lost, Rule::OneManagerAtATime, what, self.now)
    }

    /// Call it after `host` has written the lock.
    pub(super) fn check_lock(&mut self, host: HostId) -> Checked {
        let value = self.consul.data().value(&records::lock_key(SERVICE)).unwrap();
        let is_taken = records::decode::<records::Lock>(&value).unwrap().holder.is_some();
        let before = std::mem::replace(&mut self.facts.lock, is_taken.then_some((host, self.now)));
        let Some((_, since)) = before.filter(|(holder, _)| *holder != host) else { return Ok(()) };
        self.log.expired_locks += 1;
        let has_expired = self.now >= since + LOCK_EXPIRES_AFTER;
        // After it loses its state, Consul uses the same indexes again. A release that rests on an
        // earlier read can then pass the check-and-set on another host's lock.
        let may_be_late = !is_taken && self.was_wiped_since(self.now.saturating_sub(RACE));
        self.log.late_releases += usize::from(may_be_late && !has_expired);
        let what = "took a lock that was held";
        require(has_expired || may_be_late, Rule::OneManagerAtATime, what, self.now)
    }
}
