//! What has been true in the model, and for long enough that rejoin cannot have missed it.

use std::collections::{BTreeMap, BTreeSet};

use rejoin::agents::swarm::logic::records;
use rejoin::model::Health;

use super::{LONG_POLL, LOOK, RACE, SIGN_GAP};
use crate::harness::Ms;
use crate::harness::consul::Behaviour;
use crate::swarm::docker::{HostId, Machine, NodeId, SwarmId, node_id, number};
use crate::swarm::host::SERVICE;
use crate::swarm::world::World;

/// Since when a condition has held.
#[derive(Clone, Copy, Default)]
pub struct Spell(Option<Ms>);

impl Spell {
    pub fn has_lasted(self, span: Ms, now: Ms) -> bool {
        self.0.is_some_and(|since| now > since + span)
    }

    /// Says whether it had held for `span` until now, whether or not it `holds` from now on.
    fn update(&mut self, holds: bool, span: Ms, now: Ms) -> bool {
        let has_lasted = self.has_lasted(span, now);
        self.0 = holds.then(|| self.0.unwrap_or(now));
        has_lasted
    }
}

/// The last moment of a condition that had held for longer than [`RACE`].
#[derive(Clone, Copy, Default)]
pub struct LastSeen {
    spell: Spell,
    pub at: Option<Ms>,
}

impl LastSeen {
    fn update(&mut self, holds: bool, now: Ms) {
        if self.spell.update(holds, RACE, now) {
            self.at = Some(now);
        }
    }

    pub fn is_within(self, span: Ms, now: Ms) -> bool {
        self.at.is_some_and(|at| now <= at + span)
    }
}

/// What a manager's rejoin has had the chance to learn of the name's present owner.
#[derive(Clone, Copy, Default)]
pub struct Acquaintance {
    reads_its_name: Spell,
    sees_it_live: Spell,
    pub knows_its_name: bool,
    pub saw_it_live: bool,
}

#[derive(Clone, Default)]
pub struct HostFacts {
    swarm: Option<SwarmId>,
    pub on: LastSeen,
    /// A manager that it knows answers as its swarm.
    pub answered: LastSeen,
    pub owner: Acquaintance,
    /// It is a working manager of the name's owner, and nothing keeps its rejoin from saying so.
    pub publishes: Spell,
    /// The manager that its history has named. Nothing else can say so while Docker is stopped.
    saved_as: Option<NodeId>,
    /// When a manager of its swarm last ran.
    pub proven_at: Option<Ms>,
    has_live_manager: bool,
    pub is_becoming_a_manager: bool,
    pub joined_at: Option<Ms>,
}

#[derive(Clone, Default)]
pub struct SwarmFacts {
    pub answered: LastSeen,
    /// A manager of it is locked or restarting, and nothing keeps its rejoin from saying so.
    pub showed_life: LastSeen,
    pub passes: Spell,
    /// Its managers had the chance to leave this time in Consul, which has not lost it since.
    pub recorded_life_at: Option<Ms>,
    pub was_published: bool,
}

#[derive(Default)]
pub struct Facts {
    pub hosts: Vec<HostFacts>,
    pub swarms: Vec<SwarmFacts>,
    /// The last swarm that the keys named, even if they have been lost since.
    pub owner: Option<SwarmId>,
    /// `owner` has not changed.
    pub has_same_owner: Spell,
    /// The `cluster` key exists.
    pub is_named: Spell,
    /// The operator's handovers that have yet to happen.
    pub handed_to: Vec<SwarmId>,
    /// The nodes that Consul has a record of removal for, or had.
    pub published_removals: BTreeSet<NodeId>,
    /// When a leader last marked each node for a prune.
    pub marked_at: BTreeMap<NodeId, Ms>,
    /// When the lock was last taken, and by whom, unless it has been released since.
    pub lock: Option<(HostId, Ms)>,
    /// When Consul last began or ended a fault.
    pub consul_fault_at: Option<Ms>,
    /// The same, for a fault that looks like a sound answer or a quiet long poll.
    pub misled_at: Option<Ms>,
    pub wiped_at: Option<Ms>,
}

fn misleads(behaviour: Behaviour) -> bool {
    matches!(behaviour, Behaviour::Frozen | Behaviour::Empty)
}

impl World {
    /// The swarm that the keys name.
    pub(super) fn published_owner(&self) -> Option<SwarmId> {
        self.facts.owner.filter(|_| self.facts.is_named.0.is_some())
    }

    pub(super) fn set_owner(&mut self, owner: Option<SwarmId>) {
        self.update_facts();
        let facts = &mut self.facts;
        facts.is_named.update(owner.is_some(), 0, self.now);
        if let Some(new) = owner.filter(|new| facts.owner != Some(*new)) {
            (facts.owner, facts.swarms[new].was_published) = (owner, true);
            facts.has_same_owner = Spell(Some(self.now));
            for host in &mut facts.hosts {
                (host.owner, host.publishes) = Default::default();
            }
        }
        self.update_facts();
    }

    /// Call it just before Consul loses its keys.
    pub(in crate::swarm) fn note_wipe(&mut self) {
        self.set_owner(None);
        (self.facts.wiped_at, self.facts.lock) = (Some(self.now), None);
        for swarm in &mut self.facts.swarms {
            (swarm.recorded_life_at, swarm.passes) = Default::default();
        }
    }

    pub(in crate::swarm) fn note_history(&mut self, host: HostId) {
        let saved = self.hosts[host].history.as_ref().and_then(|it| it.manager.as_ref());
        let saved_as = saved.map(|manager| number(&manager.node));
        if saved_as.is_some() && saved_as != self.facts.hosts[host].saved_as {
            self.facts.hosts[host].saved_as = saved_as;
            self.update_facts();
        }
    }

    pub(super) fn was_wiped_since(&self, moment: Ms) -> bool {
        self.facts.wiped_at.is_some_and(|at| at >= moment)
    }

    /// Whether a watch may have missed something in the last `span`.
    pub(super) fn was_consul_late_within(&self, span: Ms) -> bool {
        !self.consul.has_leader()
            || self.facts.consul_fault_at.is_some_and(|at| self.now < at + LONG_POLL + span)
    }

    /// Whether a watch may have missed something in the last `span`, with no error to show it.
    pub(super) fn was_consul_misleading_within(&self, span: Ms) -> bool {
        misleads(self.consul.behaviour())
            || self.facts.misled_at.is_some_and(|at| self.now < at + LONG_POLL + span)
    }

    /// Call it just before Consul begins or ends a fault.
    pub(in crate::swarm) fn note_behaviour(&mut self) {
        self.facts.consul_fault_at = Some(self.now);
        if misleads(self.consul.behaviour()) {
            self.facts.misled_at = Some(self.now);
        }
    }

    pub(super) fn record_of(&self, node: NodeId) -> Option<records::NodeRecord> {
        records::decode(&self.consul.data().value(&records::node_key(SERVICE, &node_id(node)))?)
    }

    pub(in crate::swarm) fn update_facts(&mut self) {
        self.facts.hosts.resize(self.hosts.len(), HostFacts::default());
        self.facts.swarms.resize(self.dockers.swarms.len(), SwarmFacts::default());
        (0..self.dockers.swarms.len()).for_each(|swarm| self.update_swarm(swarm));
        (0..self.hosts.len()).for_each(|host| self.update_host(host));
    }

    fn can_write(&self, host: HostId) -> bool {
        self.hosts[host].may_act() && self.consul.has_leader()
    }

    fn update_swarm(&mut self, swarm: SwarmId) {
        let (mut answers, mut shows_life, mut passes) = (false, false, false);
        for entry in self.dockers.swarms[swarm].nodes.iter().filter(|entry| entry.is_in_raft) {
            let machine = &self.dockers.machines[entry.host];
            if machine.managed() != Some(swarm) {
                continue;
            }
            let knows_itself = self.facts.hosts[entry.host].saved_as == Some(entry.id);
            answers |= machine.runs() && !machine.is_cut_off;
            shows_life |= !machine.runs() && knows_itself && self.can_write(entry.host);
            let id = format!("{SERVICE}-{}", node_id(entry.id));
            let listed = self.consul.data().instances.get(&id);
            passes |= listed.is_some_and(|it| it.health == Health::Passing);
        }
        let (is_kept, now) = (!self.was_wiped_since(self.now.saturating_sub(RACE)), self.now);
        let facts = &mut self.facts.swarms[swarm];
        facts.answered.update(answers, now);
        facts.showed_life.update(shows_life, now);
        facts.passes.update(passes, 0, now);
        if facts.showed_life.at == Some(now) && is_kept {
            facts.recorded_life_at = Some(now - SIGN_GAP);
        }
    }

    fn update_host(&mut self, host: HostId) {
        let (now, machine) = (self.now, &self.dockers.machines[host]);
        let (swarm, disk) = (machine.swarm(), &self.hosts[host].disk);
        let is_working = self.dockers.led_from(host).is_some() && self.can_write(host);
        let can_learn = is_working
            && self.published_owner().is_some()
            && !disk.is_broken
            && disk.hung_until <= now;
        let owner = self.facts.owner.map(|owner| &self.facts.swarms[owner]);
        let owner_lives =
            owner.is_some_and(|it| it.answered.spell.0.or(it.showed_life.spell.0).is_some());
        let is_live = |it: &Machine| it.runs() && it.managed() == swarm;
        let has_live_manager = swarm.is_some() && self.dockers.machines.iter().any(is_live);
        let is_owner = swarm.is_some() && swarm == self.facts.owner;
        let is_kept = !self.was_wiped_since(now.saturating_sub(LOOK));

        let facts = &mut self.facts.hosts[host];
        if std::mem::replace(&mut facts.swarm, swarm) != swarm {
            (facts.answered, facts.publishes) = Default::default();
            let knows_its_name = facts.owner.knows_its_name;
            facts.owner = Acquaintance { knows_its_name, ..Acquaintance::default() };
        }
        if std::mem::replace(&mut facts.has_live_manager, has_live_manager) || has_live_manager {
            facts.proven_at = Some(now);
        }
        facts.on.update(machine.is_on, now);
        facts.answered.update(self.dockers.answering_managers(host).next().is_some(), now);
        let owner = &mut facts.owner;
        owner.knows_its_name |= owner.reads_its_name.update(can_learn, LOOK, now);
        owner.saw_it_live |= owner.sees_it_live.update(can_learn && owner_lives, LOOK, now);
        if facts.publishes.update(is_working && is_owner, LOOK, now) && is_kept {
            let recorded = &mut self.facts.swarms[swarm.unwrap()].recorded_life_at;
            // Another manager's late write can put back a slightly older time.
            *recorded = self.hosts[host].started_at.checked_sub(RACE).max(*recorded);
        }
    }
}

impl HostFacts {
    pub fn had_a_live_manager_within(&self, span: Ms, now: Ms) -> bool {
        self.has_live_manager || self.proven_at.is_some_and(|at| now <= at + span)
    }
}
