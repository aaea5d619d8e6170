//! Carries out workers' and managers' actions in the model. This file has those that both share.

mod manager;
mod worker;

pub use manager::CHECK_TTL;
use rejoin::agents::swarm::logic::{
    Cause, Departure, JoinAction, JoinEvent, JoinToken, ManagerProbe, MonitorAction, MonitorEvent,
    ProbeResult,
};
use rejoin::consul::KvEntry;
use rejoin::engine::Attempt;
use rejoin::model::{Endpoint, Problem, Reason};

use super::docker::{Dockerd, HostId, Membership, SwarmId, cluster_id, host_at};
use super::host::Host;
use super::saboteur::{Action, Event, ManagerEvent, WorkerEvent};
use super::world::World;
use crate::harness::{Ms, SECOND, Violation, problem};

/// How long a probe waits for a manager that does not answer.
pub const PROBE_TIMEOUT: Ms = 2 * SECOND;
/// Docker gives up after 20 s, and the reply may be late too.
const SLOWEST_JOIN: Ms = 18 * SECOND;
/// Inside the time-outs of calls to Docker and to Consul.
pub const SLOWEST_READ: Ms = 9 * SECOND;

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
            && matches!(step, Step::Begin(action) if action.is_a_routine_read());
        if is_slow { (until - self.now).min(SLOWEST_READ) } else { 0 }
    }

    fn take_step(&mut self, host: HostId, step: Step) -> Executed {
        match step {
            Step::Begin(Action::Worker(action)) => self.execute_for_worker(host, action),
            Step::Begin(Action::Manager(action)) => self.execute_for_manager(host, action),
            Step::ReadDocker(entries) => Ok((self.read_docker(host, entries), 0)),
            Step::Leave(departure) => self.leave(host, departure),
            Step::EndInit => Ok((self.end_init(host), 0)),
            Step::EndJoin { swarm, as_manager } => {
                let outcome = self.end_join(host, swarm, as_manager);
                Ok((self.join_event(host, JoinEvent::Joined(outcome)), 0))
            }
        }
    }

    fn monitor(&mut self, host: HostId, action: MonitorAction) -> (MonitorEvent, Ms) {
        match action {
            MonitorAction::ReadNode => {
                (MonitorEvent::NodeRead(self.dockers.read(host, self.now)), 0)
            }
            MonitorAction::ProbeOwnManagers(probe) => {
                let (result, takes) = self.probe(host, &probe);
                (MonitorEvent::OwnManagersProbed(result), takes)
            }
            MonitorAction::SaveHistory(new) => {
                let Host { disk, history, .. } = &mut self.hosts[host];
                (MonitorEvent::HistorySaved(disk.save(history, new)), 0)
            }
        }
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

    fn join_event(&self, host: HostId, event: JoinEvent) -> Progress {
        Progress::Done(match host >= self.setup.first_worker {
            true => Event::Worker(WorkerEvent::Join(event)),
            false => Event::Manager(ManagerEvent::Join(event)),
        })
    }

    fn join(&mut self, host: HostId, action: JoinAction) -> Executed {
        let (event, takes) = match action {
            JoinAction::ProbeListedManagers(probe) => {
                let (result, takes) = self.probe(host, &probe);
                (JoinEvent::ListedManagersProbed(result), takes)
            }
            JoinAction::Join { manager, token } => match self.begin_join(host, &manager, &token) {
                Ok((swarm, as_manager)) => {
                    if as_manager {
                        self.check_new_manager(host)?;
                    }
                    let step = Step::EndJoin { swarm, as_manager };
                    return Ok((Progress::Next(step), self.time_in_docker()));
                }
                Err(reason) => (JoinEvent::Joined(Err(problem(reason))), 0),
            },
        };
        Ok((self.join_event(host, event), takes))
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
            Event::Worker(WorkerEvent::Left(attempt))
        } else if host >= self.setup.first_worker {
            Event::Worker(WorkerEvent::Reset(attempt))
        } else {
            Event::Manager(ManagerEvent::Reset(attempt))
        };
        (Progress::Done(event), 0)
    }
}
