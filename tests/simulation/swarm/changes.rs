//! What can happen to the hosts: faults, and what an operator does.

use rejoin::agents::swarm::logic::records;
use rejoin::consul::KvWrite;
use rejoin::model::{Reason, Secret};

use super::docker::{Dockerd, HostId, Membership, Removal, cluster_id};
use super::host::SERVICE;
use super::world::World;
use crate::harness::consul::Behaviour;
use crate::harness::{Ms, SECOND};

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// The machine stops or starts, and rejoin and its Consul agent with it.
    Power(HostId, bool),
    /// Only rejoin is killed or started.
    Rejoin(HostId, bool),
    Docker(HostId, Dockerd),
    CutOff(HostId, bool),
    /// Joins hang in `pending`.
    JoinsStick(bool),
    Consul(Behaviour),
    LoseConsulKeys,
    LoseConsulState,
    FreezeStream,
    BrokenDisk(HostId, bool),
    /// Work on files hangs for this long.
    HungDisk(HostId, Ms),
    /// A reload of the config, which starts the target afresh.
    Reconfigure(HostId),
    Paused(HostId, bool),
    /// The managers leave their swarm, and make a new one at the same addresses.
    RecreateSwarm(&'static [HostId]),
    /// In this host's swarm.
    RotateToken(HostId),
    /// To this host's swarm.
    HandOver(HostId),
    /// `rejoin adopt swarm`
    Adopt(HostId),
    /// `docker node rm --force`, after a demotion if it needs one.
    Remove(HostId),
    /// Starts the first new manager, and retires the first old one when that is safe. Then it goes
    /// on with the rest.
    Replace {
        old: &'static [HostId],
        new: &'static [HostId],
        then_start: HostId,
    },
    ForceNewCluster(HostId),
    /// Once both sides report the two leaders, the operator gives this one up.
    EndSplit(HostId),
    /// With Docker's data folder.
    Clone {
        from: HostId,
        to: HostId,
    },
}

impl World {
    pub(super) fn apply(&mut self, change: Change) {
        self.trace(&change);
        let machines = &mut self.dockers.machines;
        match change {
            Change::Power(host, is_on) => self.switch(host, is_on),
            Change::Rejoin(host, true) => self.start_rejoin(host),
            Change::Rejoin(host, false) => self.kill_rejoin(host),
            Change::Docker(host, state) => machines[host].dockerd = state,
            Change::CutOff(host, is_cut_off) => machines[host].is_cut_off = is_cut_off,
            Change::JoinsStick(stick) => self.joins_stick = stick,
            Change::Consul(behaviour) => {
                self.note_behaviour();
                self.consul.behave(behaviour);
            }
            Change::LoseConsulKeys => {
                self.note_wipe();
                self.consul.lose_keys();
            }
            Change::LoseConsulState => {
                self.note_wipe();
                self.consul.lose_state();
                (self.facts.consul_fault_at, self.facts.misled_at) =
                    (Some(self.now), Some(self.now));
            }
            Change::FreezeStream => self.consul.freeze_stream(),
            Change::BrokenDisk(host, is_broken) => self.hosts[host].disk.is_broken = is_broken,
            Change::HungDisk(host, span) => self.hosts[host].disk.hung_until = self.now + span,
            // The loop takes the turn that these cause.
            Change::Reconfigure(_) | Change::Adopt(_) => {}
            Change::Paused(host, is_paused) => self.hosts[host].disk.is_paused = is_paused,
            Change::RecreateSwarm(hosts) => drop(self.dockers.init(hosts)),
            Change::RotateToken(host) => {
                let swarm = machines[host].swarm().unwrap();
                self.dockers.rotate_token(swarm)
            }
            Change::HandOver(host) => self.hand_over(host),
            Change::Remove(host) => drop(self.remove(host)),
            Change::Replace { old, new, then_start } => self.replace(old, new, then_start),
            Change::ForceNewCluster(host) => self.dockers.force_new_cluster(host),
            Change::EndSplit(host) => self.end_split(host),
            Change::Clone { from, to } => {
                machines[to].membership = machines[from].membership;
                machines[to].known_managers = machines[from].known_managers.clone();
                self.switch(to, true);
            }
        }
        self.settle();
        self.wake_watches();
    }

    fn switch(&mut self, host: HostId, is_on: bool) {
        let machine = &mut self.dockers.machines[host];
        machine.is_on = is_on && !self.hosts[host].is_retired;
        if machine.is_on {
            return self.start_rejoin(host);
        }
        // Docker forgets a join or an init that has yet to give it an identity.
        if machine.membership == Membership::Pending {
            machine.membership = Membership::None;
        }
        self.cut_power(host);
    }

    fn hand_over(&mut self, host: HostId) {
        if let Some(swarm) = self.dockers.machines[host].swarm()
            && self.consul.has_leader()
        {
            let (key, value) = (records::handover_key(SERVICE), Secret::new(cluster_id(swarm)));
            self.consul.write(KvWrite::Overwrite { key, value, flags: 0 });
            self.facts.handed_to.push(swarm);
        }
    }

    /// Whether the host's swarm has a quorum now, and would have one without that host.
    pub(super) fn can_spare(&self, host: HostId) -> bool {
        self.dockers.machines[host].swarm().is_some_and(|swarm| {
            let voters = self.dockers.swarms[swarm].quorum.iter().filter(|it| **it != host);
            voters.count() * 2 > self.dockers.raft_members(swarm).filter(|it| *it != host).count()
        })
    }

    /// Says whether Docker let the operator do it.
    fn remove(&mut self, host: HostId) -> bool {
        let own = self.dockers.machines[host].identity().filter(|_| self.can_spare(host));
        own.inspect(|own| self.dockers.remove(own.swarm, own.node, Removal::ByOperator)).is_some()
    }

    fn replace(&mut self, old: &'static [HostId], new: &'static [HostId], then_start: HostId) {
        let (Some(&leaving), Some(&coming)) = (old.first(), new.first()) else {
            return self.switch(then_start, true);
        };
        self.switch(coming, true);
        let is_done = self.dockers.led_from(coming).is_some() && self.remove(leaving);
        if is_done {
            self.hosts[leaving].is_retired = true;
            self.switch(leaving, false);
        }
        let (old, new) = (&old[usize::from(is_done)..], &new[usize::from(is_done)..]);
        self.changes.add(self.now + SECOND, Change::Replace { old, new, then_start });
    }

    fn end_split(&mut self, forced: HostId) {
        let own = self.dockers.machines[forced].identity().unwrap();
        let first = self.dockers.swarms[own.swarm].cluster;
        let majority = &self.dockers.swarms[first].quorum;
        let is_named = |host: &HostId| self.hosts[*host].reports(Reason::SeveralClusters);
        if majority.is_empty() || !majority.iter().chain([&forced]).all(is_named) {
            return self.changes.add(self.now + SECOND, Change::EndSplit(forced));
        }
        self.dockers.remove(first, own.node, Removal::ByOperator);
        let machine = &mut self.dockers.machines[forced];
        (machine.membership, machine.is_cut_off) = (Membership::None, false);
    }
}
