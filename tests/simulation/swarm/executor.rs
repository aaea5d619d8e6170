//! Carries out workers' and managers' actions in the model.

use rejoin::agents::swarm::logic::{
    JoinToken, ManagerProbe, MonitorAction, MonitorEvent, ProbeResult,
};
use rejoin::agents::swarm::manager::logic::{
    SwarmSnapshot, {self as manager},
};
use rejoin::agents::swarm::worker::logic as worker;
use rejoin::consul::Registration;
use rejoin::model::{Endpoint, Health, Instance, Problem, Reason};

use super::docker::{HostId, Membership, cluster_id};
use super::faults::Change;
use super::sabotage::{Action, Event};
use super::world::{Host, World};
use crate::harness::consul::instance;
use crate::harness::{Ms, SECOND, Violation, problem};

/// How long a registration passes without a renewal.
pub const CHECK_TTL: Ms = 10 * SECOND;
/// How long a probe waits for a manager that does not answer.
pub const PROBE_TIMEOUT: Ms = 2 * SECOND;

impl World {
    /// The event, and how much longer than a plain call it takes.
    pub(super) fn execute(
        &mut self,
        host: HostId,
        action: Action,
    ) -> Result<(Event, Ms), Violation> {
        let mut takes = 0;
        let event = match action {
            Action::Worker(action) => {
                Event::Worker(self.execute_for_worker(host, action, &mut takes)?)
            }
            Action::Manager(action) => {
                Event::Manager(self.execute_for_manager(host, action, &mut takes)?)
            }
        };
        Ok((event, takes))
    }

    fn execute_for_worker(
        &mut self,
        host: HostId,
        action: worker::Action,
        takes: &mut Ms,
    ) -> Result<worker::Event, Violation> {
        use worker::{Action, Event};
        Ok(match action {
            Action::Monitor(action) => Event::Monitor(self.monitor(host, action, takes)),
            Action::ProbeListedManagers(probe) => {
                Event::ListedManagersProbed(self.probe(&probe, takes))
            }
            Action::Join { manager, token } => Event::Joined(self.join(host, &manager, &token)),
            Action::RecordLeave => {
                let Host { disk, last_leave, .. } = &mut self.hosts[host];
                Event::LeaveRecorded(disk.save(last_leave, self.now))
            }
            Action::ReadBeforeLeave(purpose) => {
                Event::ReadBeforeLeave(purpose, self.dockers.read(host))
            }
            Action::Leave { purpose, .. } => {
                self.check_leave(host)?;
                self.dockers.machines[host].membership = Membership::None;
                Event::Left(purpose, Ok(()))
            }
            Action::ReadTokenFile(_) => unreachable!("the token is in a key"),
        })
    }

    fn execute_for_manager(
        &mut self,
        host: HostId,
        action: manager::Action,
        takes: &mut Ms,
    ) -> Result<manager::Event, Violation> {
        use manager::{Action, Event};
        let reachable = match self.consul.has_leader() {
            true => Ok(()),
            false => Err(problem(Reason::ConsulUnreachable)),
        };
        Ok(match action {
            Action::Monitor(action) => Event::Monitor(self.monitor(host, action, takes)),
            Action::ReadSwarm => Event::SwarmRead(reachable.and_then(|()| self.read_swarm(host))),
            Action::ProbeOwner(probe) => Event::OwnerProbed(self.probe(&probe, takes)),
            Action::WriteKeys(writes) if reachable.is_ok() => {
                for write in writes {
                    if !self.consul.write(write) {
                        break;
                    }
                }
                self.check_owner(host)?;
                Event::KeysWritten(Ok(()))
            }
            Action::WriteKeys(_) => Event::KeysWritten(reachable),
            Action::Register { registration, .. } => {
                Event::Registered(reachable.map(|()| self.register(host, registration)))
            }
            Action::Deregister(id) => {
                if reachable.is_ok() {
                    self.consul.list(&id, None);
                }
                Event::Deregistered
            }
        })
    }

    fn monitor(&mut self, host: HostId, action: MonitorAction, takes: &mut Ms) -> MonitorEvent {
        match action {
            MonitorAction::ReadNode => MonitorEvent::NodeRead(self.dockers.read(host)),
            MonitorAction::ProbeOwnManagers(probe) => {
                MonitorEvent::OwnManagersProbed(self.probe(&probe, takes))
            }
            MonitorAction::SaveHistory(new) => {
                let Host { disk, history, .. } = &mut self.hosts[host];
                MonitorEvent::HistorySaved(disk.save(history, new))
            }
        }
    }

    fn probe(&self, probe: &ManagerProbe, takes: &mut Ms) -> ProbeResult {
        let handshake = |listed: &Endpoint| {
            let swarm = self.dockers.manager_at(listed).ok_or(String::new());
            (listed.clone(), swarm.map(|swarm| (listed.clone(), cluster_id(swarm))))
        };
        let result =
            probe.result(&probe.managers.iter().map(handshake).collect::<Vec<_>>()).unwrap();
        *takes = if matches!(result, ProbeResult::Silent(_)) { PROBE_TIMEOUT } else { 0 };
        result
    }

    fn join(&mut self, host: HostId, manager: &Endpoint, token: &JoinToken) -> Result<(), Problem> {
        if self.dockers.machines[host].membership != Membership::None {
            return Err(problem(Reason::ReloadFailed));
        }
        match self.dockers.manager_at(manager).filter(|_| !self.joins_stick) {
            None => {
                self.dockers.machines[host].membership = Membership::Pending;
                Err(problem(Reason::ServersUnreachable))
            }
            Some(swarm) if *token != self.dockers.token(swarm) => {
                Err(problem(Reason::TokenRejected))
            }
            Some(swarm) if !self.dockers.has_quorum(swarm) => {
                Err(problem(Reason::ServersUnreachable))
            }
            Some(swarm) => {
                self.dockers.join(host, swarm);
                Ok(())
            }
        }
    }

    fn read_swarm(&self, host: HostId) -> Result<SwarmSnapshot, Problem> {
        let own = self.dockers.machines[host].swarm().unwrap();
        Ok(SwarmSnapshot {
            entries: self.consul.data().keys.values().cloned().collect(),
            swarm: self.dockers.swarm(own).map_err(|_| problem(Reason::ServersUnreachable))?,
            nodes: self.dockers.nodes(own, self.now),
        })
    }

    fn register(&mut self, host: HostId, registration: Registration) {
        let health = if registration.is_passing { Health::Passing } else { Health::Critical };
        let meta = registration.meta.into_iter().collect();
        let listed = Instance { meta, ..instance(registration.address, health) };
        self.consul.list(&registration.id, Some(listed));
        self.hosts[host].renewals.insert(registration.id, self.now);
        self.changes.add(self.now + CHECK_TTL, Change::ExpireCheck(host));
    }
}
