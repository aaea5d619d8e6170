//! The invariants. They judge by what is true in the model, never by what rejoin believes.

mod bootstrap;
mod convergence;
mod facts;
mod leaves;
mod name;
mod nodes;

pub use facts::Facts;
use rejoin::agents::swarm::logic::{JoinAction, records};
use rejoin::consul::kv;
use rejoin::model::Reason;

use super::docker::{HostId, number};
use super::executor::{CHECK_TTL, PROBE_TIMEOUT, SLOWEST_READ};
use super::host::SERVICE;
use super::saboteur::{Action, ManagerAction, WorkerAction};
use super::world::World;
use crate::harness::timeline::MAX_DELAY;
use crate::harness::{Checked, Ms, Rule, SECOND, require};

// Whatever a host knows is a little old, and no design can change that.

/// Something may change after the last look that an action rests on. A look repeats after 2 s, and
/// each of the calls from there to the action may be late in both directions.
const RACE: Ms = 2 * SECOND + PROBE_TIMEOUT + 4 * MAX_DELAY;
/// A manager that starts must also read its node first, and afterwards save what it has learnt.
const LOOK: Ms = RACE + 2 * MAX_DELAY;
/// A worker learns that its managers are gone when their check runs out, and then from a probe.
const DEATH_UNNOTICED: Ms = CHECK_TTL + 10 * SECOND + PROBE_TIMEOUT + 4 * MAX_DELAY;
/// A frozen Consul, or one whose index fell, shows nothing until the long poll ends.
const LONG_POLL: Ms = 65 * SECOND;

impl World {
    /// Call it when rejoin asks for the action.
    pub(super) fn check_action(&mut self, host: HostId, action: &Action) -> Checked {
        let is_still = !(self.hosts[host].disk.is_paused && action.is_a_change());
        require(is_still, Rule::StillWhilePaused, "acted while paused", self.now)?;
        match action {
            Action::Manager(ManagerAction::Init) => self.check_init(host),
            Action::Manager(ManagerAction::Join(JoinAction::Join { .. }))
            | Action::Worker(WorkerAction::Join(JoinAction::Join { .. })) => {
                let is_member =
                    self.facts.hosts[host].member.has_lasted(RACE + SLOWEST_READ, self.now);
                require(!is_member, Rule::KeepsItsId, "joined a node that is in a swarm", self.now)
            }
            _ => Ok(()),
        }
    }

    /// Call it after `host` has changed a key.
    pub(super) fn check_write(&mut self, host: HostId, key: &str, before: kv::Value) -> Checked {
        if key.starts_with(&records::roster_prefix(SERVICE)) {
            self.note_roster(key, before);
            return Ok(());
        }
        let name = key.strip_prefix(&records::prefix(SERVICE)).unwrap_or(key);
        let (folder, id) = name.split_once('/').unwrap_or((name, ""));
        if before.is_some() {
            self.check_overwrite(host)?;
        }
        match folder {
            "cluster" => self.check_claim(host),
            "nodes" => self.check_record(number(id)),
            "pruned" if before.is_none() => {
                self.facts.marked_at.insert(number(id), self.now);
                Ok(())
            }
            "pruned" if !self.dockers.removed.contains_key(&number(id)) => {
                self.facts.marked_at.remove(&number(id));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_status(&self, id: HostId) -> Checked {
        let (host, now) = (&self.hosts[id], self.now);
        if host.state().is_ready() {
            let is_late =
                self.consul.is_stream_frozen() || self.was_consul_late_within(DEATH_UNNOTICED);
            let allowance = DEATH_UNNOTICED + if is_late { LONG_POLL } else { 0 };
            let is_proven = self.facts.hosts[id].had_a_live_manager_within(allowance, now);
            require(is_proven, Rule::JoinedMeansProven, "reported joined without evidence", now)?;
        }
        for problem in host.problems() {
            let node = || Some(number(host.daemon.as_ref()?.status.node_id.as_ref()?));
            let is_true = match problem.reason {
                Reason::NodeRemoved => {
                    node().is_some_and(|it| self.dockers.removed.contains_key(&it))
                }
                Reason::DuplicateNode => {
                    node().is_some_and(|it| self.dockers.hosts_of(it).count() > 1)
                }
                _ => true,
            };
            let what = "reported a removal or a clone that there was not";
            require(is_true, Rule::ReportsOnlyWhatHappened, what, now)?;
        }
        Ok(())
    }
}
