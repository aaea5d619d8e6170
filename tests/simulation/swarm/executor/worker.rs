//! Carries out the actions that only a worker has.

use rejoin::agents::swarm::worker::logic::{Action, Event};
use rejoin::engine::Attempt;
use rejoin::model::Problem;

use super::{Executed, Progress};
use crate::harness::{Ms, SECOND};
use crate::swarm::changes::Change;
use crate::swarm::docker::{Dockerd, HostId, host_at};
use crate::swarm::host::Host;
use crate::swarm::saboteur;
use crate::swarm::world::World;

const RESTART: Ms = 2 * SECOND;

fn attempt(outcome: Result<(), Problem>) -> Attempt {
    outcome.map_or_else(Attempt::NotStarted, |()| Attempt::Done)
}

impl World {
    pub(super) fn execute_for_worker(&mut self, host: HostId, action: Action) -> Executed {
        let Host { disk, last_leave, last_restart, .. } = &mut self.hosts[host];
        let (event, takes) = match action {
            Action::Monitor(action) => {
                let (event, takes) = self.monitor(host, action);
                (Event::Monitor(event), takes)
            }
            Action::Join(action) => return self.join(host, action),
            Action::Reset(departure) => return self.look_before_leaving(host, departure),
            Action::Leave(departure) => match disk.save(last_leave, self.now) {
                Ok(()) => return self.look_before_leaving(host, departure),
                refused => (Event::Left(attempt(refused)), 0),
            },
            Action::RestartDocker { manager, .. } => {
                let recorded = disk.save(last_restart, self.now);
                if recorded.is_ok() {
                    self.check_restart(host)?;
                    self.dockers.machines[host].written_manager = Some(host_at(&manager));
                    self.apply(Change::Docker(host, Dockerd::Stopped));
                    self.changes.add(self.now + RESTART, Change::Docker(host, Dockerd::Running));
                }
                (Event::DockerRestarted(attempt(recorded)), RESTART)
            }
            Action::ReadTokenFile(_) => unreachable!("the token is in a key"),
        };
        Ok((Progress::Done(saboteur::Event::Worker(event)), takes))
    }
}
