//! Carries out the actions that only a worker has.

use rejoin::agents::swarm::worker::logic::{Action, Event};

use super::{Executed, Progress};
use crate::harness::{Ms, SECOND};
use crate::swarm::changes::Change;
use crate::swarm::docker::{Dockerd, HostId, host_at};
use crate::swarm::host::Host;
use crate::swarm::saboteur;
use crate::swarm::world::World;

const RESTART: Ms = 2 * SECOND;

impl World {
    pub(super) fn execute_for_worker(&mut self, host: HostId, action: Action) -> Executed {
        let Host { disk, last_leave, last_restart, .. } = &mut self.hosts[host];
        let (event, takes) = match action {
            Action::Monitor(action) => {
                let (event, takes) = self.monitor(host, action);
                (Event::Monitor(event), takes)
            }
            Action::Join(action) => return self.join(host, action),
            Action::Reset(action) => (Event::Reset(self.reset(host, action)?), 0),
            Action::RecordLeave => (Event::LeaveRecorded(disk.save(last_leave, self.now)), 0),
            Action::RefundLeave => {
                last_leave.take_if(|_| !disk.is_broken);
                (Event::LeaveRefunded, 0)
            }
            Action::ReadBeforeLeave => (Event::ReadBeforeLeave(self.dockers.read(host)), 0),
            Action::Leave { .. } => (Event::Left(self.leave(host, None)?), 0),
            Action::WriteManager { manager, .. } => {
                let file = &mut self.dockers.machines[host].written_manager;
                (Event::ManagerWritten(disk.save(file, host_at(&manager))), 0)
            }
            Action::RestartDocker => {
                let recorded = disk.save(last_restart, self.now);
                if recorded.is_ok() {
                    self.check_restart(host)?;
                    self.apply(Change::Docker(host, Dockerd::Stopped));
                    self.changes.add(self.now + RESTART, Change::Docker(host, Dockerd::Running));
                }
                (Event::DockerRestarted(recorded), RESTART)
            }
            Action::ReadTokenFile(_) => unreachable!("the token is in a key"),
        };
        Ok((Progress::Done(saboteur::Event::Worker(event)), takes))
    }
}
