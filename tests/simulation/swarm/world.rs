//! The loop: moves time to whatever is due next on any host.

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use rejoin::agents::swarm::logic::NodeHistory;
use rejoin::agents::swarm::manager::logic as manager;
use rejoin::agents::swarm::worker::logic::WorkerReconciler;
use rejoin::engine::{ActionId, DisruptionBudget, SecretSource, TargetSettings, Wakeup};
use rejoin::model::time::millis;
use rejoin::model::{Health, Instance, Selector, ServerSet};

use super::docker::{Dockers, HostId, SwarmId};
use super::executor::CHECK_TTL;
use super::faults::{Change, HOSTS, MANAGERS, STRAY, Setup, WORKERS, random_changes};
use super::sabotage::{Action, Event, Role, Saboteur, Vice};
use crate::harness::consul::Consul;
use crate::harness::daemon::{Daemon, StateDisk};
use crate::harness::timeline::{Timeline, delay};
use crate::harness::{Checked, MINUTE, Ms, NEVER, Rule, SECOND, Violation, instant, require};

pub const SERVICE: &str = "swarm-manager";
pub const TOKEN_KEY: &str = "rejoin/swarm-manager/worker-token";
const FAULTS_LAST: Ms = 90 * SECOND;
const LEAVE_MIN_INTERVAL: Ms = MINUTE;
/// Covers a slept-through long poll, a takeover, and a leave that waits for its budget.
const TO_CONVERGE: Ms = 4 * MINUTE;

/// A call takes effect when it arrives, and its reply takes time too.
enum Message {
    Call(ActionId, Action),
    Reply(ActionId, Event),
}

#[derive(Default)]
pub struct Log {
    pub leaves: usize,
    pub cleared_joins: usize,
    pub takeovers: usize,
}

#[derive(Default)]
pub struct Host {
    pub daemon: Option<Daemon<Saboteur>>,
    pub disk: StateDisk,
    pub history: Option<NodeHistory>,
    pub last_leave: Option<Ms>,
    /// When each of its registrations was last renewed.
    pub renewals: BTreeMap<String, Ms>,
    /// The owner in the keys that this process last read.
    pub owner_seen: Option<SwarmId>,
    /// When a manager of its swarm was last alive.
    pub proven_at: Option<Ms>,
}

#[derive(Default)]
pub struct World {
    pub now: Ms,
    pub setup: Setup,
    pub dockers: Dockers,
    pub hosts: [Host; HOSTS],
    pub consul: Consul,
    pub changes: Timeline<Change>,
    pub joins_stick: bool,
    /// The last swarm that the keys named, even if they have been lost since.
    pub owner: Option<SwarmId>,
    /// When Consul last began or ended a fault.
    pub consul_fault_at: Option<Ms>,
    pub log: Log,
    messages: Timeline<(HostId, Message)>,
    rng: Rng,
    vice: Option<Vice>,
    is_traced: bool,
}

impl World {
    /// Runs a seed's schedule of faults, and the recovery after it.
    pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
        let mut rng = Rng::with_seed(seed);
        let (setup, changes) = (Setup::random(&mut rng), random_changes(&mut rng, FAULTS_LAST));
        let mut dockers = Dockers::new(HOSTS);
        dockers.init(MANAGERS.into(), 0);
        dockers.init(vec![STRAY], 0);
        dockers.join(WORKERS[0], 0);
        let mut world = Self { setup, dockers, changes, rng, vice, is_traced, ..Self::default() };
        world.trace(&setup);
        world.run_until(FAULTS_LAST)?;
        (0..HOSTS).for_each(|host| world.apply(Change::Power(host, true)));
        while !(world.has_one_owner() && WORKERS.iter().all(|worker| world.is_settled(*worker))) {
            if world.now > FAULTS_LAST + TO_CONVERGE {
                require(
                    world.has_one_owner(),
                    Rule::OneOwner,
                    "the name has no single owner",
                    world.now,
                )?;
                require(false, Rule::Converges, "did not converge", world.now)?;
            }
            world.run_until(world.now + SECOND)?;
        }
        Ok(world.log)
    }

    fn trace(&self, what: &dyn fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.now);
        }
    }

    fn run_until(&mut self, end: Ms) -> Checked {
        loop {
            let due =
                |host: HostId| (self.hosts[host].daemon.as_ref().map_or(NEVER, Daemon::due), host);
            let (daemon_due, host) = (0..HOSTS).map(due).min().unwrap();
            let next = self.changes.due().min(self.messages.due()).min(daemon_due);
            self.now = next.min(end);
            if next > end {
                return Ok(());
            } else if next == self.changes.due() {
                let change = self.changes.pop();
                self.apply(change);
                if let Change::Reconfigure(host) = change
                    && self.hosts[host].daemon.is_some()
                {
                    self.turn(host, Wakeup::Stop)?;
                }
            } else if next == self.messages.due() {
                let (host, message) = self.messages.pop();
                self.deliver(host, message)?;
            } else {
                let Host { daemon, disk, .. } = &mut self.hosts[host];
                let wakeup =
                    daemon.as_mut().unwrap().step(&mut self.consul, disk, self.now, &mut self.rng);
                wakeup.map_or(Ok(()), |wakeup| self.turn(host, wakeup))?;
            }
        }
    }

    fn deliver(&mut self, host: HostId, message: Message) -> Checked {
        match message {
            Message::Call(id, action) if self.hosts[host].disk.holds_up(&action, self.now) => {
                self.messages
                    .add(self.hosts[host].disk.hung_until, (host, Message::Call(id, action)));
                Ok(())
            }
            Message::Call(id, action) => {
                let reads_keys = matches!(action, Action::Manager(manager::Action::ReadSwarm));
                let index = self.consul.index();
                let (event, takes) = self.execute(host, action)?;
                if reads_keys && matches!(event, Event::Manager(manager::Event::SwarmRead(Ok(_)))) {
                    self.hosts[host].owner_seen =
                        self.published_owner().or(self.hosts[host].owner_seen);
                }
                if self.consul.index() != index {
                    self.wake_watches();
                }
                self.messages.add(
                    self.now + takes + delay(&mut self.rng),
                    (host, Message::Reply(id, event)),
                );
                Ok(())
            }
            Message::Reply(id, event) => {
                self.trace(&(host, &event));
                self.turn(host, Wakeup::ActionEnded(id, event))
            }
        }
    }

    fn turn(&mut self, host: HostId, wakeup: Wakeup<Event>) -> Checked {
        let Host { daemon, disk, history, .. } = &mut self.hosts[host];
        let daemon = daemon.as_mut().unwrap();
        for (id, action) in daemon.turn(wakeup, disk, history.is_some(), self.now, &mut self.rng)? {
            self.trace(&(host, &action));
            self.check_action(host, &action)?;
            self.messages.add(self.now + delay(&mut self.rng), (host, Message::Call(id, action)));
        }
        self.check_status(host)?;
        if self.hosts[host].daemon.as_ref().is_some_and(Daemon::has_stopped) {
            self.apply(Change::Rejoin(host, false));
            self.apply(Change::Rejoin(host, true));
        }
        Ok(())
    }

    fn wake_watches(&mut self) {
        let daemons = self.hosts.iter_mut().filter_map(|host| host.daemon.as_mut());
        daemons.for_each(|daemon| daemon.consul_changed(self.now));
    }

    fn apply(&mut self, change: Change) {
        self.trace(&change);
        match change {
            Change::Power(host, is_on) => {
                self.dockers.set_up(host, is_on, self.now);
                self.apply(Change::Rejoin(host, is_on));
            }
            Change::Rejoin(host, true) => self.start_rejoin(host),
            Change::Rejoin(host, false) => {
                (self.hosts[host].daemon, self.hosts[host].owner_seen) = (None, None);
                self.messages.retain(|(other, _)| *other != host);
            }
            Change::RecreateSwarm => self.dockers.init(MANAGERS.into(), self.now),
            Change::RotateToken => self.dockers.rotate_token(MANAGERS[0]),
            Change::JoinsStick(stick) => self.joins_stick = stick,
            Change::Consul(behaviour) => {
                self.consul.behave(behaviour);
                self.consul_fault_at = Some(self.now);
            }
            Change::LoseConsulState => {
                self.consul.lose_state();
                self.consul_fault_at = Some(self.now);
            }
            Change::ExpireCheck(host) => self.expire_checks(host),
            Change::BrokenDisk(host, is_broken) => self.hosts[host].disk.is_broken = is_broken,
            Change::HungDisk(host, span) => self.hosts[host].disk.hung_until = self.now + span,
            Change::FreezeStream => self.consul.freeze_stream(),
            // The turn that stops it is taken by the loop.
            Change::Reconfigure(_) => {}
            Change::Paused(host, is_paused) => self.hosts[host].disk.is_paused = is_paused,
        }
        self.wake_watches();
    }

    fn expire_checks(&mut self, host: HostId) {
        for (id, _) in self.hosts[host].renewals.extract_if(.., |_, at| self.now >= *at + CHECK_TTL)
        {
            let listed = self.consul.data().instances.get(&id).cloned();
            self.consul.list(&id, listed.map(|it| Instance { health: Health::Critical, ..it }));
        }
    }

    fn start_rejoin(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        if host.daemon.is_some() || self.dockers.machines[id].up_since.is_none() {
            return;
        }
        let mut target = TargetSettings::new("swarm", "swarm", Selector::new(SERVICE));
        target.policy.remove_after = millis(self.setup.remove_after);
        target.splay = Some(millis(self.setup.splay));
        let history = host.history.clone();
        let role = if WORKERS.contains(&id) {
            let interval = self.setup.allow_leave.then_some(millis(LEAVE_MIN_INTERVAL));
            let budget = DisruptionBudget::new(
                interval,
                host.last_leave.map(|at| instant(at + LEAVE_MIN_INTERVAL)),
            );
            let token = SecretSource::Key(TOKEN_KEY.into());
            Role::Worker(WorkerReconciler::new(&target, token, budget, history).into())
        } else {
            Role::Manager(manager::ManagerReconciler::new(&target, TOKEN_KEY, history).into())
        };
        let reconciler = Saboteur { role, vice: self.vice };
        let leftovers = host.disk.leftovers(ServerSet::default(), None);
        host.daemon = Some(Daemon::start(target, reconciler, leftovers, self.now));
    }
}
