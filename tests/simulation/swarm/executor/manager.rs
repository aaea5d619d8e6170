//! Carries out the actions that only a manager has.

use rejoin::agents::swarm::logic::{Action, Event, RosterSnapshot, SwarmSnapshot, records};
use rejoin::consul::{KeyAccess, KvEntry, KvWrite, Registration};
use rejoin::model::{Health, Instance, Problem, Reason};

use super::{Executed, Progress, Step};
use crate::harness::consul::{Behaviour, instance};
use crate::harness::{Ms, SECOND, Violation, problem};
use crate::swarm::docker::{HostId, Removal, hostname, number};
use crate::swarm::host::SERVICE;
use crate::swarm::world::World;

/// How long a registration passes without a renewal.
pub const CHECK_TTL: Ms = 10 * SECOND;
const CONSUL_TIMEOUT: Ms = 10 * SECOND;

impl World {
    pub(super) fn execute_for_manager(&mut self, host: HostId, action: Action) -> Executed {
        let (event, takes) = match action {
            Action::Demote(id) => (Event::NodeChanged(self.prune(host, &id, true)?), 0),
            Action::Remove(id) => (Event::NodeChanged(self.prune(host, &id, false)?), 0),
            Action::Init if self.become_pending(host) => {
                self.check_new_manager(host)?;
                return Ok((Progress::Next(Step::EndInit), self.time_in_docker()));
            }
            Action::Init => (Event::Initialised(Err(problem(Reason::ReloadFailed))), 0),
            action => {
                let is_frozen = self.consul.behaviour() == Behaviour::Frozen;
                let takes = if is_frozen { CONSUL_TIMEOUT } else { 0 };
                return Ok((self.call_consul(host, action)?, takes));
            }
        };
        Ok((Progress::Done(event), takes))
    }

    fn call_consul(&mut self, host: HostId, action: Action) -> Result<Progress, Violation> {
        let reachable = self.reach_consul();
        Ok(Progress::Done(match action {
            Action::ReadSwarm => match reachable {
                Ok(()) => {
                    let entries = self.published();
                    return Ok(Progress::Next(Step::ReadDocker(entries)));
                }
                Err(problem) => Event::SwarmRead(Err(problem)),
            },
            Action::WriteKeys(mut writes) => match self.write_key(host, writes.remove(0))? {
                Ok(true) if !writes.is_empty() => {
                    let rest = Action::WriteKeys(writes);
                    return Ok(Progress::Next(Step::Begin(rest)));
                }
                outcome => Event::KeysWritten(outcome.map(drop)),
            },
            Action::Register { registration, .. } => {
                Event::Registered(reachable.map(|()| self.register(host, registration)))
            }
            Action::Deregister(id) => {
                if reachable.is_ok() {
                    self.list(&id, None);
                }
                Event::Deregistered
            }
            Action::ReadHosts => {
                let live = (0..self.hosts.len()).filter(|it| self.dockers.machines[*it].is_on);
                let is_hidden = self.consul.behaviour() == Behaviour::Empty;
                let names = live.filter(|_| !is_hidden).map(hostname).collect();
                Event::HostsRead(reachable.map(|()| names))
            }
            Action::ReadRoster { seeks_traces } => {
                Event::RosterRead(reachable.map(|()| RosterSnapshot {
                    entries: self.keys_under(&records::roster_prefix(SERVICE)),
                    has_traces: seeks_traces && !self.published().is_empty(),
                }))
            }
            Action::WriteRoster(write) => {
                Event::RosterWritten(self.write_key(host, write)?.map(drop))
            }
            // This Consul has ACLs.
            Action::CheckTokenKeys(keys) => {
                Event::TokenKeysChecked(reachable.map(|()| vec![KeyAccess::Private; keys.len()]))
            }
            other => unreachable!("{other:?} is no call to Consul"),
        }))
    }

    pub(super) fn reach_consul(&self) -> Result<(), Problem> {
        self.consul.has_leader().then_some(()).ok_or_else(|| problem(Reason::ConsulUnreachable))
    }

    fn keys_under(&self, prefix: &str) -> Vec<KvEntry> {
        self.consul.data().under(prefix).cloned().collect()
    }

    /// Says whether it was written. A write that times out may have been.
    fn write_key(
        &mut self,
        host: HostId,
        write: KvWrite,
    ) -> Result<Result<bool, Problem>, Violation> {
        let reachable = self.reach_consul();
        let arrives =
            reachable.is_ok() || (self.consul.behaviour() == Behaviour::Frozen && self.rng.bool());
        let (KvWrite::Set { key, .. } | KvWrite::Overwrite { key, .. } | KvWrite::Delete { key }) =
            &write;
        let (key, before) = (key.clone(), self.consul.data().value(key));
        let was_written = arrives && self.consul.write(write);
        if self.consul.data().value(&key) != before {
            self.check_write(host, &key, before)?;
        }
        Ok(reachable.map(|()| was_written))
    }

    pub(super) fn read_docker(&self, host: HostId, entries: Vec<KvEntry>) -> Progress {
        let snapshot = self.dockers.led_from(host).map(|own| SwarmSnapshot {
            entries,
            swarm: self.dockers.describe(own),
            nodes: self.dockers.nodes(own, self.now),
        });
        Progress::Done(Event::SwarmRead(
            snapshot.ok_or_else(|| problem(Reason::ServersUnreachable)),
        ))
    }

    fn published(&self) -> Vec<KvEntry> {
        [records::prefix(SERVICE), records::manager_token_key(SERVICE)]
            .map(|it| self.keys_under(&it))
            .concat()
    }

    pub(super) fn end_init(&mut self, host: HostId) -> Progress {
        if !self.end_pending(host) {
            return Progress::Done(Event::Initialised(Err(problem(Reason::ReloadFailed))));
        }
        self.dockers.init(&[host]);
        self.settle();
        Progress::Done(Event::Initialised(Ok(())))
    }

    /// One step of a prune. The rules see it before Docker's own checks do.
    fn prune(
        &mut self,
        host: HostId,
        id: &str,
        is_demotion: bool,
    ) -> Result<Result<(), Problem>, Violation> {
        let refusal = Ok(Err(problem(Reason::ReloadFailed)));
        let Some(swarm) = self.dockers.led_from(host) else { return refusal };
        let Some(entry) = self.dockers.entry(swarm, number(id)).cloned() else { return refusal };
        self.check_prune(swarm, &entry)?;
        if is_demotion && self.can_spare(entry.host) {
            self.dockers.demote(swarm, entry.id);
        } else if !is_demotion && !entry.is_in_raft && entry.is_down(self.now) {
            self.dockers.remove(swarm, entry.id, Removal::Pruned);
            self.log.prunes += 1;
        } else {
            return refusal;
        }
        self.settle();
        Ok(Ok(()))
    }

    fn register(&mut self, host: HostId, registration: Registration) {
        let health = if registration.is_passing { Health::Passing } else { Health::Critical };
        let meta = registration.meta.into_iter().collect();
        let listed = Instance { meta, ..instance(registration.address, health) };
        self.list(&registration.id, Some(listed));
        self.hosts[host].checks.insert(registration.id, self.now + CHECK_TTL);
        self.check_ends.add(self.now + CHECK_TTL, host);
    }

    pub(in crate::swarm) fn expire_checks(&mut self, host: HostId) {
        let now = self.now;
        let expired: Vec<_> =
            self.hosts[host].checks.extract_if(.., |_, end| now >= *end).collect();
        for (id, _) in expired {
            let listed = self.consul.data().instances.get(&id).cloned();
            self.list(&id, listed.map(|it| Instance { health: Health::Critical, ..it }));
            self.wake_watches();
        }
    }

    fn list(&mut self, id: &str, instance: Option<Instance>) {
        let index = self.consul.index();
        self.consul.list(id, instance);
        if self.consul.index() != index {
            self.update_facts();
        }
    }
}
