//! Carries out actions in the model. This file has those that any host may take.

mod manager;

pub use manager::CHECK_TTL;
use rejoin::agents::swarm::logic::{
    Action, Cause, Departure, Event, JoinToken, ManagerProbe, NameOwner, ProbeResult,
};
use rejoin::consul::KvEntry;
use rejoin::engine::Attempt;
use rejoin::model::{Endpoint, Problem, Reason};

use super::changes::Change;
use super::docker::{Dockerd, HostId, Membership, SwarmId, cluster_id, host_at};
use super::host::Host;
use super::saboteur::is_a_routine_read;
use super::world::World;
use crate::harness::{Ms, SECOND, Violation, problem};

/// How long a probe waits for a manager that does not answer.
pub const PROBE_TIMEOUT: Ms = 2 * SECOND;
/// Docker gives up after 20 s, and the reply may be late too.
const SLOWEST_JOIN: Ms = 18 * SECOND;
/// Inside the time-outs of calls to Docker and to Consul.
pub const SLOWEST_READ: Ms = 9 * SECOND;

const RESTART: Ms = 2 * SECOND;

/// An action of several steps can be overtaken, or cut short, between any two.
pub enum Step {
    Begin(Action),
    /// The second half of a round's read, with the keys from the first.
    ReadDocker(Vec<KvEntry>),
    /// The call that follows the last look at the node.
    Leave(Departure),
    EndInit,
    EndJoin {
        swarm: SwarmId,
        as_manager: bool,
    },
}

pub enum Progress {
    Done(Event),
    Next(Step),
}

/// With how much longer than a plain call the step takes.
type Executed = Result<(Progress, Ms), Violation>;

impl Step {
    pub fn is_inside_docker(&self) -> bool {
        matches!(self, Self::EndInit | Self::EndJoin { .. })
    }
}

impl World {
    pub(super) fn execute(&mut self, host: HostId, step: Step) -> Executed {
        let slowness = self.slowness(&step);
        self.take_step(host, step).map(|(progress, takes)| (progress, takes + slowness))
    }

    /// Hosts only wait while the name is new to them, and while a turn runs out. Each wait ends at
    /// full speed, because a race follows it.
    fn slowness(&self, step: &Step) -> Ms {
        let (from, until) = match self.facts.turn_taken_at {
            Some(since) => (since + 3 * SECOND, since + 29 * SECOND),
            None => (SECOND / 4, 5 * SECOND),
        };
        let is_slow = self.setup.has_slow_waits
            && (from..until).contains(&self.now)
            && matches!(step, Step::Begin(action) if is_a_routine_read(action));
        if is_slow { (until - self.now).min(SLOWEST_READ) } else { 0 }
    }

    fn take_step(&mut self, host: HostId, step: Step) -> Executed {
        match step {
            Step::Begin(action) => self.begin(host, action),
            Step::ReadDocker(entries) => Ok((self.read_docker(host, entries), 0)),
            Step::Leave(departure) => self.leave(host, departure),
            Step::EndInit => Ok((self.end_init(host), 0)),
            Step::EndJoin { swarm, as_manager } => {
                let outcome = self.end_join(host, swarm, as_manager);
                Ok((Progress::Done(Event::Joined(outcome)), 0))
            }
        }
    }

    fn begin(&mut self, host: HostId, action: Action) -> Executed {
        let Host { disk, history, last_restart, .. } = &mut self.hosts[host];
        let (event, takes) = match action {
            Action::ReadNode => (Event::NodeRead(self.dockers.read(host, self.now)), 0),
            Action::SaveHistory(new) => (Event::HistorySaved(disk.save(history, new)), 0),
            Action::ProbeOwnManagers(probe) => {
                let (result, takes) = self.probe(host, &probe);
                (Event::OwnManagersProbed(result), takes)
            }
            Action::ProbeListedManagers(probe) => {
                let (result, takes) = self.probe(host, &probe);
                (Event::ListedManagersProbed(result), takes)
            }
            Action::Join { manager, token } => return self.join(host, &manager, &token),
            Action::Reset(departure) => return self.look_before_leaving(host, departure),
            Action::Leave(departure, owner) => match self.prepare_leave(host, &owner) {
                Ok(()) => return self.look_before_leaving(host, departure),
                Err(problem) => (Event::Left(Attempt::NotStarted(problem)), 0),
            },
            Action::RestartDocker { manager, .. } => match disk.save(last_restart, self.now) {
                Ok(()) => {
                    self.check_restart(host)?;
                    self.dockers.machines[host].written_manager = Some(host_at(&manager));
                    self.apply(Change::Docker(host, Dockerd::Stopped));
                    self.changes.add(self.now + RESTART, Change::Docker(host, Dockerd::Running));
                    (Event::DockerRestarted(Attempt::Done), RESTART)
                }
                Err(problem) => (Event::DockerRestarted(Attempt::NotStarted(problem)), 0),
            },
            action => return self.execute_for_manager(host, action),
        };
        Ok((Progress::Done(event), takes))
    }

    fn probe(&self, host: HostId, probe: &ManagerProbe) -> (ProbeResult, Ms) {
        let handshake = |listed: &Endpoint| {
            let swarm = self.dockers.answer(host, host_at(listed)).ok_or(String::new());
            let id = |swarm: SwarmId| cluster_id(self.dockers.swarms[swarm].cluster);
            (listed.clone(), swarm.map(|swarm| (listed.clone(), id(swarm))))
        };
        let result =
            probe.result(&probe.managers.iter().map(handshake).collect::<Vec<_>>()).unwrap();
        let takes = if matches!(result, ProbeResult::Silent(_)) { PROBE_TIMEOUT } else { 0 };
        (result, takes)
    }

    fn join(&mut self, host: HostId, manager: &Endpoint, token: &JoinToken) -> Executed {
        let (swarm, as_manager) = match self.begin_join(host, manager, token) {
            Ok(begun) => begun,
            Err(reason) => return Ok((Progress::Done(Event::Joined(Err(problem(reason)))), 0)),
        };
        if as_manager {
            self.check_new_manager(host)?;
        }
        Ok((Progress::Next(Step::EndJoin { swarm, as_manager }), self.time_in_docker()))
    }

    /// How long an init or a join takes.
    fn time_in_docker(&mut self) -> Ms {
        let longest = if self.rng.u8(..40) == 0 { SLOWEST_JOIN } else { SECOND };
        self.rng.u64(..longest)
    }

    /// Says whether Docker takes on an init or a join.
    fn become_pending(&mut self, host: HostId) -> bool {
        let machine = &mut self.dockers.machines[host];
        let is_blank = machine.runs() && machine.membership == Membership::None;
        if is_blank {
            machine.membership = Membership::Pending;
        }
        is_blank
    }

    fn begin_join(
        &mut self,
        host: HostId,
        manager: &Endpoint,
        token: &JoinToken,
    ) -> Result<(SwarmId, bool), Reason> {
        if !self.become_pending(host) {
            return Err(Reason::ReloadFailed);
        }
        let swarm = self.dockers.answer(host, host_at(manager)).filter(|_| !self.joins_stick);
        let swarm = swarm.ok_or(Reason::ServersUnreachable)?;
        let as_manager = *token == self.dockers.swarms[swarm].manager_token;
        if !as_manager && *token != self.dockers.swarms[swarm].worker_token {
            self.dockers.machines[host].membership = Membership::None;
            return Err(Reason::TokenRejected);
        }
        Ok((swarm, as_manager))
    }

    /// Ends the state that `become_pending` began. Says whether Docker has kept running.
    fn end_pending(&mut self, host: HostId) -> bool {
        self.facts.hosts[host].is_becoming_a_manager = false;
        let machine = &mut self.dockers.machines[host];
        let is_pending = machine.membership == Membership::Pending;
        if is_pending {
            machine.membership = Membership::None;
        }
        is_pending && machine.runs()
    }

    fn end_join(&mut self, host: HostId, swarm: SwarmId, as_manager: bool) -> Result<(), Problem> {
        if !self.end_pending(host) || self.dockers.swarms[swarm].quorum.is_empty() {
            return Err(problem(Reason::ServersUnreachable));
        }
        self.dockers.join(host, swarm, as_manager);
        self.facts.hosts[host].joined_at = Some(self.now);
        self.settle();
        Ok(())
    }

    fn prepare_leave(&mut self, host: HostId, owner: &NameOwner) -> Result<(), Problem> {
        self.reach_consul()?;
        owner.confirm(self.consul.data().value(&owner.key.name))?;
        let Host { disk, last_leave, .. } = &mut self.hosts[host];
        disk.save(last_leave, self.now)
    }

    fn look_before_leaving(&mut self, host: HostId, departure: Departure) -> Executed {
        Ok(match departure.is_still_right(&self.dockers.read(host, self.now)) {
            true => (Progress::Next(Step::Leave(departure)), 0),
            false => self.left(host, departure.cause, false),
        })
    }

    fn leave(&mut self, host: HostId, Departure { cause, .. }: Departure) -> Executed {
        let machine = &self.dockers.machines[host];
        let is_refused = matches!(machine.dockerd, Dockerd::Stopped | Dockerd::Stopping)
            || (machine.managed().is_some() && !cause.needs_force());
        if !is_refused {
            self.check_leave(host, cause)?;
            self.dockers.machines[host].membership = Membership::None;
            self.facts.hosts[host].is_becoming_a_manager = false;
            self.settle();
        }
        Ok(self.left(host, cause, !is_refused))
    }

    fn left(&mut self, host: HostId, cause: Cause, has_left: bool) -> (Progress, Ms) {
        let attempt = if has_left {
            Attempt::Done
        } else {
            Attempt::NotStarted(problem(Reason::ReloadFailed))
        };
        let event = if cause == Cause::DeadManagers {
            self.hosts[host].last_leave.take_if(|_| !has_left);
            Event::Left(attempt)
        } else {
            Event::Reset(attempt)
        };
        (Progress::Done(event), 0)
    }
}
