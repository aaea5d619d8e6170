//! The loop: moves time to whatever is due next on any host.

use std::collections::BTreeSet;
use std::fmt;

use fastrand::Rng;
use rejoin::engine::{ActionId, Wakeup};
use rejoin::model::Reason;

use super::changes::Change;
use super::docker::{Dockers, HostId, SwarmId, number};
use super::executor::{Progress, Step};
use super::host::Host;
use super::rules::Facts;
use super::saboteur::{Action, Event};
use super::schedules::{Schedule, Setup, Story, Trap};
use super::vices::Vice;
use crate::harness::consul::Consul;
use crate::harness::daemon::{Daemon, ProductRng};
use crate::harness::timeline::{Timeline, delay};
use crate::harness::{Checked, MINUTE, Ms, NEVER, Rule, SECOND, Violation, require};

/// Covers the faults, a slept-through long poll, a handover, and a leave that waits for its budget.
const MAX_LENGTH: Ms = 5 * MINUTE;

/// A call takes effect when it arrives, and its reply takes time too.
pub enum Message {
    /// It has no ID if the process that sent it has died.
    Call(Option<ActionId>, Step),
    Reply(ActionId, Event),
}

/// What happened in a schedule.
#[derive(Default)]
pub struct Log {
    pub leaves: usize,
    pub cleared_joins: usize,
    pub repairs: usize,
    pub handovers: usize,
    pub prunes: usize,
    pub returns_after_a_prune: usize,
    pub crashes: usize,
    pub expired_turns: usize,
    /// A swarm that an operator had created got the name, which Consul showed as unused.
    pub forgotten_owners: usize,
    /// The races that the rules allow, each described where it is counted.
    pub leaves_across_a_handover: usize,
    pub cleared_finished_joins: usize,
    /// The hosts that did so at any time.
    pub reported_removal: BTreeSet<HostId>,
    pub reported_two_leaders: BTreeSet<HostId>,
    pub reported_too_few: BTreeSet<HostId>,
    pub reported_a_clone: BTreeSet<HostId>,
    /// The swarms that hosts are in at the end.
    pub swarms: BTreeSet<SwarmId>,
    /// The managers and the workers that the name's owner has at the end.
    pub members: (usize, usize),
}

#[derive(Default)]
pub struct World {
    pub now: Ms,
    pub setup: Setup,
    pub dockers: Dockers,
    pub hosts: Vec<Host>,
    pub consul: Consul,
    pub changes: Timeline<Change>,
    /// When to look whether one of a host's checks has run out.
    pub check_ends: Timeline<HostId>,
    pub joins_stick: bool,
    pub facts: Facts,
    pub log: Log,
    pub rng: Rng,
    traps: Vec<Trap>,
    product_rng: ProductRng,
    pub messages: Timeline<(HostId, Message)>,
    vice: Option<Vice>,
    is_traced: bool,
}

impl World {
    /// Runs a seed's schedule, until its faults have ended and every host has recovered.
    pub fn run(
        story: Story,
        seed: u64,
        vice: Option<Vice>,
        is_traced: bool,
    ) -> Result<Log, Violation> {
        Self { vice, ..Self::new(story, seed, is_traced) }.finish()
    }

    pub fn new(story: impl FnOnce(&mut Rng) -> Schedule, seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let Schedule { setup, dockers, changes, traps } = story(&mut rng);
        let hosts = dockers.machines.iter().map(|_| Host::default()).collect();
        let mut world =
            Self { setup, dockers, hosts, changes, traps, rng, is_traced, ..Self::default() };
        world.product_rng = ProductRng::of_seed(seed);
        world.trace(&setup);
        world.settle();
        world
    }

    /// Runs until the faults have ended and every host has recovered.
    pub fn finish(mut self) -> Result<Log, Violation> {
        while self.changes.due() != NEVER || !self.has_converged() {
            if self.now > MAX_LENGTH {
                self.hosts.iter().for_each(|host| self.trace(&(host.state(), host.problems())));
                require(false, Rule::Converges, "did not converge", self.now)?;
            }
            if let Some(host) = self.awaits_a_handover() {
                let word =
                    if self.rng.bool() { Change::HandOver(host) } else { Change::Adopt(host) };
                self.changes.add(self.now, word);
            }
            self.run_until(self.now + SECOND / 2)?;
        }
        let swarms = self.dockers.machines.iter().filter_map(|it| it.swarm()).collect();
        Ok(Log { members: self.members(), swarms, ..self.log })
    }

    pub(super) fn trace(&self, what: &dyn fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.now);
        }
    }

    /// Call it after any change that is more than the passing of time.
    pub(super) fn settle(&mut self) {
        self.dockers.settle(self.now);
        self.update_facts();
    }

    pub(super) fn run_until(&mut self, end: Ms) -> Checked {
        loop {
            let (mut daemon_due, mut host) = (NEVER, 0);
            for (id, Host { daemon, .. }) in self.hosts.iter().enumerate() {
                let due = daemon.as_ref().map_or(NEVER, Daemon::due);
                if due < daemon_due {
                    (daemon_due, host) = (due, id);
                }
            }
            let (change_due, message_due) = (self.changes.due(), self.messages.due());
            let next = change_due.min(message_due).min(self.check_ends.due()).min(daemon_due);
            self.now = next.min(end);
            if next > end {
                return Ok(());
            } else if next == change_due {
                let change = self.changes.pop();
                self.apply(change);
                if let Change::Reconfigure(host) = change
                    && self.hosts[host].daemon.is_some()
                {
                    self.turn(host, Wakeup::Stop)?;
                }
                if let Change::Adopt(host) = change {
                    self.adopt(host)?;
                }
            } else if next == message_due {
                let (host, message) = self.messages.pop();
                self.deliver(host, message)?;
            } else if next == daemon_due {
                let Host { daemon, disk, .. } = &mut self.hosts[host];
                let wakeup = daemon.as_mut().unwrap().step(
                    &mut self.consul,
                    disk,
                    self.now,
                    &mut self.product_rng,
                );
                wakeup.map_or(Ok(()), |wakeup| self.turn(host, wakeup))?;
            } else {
                let host = self.check_ends.pop();
                self.expire_checks(host);
            }
        }
    }

    pub(super) fn adopt(&mut self, host: HostId) -> Checked {
        let Some(offer) = self.hosts[host].offer() else { return Ok(()) };
        self.facts.handed_to.push(number(&offer));
        self.turn(host, Wakeup::Adopt(offer))
    }

    fn deliver(&mut self, host: HostId, message: Message) -> Checked {
        let (id, step) = match message {
            Message::Call(id, step) => (id, step),
            Message::Reply(id, event) => {
                self.trace(&(host, &event));
                return self.turn(host, Wakeup::ActionEnded(id, event));
            }
        };
        let disk = &self.hosts[host].disk;
        if matches!(&step, Step::Begin(action) if disk.holds_up(action, self.now)) {
            self.messages.add(disk.hung_until, (host, Message::Call(id, step)));
            return Ok(());
        }
        let index = self.consul.index();
        let (progress, takes) = self.execute(host, step)?;
        if self.consul.index() != index {
            self.wake_watches();
        }
        let next = match (progress, id) {
            (Progress::Done(event), Some(id)) => Message::Reply(id, event),
            (Progress::Next(step), _) if id.is_some() || step.is_inside_docker() => {
                Message::Call(id, step)
            }
            _ => return Ok(()),
        };
        self.messages.add(self.now + takes + delay(&mut self.rng), (host, next));
        Ok(())
    }

    fn turn(&mut self, host: HostId, wakeup: Wakeup<Event>) -> Checked {
        let Host { daemon, disk, history, .. } = &mut self.hosts[host];
        let daemon = daemon.as_mut().unwrap();
        for (id, action) in
            daemon.turn(wakeup, disk, history.is_some(), self.now, &mut self.product_rng)?
        {
            self.trace(&(host, &action));
            self.check_action(host, &action)?;
            self.spring_traps(host, &action);
            let call = Message::Call(Some(id), Step::Begin(action));
            self.messages.add(self.now + delay(&mut self.rng), (host, call));
        }
        self.check_status(host)?;
        self.note_reports(host);
        if self.hosts[host].daemon.as_ref().is_some_and(Daemon::has_stopped) {
            self.apply(Change::Rejoin(host, false));
            self.apply(Change::Rejoin(host, true));
        }
        Ok(())
    }

    fn note_reports(&mut self, id: HostId) {
        let (host, log) = (&self.hosts[id], &mut self.log);
        for problem in host.problems() {
            let hosts = match problem.reason {
                Reason::NodeRemoved => &mut log.reported_removal,
                Reason::SeveralClusters => &mut log.reported_two_leaders,
                Reason::DuplicateNode => &mut log.reported_a_clone,
                Reason::NotAManager if problem.message.contains("still missing") => {
                    &mut log.reported_too_few
                }
                _ => continue,
            };
            hosts.insert(id);
        }
    }

    fn spring_traps(&mut self, host: HostId, action: &Action) {
        let Some(moment) = action.moment() else { return };
        let Some(place) = self.traps.iter().position(|trap| trap.moment == moment) else { return };
        if self.traps[place].skips > 0 {
            self.traps[place].skips -= 1;
        } else {
            self.traps.remove(place).spring(host, &mut self.changes, self.now);
        }
    }

    pub(super) fn wake_watches(&mut self) {
        let daemons = self.hosts.iter_mut().filter_map(|host| host.daemon.as_mut());
        daemons.for_each(|daemon| daemon.consul_changed(self.now));
    }

    pub(super) fn start_rejoin(&mut self, host: HostId) {
        if self.hosts[host].daemon.is_none() && self.dockers.machines[host].is_on {
            self.hosts[host].start(host, self.setup, self.vice, self.now);
        }
    }

    /// Docker goes on with what it has begun, and a request that was sent may still arrive.
    pub(super) fn kill_rejoin(&mut self, host: HostId) {
        self.log.crashes += usize::from(self.hosts[host].daemon.take().is_some());
        self.messages.retain(|(sender, message)| match message {
            _ if *sender != host => true,
            Message::Reply(..) => false,
            Message::Call(id, step) => {
                *id = None;
                step.is_inside_docker()
                    || (matches!(step, Step::Begin(it) if it.is_a_change()) && self.rng.bool())
            }
        });
    }

    pub(super) fn cut_power(&mut self, host: HostId) {
        self.kill_rejoin(host);
        self.messages.retain(|(sender, _)| *sender != host);
        self.facts.hosts[host].is_becoming_a_manager = false;
    }
}
