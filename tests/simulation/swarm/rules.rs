//! The invariants. They judge by what is true in the model, never by what rejoin believes.

use rejoin::agents::swarm::logic::records;
use rejoin::agents::swarm::worker::logic as worker;
use rejoin::model::{Reason, Selector, State};

use super::docker::{HostId, SwarmId};
use super::executor::{CHECK_TTL, PROBE_TIMEOUT};
use super::sabotage::Action;
use super::world::{Host, SERVICE, TOKEN_KEY, World};
use crate::harness::timeline::MAX_DELAY;
use crate::harness::{Checked, Ms, Rule, SECOND, require};

// What rejoin knows is always a little old. These are the only allowances.

/// A manager may come back after the last probe that a leave or a takeover rests on. The probe
/// repeats after 2 s, and each of the calls from there to the action may be late in both directions.
const PROBE_RACE: Ms = 2 * SECOND + PROBE_TIMEOUT + 4 * MAX_DELAY;
/// A worker learns that its managers are gone when their check runs out, and then from a probe.
const DEATH_UNNOTICED: Ms = CHECK_TTL + 10 * SECOND + PROBE_TIMEOUT + 4 * MAX_DELAY;
/// A frozen Consul, or one whose index fell, shows nothing until the long poll ends.
const LONG_POLL: Ms = 65 * SECOND;

impl World {
    /// A manager of it answers, and has for longer than rejoin could miss.
    fn plainly_lives(&self, swarm: SwarmId) -> bool {
        self.dockers.live_managers(swarm).any(|since| self.now > since + PROBE_RACE)
    }

    pub(super) fn check_action(&self, host: HostId, action: &Action) -> Checked {
        let changes = matches!(
            action,
            Action::Worker(worker::Action::Join { .. } | worker::Action::Leave { .. })
        );
        require(
            !(changes && self.hosts[host].disk.is_paused),
            Rule::StillWhilePaused,
            "acted while paused",
            self.now,
        )
    }

    /// Call it just before Docker leaves.
    pub(super) fn check_leave(&mut self, host: HostId) -> Checked {
        let Some(swarm) = self.dockers.machines[host].swarm() else {
            self.log.cleared_joins += 1;
            return Ok(());
        };
        self.log.leaves += 1;
        require(
            self.setup.allow_leave,
            Rule::RestartsSparingly,
            "left without allow_leave",
            self.now,
        )?;
        require(
            !self.plainly_lives(swarm),
            Rule::NoLeaveOfALiveSwarm,
            "left a swarm that lives",
            self.now,
        )
    }

    /// The swarm that the keys name.
    pub(super) fn published_owner(&self) -> Option<SwarmId> {
        let cluster: records::Cluster =
            records::decode(&self.consul.data().value(&records::cluster_key(SERVICE))?)?;
        cluster.id.strip_prefix("swarm")?.parse().ok()
    }

    /// Call it after `host` has written keys.
    pub(super) fn check_owner(&mut self, host: HostId) -> Checked {
        let Some(new) = self.published_owner() else { return Ok(()) };
        let Some(old) = self.owner.replace(new).filter(|old| *old != new) else { return Ok(()) };
        self.log.takeovers += 1;
        // When Consul has lost the key, a process that never read it cannot know of an owner.
        let could_know = self.hosts[host].owner_seen == Some(old);
        require(
            !(could_know && self.plainly_lives(old)),
            Rule::OneOwner,
            "took the name of a swarm that lives",
            self.now,
        )
    }

    pub(super) fn check_status(&mut self, host: HostId) -> Checked {
        let swarm = self.dockers.machines[host].swarm();
        let Host { daemon, proven_at, .. } = &mut self.hosts[host];
        if swarm.is_some_and(|swarm| self.dockers.live_managers(swarm).next().is_some()) {
            *proven_at = Some(self.now);
        }
        let is_consul_late = self.consul.is_stream_frozen()
            || self.consul_fault_at.is_some_and(|at| self.now < at + LONG_POLL + DEATH_UNNOTICED);
        let allowance = DEATH_UNNOTICED + if is_consul_late { LONG_POLL } else { 0 };
        let has_evidence = proven_at.is_some_and(|at| self.now <= at + allowance);
        let is_honest = has_evidence || !daemon.as_ref().unwrap().status.state.is_ready();
        require(is_honest, Rule::JoinedMeansProven, "reported joined without evidence", self.now)
    }

    /// One live swarm has the keys, and only its managers pass.
    pub(super) fn has_one_owner(&self) -> bool {
        let Some(owner) = self.published_owner() else { return false };
        let passing = Selector::new(SERVICE).select(&self.consul.data().catalog()).healthy;
        self.consul.data().value(TOKEN_KEY) == Some(self.dockers.token(owner).secret)
            && !passing.is_empty()
            && passing.addresses().all(|manager| self.dockers.manager_at(manager) == Some(owner))
    }

    /// It is in the owner's swarm and says so, or it may not leave another and says that.
    pub(super) fn is_settled(&self, worker: HostId) -> bool {
        let status = &self.hosts[worker].daemon.as_ref().unwrap().status;
        let Some(swarm) = self.dockers.machines[worker].swarm() else { return false };
        if Some(swarm) == self.published_owner() {
            return status.state == State::Joined;
        }
        let must_stay = !self.setup.allow_leave || self.plainly_lives(swarm);
        must_stay && status.problems.iter().any(|problem| problem.reason == Reason::WrongCluster)
    }
}
