//! When a node may leave its swarm, or have Docker restarted.

use rejoin::agents::swarm::logic::Cause;

use super::RACE;
use crate::harness::timeline::MAX_DELAY;
use crate::harness::{Checked, Rule, require};
use crate::swarm::docker::{HostId, Identity, Removal};
use crate::swarm::world::World;

impl World {
    /// Call it just before Docker leaves.
    pub(in crate::swarm) fn check_leave(&mut self, host: HostId, cause: Cause) -> Checked {
        self.update_facts();
        // Docker has no conditional leave, so a stuck join may finish after the last read of it.
        let has_crossed = cause == Cause::FailedJoin
            && self.facts.hosts[host].joined_at.is_some_and(|at| self.now <= at + 2 * MAX_DELAY);
        let Some(own) = self.dockers.machines[host].identity().filter(|_| !has_crossed) else {
            self.log.cleared_joins += 1;
            self.log.cleared_finished_joins += usize::from(has_crossed);
            return Ok(());
        };
        match self.dockers.removed.get(&own.node) {
            Some(Removal::ByOperator) if self.was_being_pruned(own.node) => return Ok(()),
            Some(Removal::Pruned) => {
                self.log.returns_after_a_prune += 1;
                return Ok(());
            }
            Some(Removal::ByOperator) => self.check_leave_after_removal(own)?,
            None => {}
        }
        require(!own.has_raft_data, Rule::NoForcedLeave, "forced a manager to leave", self.now)?;
        self.check_leave_of_a_worker(host, own)
    }

    fn check_leave_after_removal(&mut self, own: Identity) -> Checked {
        // Only Consul can tell a node of its removal while the swarm that removed it lacks the name.
        let has_name = self.facts.owner == Some(own.swarm)
            && self.facts.has_same_owner.has_lasted(RACE, self.now);
        let is_untold = !has_name
            && (self.facts.wiped_at.is_some()
                || !self.facts.published_removals.contains(&own.node));
        self.log.leaves_across_a_handover += usize::from(self.facts.owner == Some(own.swarm));
        require(is_untold, Rule::RemovedStaysOut, "left after an operator removed it", self.now)
    }

    fn check_leave_of_a_worker(&mut self, host: HostId, own: Identity) -> Checked {
        self.log.leaves += 1;
        let (now, dead_after) = (self.now, self.setup.dead_after);
        require(self.setup.allow_leave, Rule::RestartsSparingly, "left without allow_leave", now)?;
        let answered = self.facts.hosts[host].answered;
        require(!answered.is_within(0, now), Rule::NoLeaveOfALiveSwarm, "left a live swarm", now)?;
        let has_waited = !answered.is_within(dead_after - 1, now);
        require(has_waited, Rule::WaitsForDeadAfter, "left before dead_after", now)?;
        let is_repairable = self.setup.restart
            && self.facts.swarms[own.swarm].passes.has_lasted(RACE, now)
            && self.facts.owner == Some(own.swarm);
        require(!is_repairable, Rule::KeepsItsId, "left where a repair keeps its ID", now)
    }

    /// Call it just before Docker restarts.
    pub(in crate::swarm) fn check_restart(&mut self, host: HostId) -> Checked {
        self.update_facts();
        self.log.repairs += 1;
        require(
            self.setup.restart,
            Rule::RestartsSparingly,
            "restarted without restart",
            self.now,
        )?;
        let is_stranded = !self.facts.hosts[host].answered.is_within(0, self.now);
        require(
            is_stranded,
            Rule::LeaveHealthyAlone,
            "restarted a node that has a manager",
            self.now,
        )
    }
}
