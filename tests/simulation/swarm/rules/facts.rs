//! What has been true in the model, and for long enough that rejoin cannot have missed it.

use std::collections::{BTreeMap, BTreeSet};

use rejoin::agents::swarm::logic::records;
use rejoin::model::Health;

use super::{LONG_POLL, LOOK, RACE};
use crate::harness::Ms;
use crate::harness::consul::Behaviour;
use crate::swarm::docker::{Entry, HostId, Machine, NodeId, SwarmId, node_id};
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

#[derive(Clone, Default)]
pub struct HostFacts {
    swarm: Option<SwarmId>,
    pub on: LastSeen,
    /// A manager that it knows answers as its swarm.
    pub answered: LastSeen,
    /// Its rejoin has had the chance to learn which swarm has the name now.
    pub knows_the_owner: bool,
    reads_the_name: Spell,
    /// It has an identity in a swarm.
    pub member: Spell,
    is_blank: bool,
    /// When it last was a manager's host that is in no swarm, and runs rejoin.
    pub blank_at: Option<Ms>,
    /// It is a working manager of the name's owner, and nothing keeps its rejoin from saying so.
    pub publishes: Spell,
    /// When a manager of its swarm last ran.
    pub proven_at: Option<Ms>,
    has_live_manager: bool,
    pub is_becoming_a_manager: bool,
    pub joined_at: Option<Ms>,
}

#[derive(Clone, Default)]
pub struct SwarmFacts {
    pub passes: Spell,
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
    /// When a host last asked for the turn, unless one has given it up since.
    pub turn_taken_at: Option<Ms>,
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
        if owner.is_some() && owner != facts.owner {
            facts.owner = owner;
            facts.has_same_owner = Spell(Some(self.now));
            for host in &mut facts.hosts {
                (host.knows_the_owner, host.reads_the_name, host.publishes) = Default::default();
            }
        }
        self.update_facts();
    }

    /// Call it just before Consul loses its keys.
    pub(in crate::swarm) fn note_wipe(&mut self) {
        self.set_owner(None);
        (self.facts.wiped_at, self.facts.turn_taken_at) = (Some(self.now), None);
        for swarm in &mut self.facts.swarms {
            swarm.passes = Spell::default();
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
        let passes = |entry: &Entry| {
            let listed =
                self.consul.data().instances.get(&format!("{SERVICE}-{}", node_id(entry.id)));
            self.dockers.machines[entry.host].managed() == Some(swarm)
                && listed.is_some_and(|it| it.health == Health::Passing)
        };
        let passes = self.dockers.swarms[swarm].nodes.iter().filter(|it| it.is_in_raft).any(passes);
        self.facts.swarms[swarm].passes.update(passes, 0, self.now);
    }

    fn update_host(&mut self, host: HostId) {
        let (now, machine) = (self.now, &self.dockers.machines[host]);
        let (swarm, disk) = (machine.swarm(), &self.hosts[host].disk);
        let is_working = self.dockers.led_from(host).is_some() && self.can_write(host);
        let can_learn = is_working
            && self.published_owner().is_some()
            && !disk.is_broken
            && disk.hung_until <= now;
        let is_live = |it: &Machine| it.runs() && it.managed() == swarm;
        let has_live_manager = swarm.is_some() && self.dockers.machines.iter().any(is_live);
        let is_owner = swarm.is_some() && swarm == self.facts.owner;
        let is_blank =
            swarm.is_none() && host < self.setup.first_worker && self.hosts[host].daemon.is_some();

        let facts = &mut self.facts.hosts[host];
        if std::mem::replace(&mut facts.swarm, swarm) != swarm {
            (facts.answered, facts.publishes, facts.member, facts.reads_the_name) =
                Default::default();
        }
        if std::mem::replace(&mut facts.has_live_manager, has_live_manager) || has_live_manager {
            facts.proven_at = Some(now);
        }
        facts.on.update(machine.is_on, now);
        facts.answered.update(self.dockers.answering_managers(host).next().is_some(), now);
        facts.knows_the_owner |= facts.reads_the_name.update(can_learn, LOOK, now);
        facts.publishes.update(is_working && is_owner, LOOK, now);
        facts.member.update(swarm.is_some(), 0, now);
        if std::mem::replace(&mut facts.is_blank, is_blank) || is_blank {
            facts.blank_at = Some(now);
        }
    }
}

impl HostFacts {
    pub fn had_a_live_manager_within(&self, span: Ms, now: Ms) -> bool {
        self.has_live_manager || self.proven_at.is_some_and(|at| now <= at + span)
    }
}
