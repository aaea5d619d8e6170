//! The loop: moves time to whatever is due next, and gives rejoin its turns as the driver does.

use std::collections::VecDeque;

use fastrand::Rng;
use rejoin::problem::{Problem, Reason};
use rejoin::schedule::Clock;
use rejoin::servers::ServerSet;
use rejoin::target::nomad::{Action, Event, Look};
use rejoin::target::{Scene, Verdict};

use super::agent::Agent;
use super::cluster::{Cluster, Life};
use super::consul::{Behaviour, Consul};
use super::faults::{Change, Schedule};
use super::hands::Call;
use super::host::{Build, Daemon, Disk, real};
use super::rules::{Breach, Checked, LATENCY, Ledger};
use super::{MINUTE, Ms, NEVER, SECOND, START, Setup, instant, rounded_up};

/// Leaves room for a heartbeat before the run.
pub const BEGINNING: Ms = 60 * MINUTE;
const LONGEST_REST: Ms = 2 * SECOND;

/// When rejoin did what.
#[derive(Default)]
pub struct Log {
    /// Only those that changed a file.
    pub writes: Vec<Ms>,
    pub pushes: Vec<Ms>,
    pub looks: Vec<Ms>,
    pub wakes: Vec<Ms>,
    /// Of the servers that the client knows.
    pub probes: Vec<Ms>,
    pub restarts: Vec<Ms>,
    /// Each with the number of requests that reached a live server.
    pub surveys: Vec<(Ms, usize)>,
}

pub struct World {
    pub now: Ms,
    pub setup: Setup,
    pub cluster: Cluster,
    pub agent: Agent,
    pub disk: Disk,
    pub calls: Vec<Call>,
    pub verdict: Verdict,
    pub log: Log,
    /// Prints every event and action.
    pub is_traced: bool,
    pub(super) daemon: Option<Daemon>,
    pub(super) ledger: Ledger,
    consul: Consul,
    changes: VecDeque<(Ms, Change)>,
    build: Build,
    rng: Rng,
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        Self::with_reconciler(setup, seed, real)
    }

    fn with_reconciler(setup: Setup, seed: u64, build: Build) -> Self {
        let (now, mut rng) = (BEGINNING, Rng::with_seed(seed).fork());
        let cluster = Cluster::new(&setup);
        let disk = Disk::new(&setup, &cluster);
        let agent = Agent::new(&setup, &cluster, now, &mut rng);
        let mut ledger = Ledger::default();
        if let Some(process) = &agent.process {
            ledger.heartbeat(process.last_heartbeat, process.ttl);
        }
        Self {
            daemon: Some(Daemon::start(&setup, &disk, build, now)),
            consul: Consul::new(&cluster),
            calls: Vec::new(),
            changes: VecDeque::new(),
            verdict: Verdict::default(),
            log: Log::default(),
            is_traced: false,
            now,
            setup,
            cluster,
            agent,
            disk,
            ledger,
            build,
            rng,
        }
    }

    /// Runs a seed's schedule of faults, and the recovery after it.
    pub fn run_seed(seed: u64, build: Build, is_traced: bool) -> Result<Log, Breach> {
        let Schedule { setup, changes } = Schedule::of_seed(seed);
        let mut world = Self { is_traced, ..Self::with_reconciler(setup, seed, build) };
        world.play(changes)?;
        world.converge()?;
        Ok(world.log)
    }

    /// Runs until the last of the changes, whose times count from now.
    pub fn play(&mut self, changes: Vec<(Ms, Change)>) -> Checked {
        let length = changes.iter().map(|(after, _)| *after).max().unwrap_or(0);
        for (after, change) in changes {
            self.schedule(self.now + after, change);
        }
        self.run_for(length)
    }

    pub(super) fn schedule(&mut self, at: Ms, change: Change) {
        let place = self.changes.partition_point(|(other, _)| *other <= at);
        self.changes.insert(place, (at, change));
    }

    pub fn elapsed(&self) -> Ms {
        self.now - BEGINNING
    }

    pub fn problem(&self, reason: Reason) -> Option<&Problem> {
        self.verdict.problems.iter().find(|problem| problem.reason == reason)
    }

    pub fn run_for(&mut self, span: Ms) -> Checked {
        let end = self.now + span;
        loop {
            let change_due = self.changes.front().map_or(NEVER, |(at, _)| *at);
            let agent_due = self.agent.due();
            // The calls are kept with the soonest last.
            let call_due = self.calls.last().map_or(NEVER, |call| call.due);
            let (watch_due, alarm) =
                self.daemon.as_ref().map_or((NEVER, NEVER), |it| (it.watch.due, it.alarm));
            let next = change_due.min(agent_due).min(call_due).min(watch_due).min(alarm);
            if next > end {
                self.now = end;
                return Ok(());
            }
            self.now = next;
            if next == change_due {
                let (_, change) = self.changes.pop_front().unwrap();
                self.apply(change);
            } else if next == agent_due {
                self.step_agent();
            } else if next == call_due {
                self.step_call()?;
            } else if next == watch_due {
                self.step_watch()?;
            } else {
                self.turn(None)?;
            }
        }
    }

    fn trace(&self, what: &dyn std::fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.elapsed());
        }
    }

    /// Mirrors the loop in `target/driver.rs`.
    fn turn(&mut self, event: Option<Event>) -> Checked {
        let Some(daemon) = &mut self.daemon else { return Ok(()) };
        let clock = &mut Clock::new(instant(self.now), &mut self.rng);
        if let Some(event) = event {
            if let Event::Looked(Look::Seen(info)) = &event {
                daemon.has_seen_a_heartbeat |= !info.heartbeat_ttl.is_zero();
            }
            daemon.reconciler.observe(event, clock);
        }
        daemon.tracker.advance(clock);
        let scene = Scene { view: daemon.tracker.view(), may_act: !self.disk.paused };
        let actions = daemon.reconciler.plan(scene, clock);
        if !self.disk.is_broken && !scene.view.servers.is_empty() {
            self.disk.saved = scene.view.servers.clone();
        }
        self.verdict = daemon.reconciler.verdict(scene, clock);
        let alarm = clock.alarm().map_or(NEVER, |alarm| rounded_up(alarm - *START));
        daemon.alarm = alarm.min(self.now + LONGEST_REST);
        for action in actions {
            self.trace(&action);
            self.check_action(&action)?;
            match action {
                Action::Push(_) => self.log.pushes.push(self.now),
                Action::Look => self.log.looks.push(self.now),
                Action::Wake => self.log.wakes.push(self.now),
                Action::ProbeKnown(_) => self.log.probes.push(self.now),
                _ => {}
            }
            let due = self.now + self.rng.u64(1..LATENCY / 2);
            self.open(Call::new(action, self.now, due));
        }
        self.check_turn()
    }

    fn open(&mut self, call: Call) {
        let place = self.calls.partition_point(|other| other.due > call.due);
        self.calls.insert(place, call);
    }

    fn step_call(&mut self) -> Checked {
        let mut call = self.calls.pop().unwrap();
        match self.perform(&mut call) {
            Ok(_) if call.is_abandoned => {}
            Ok(event) => {
                self.trace(&event);
                return self.turn(Some(event));
            }
            Err(due) => {
                call.due = due;
                self.open(call);
            }
        }
        Ok(())
    }

    fn step_watch(&mut self) -> Checked {
        let daemon = self.daemon.as_mut().unwrap();
        if let Some(news) = daemon.watch.step(&mut self.consul, self.now, &mut self.rng) {
            daemon.tracker.observe(0, &news, instant(self.now));
            self.turn(None)?;
        }
        self.check_requests(&self.daemon.as_ref().unwrap().watch.sent)
    }

    fn step_agent(&mut self) {
        let was_registered = self.agent.ever_registered;
        if self.agent.step(&self.cluster, &self.disk, self.now, &mut self.rng) {
            self.trace(&format_args!("the client heartbeats"));
            self.ledger.heartbeat(self.now, self.agent.process.as_ref().unwrap().ttl);
            if !was_registered {
                self.release_calls(false);
            }
        }
    }

    fn release_calls(&mut self, is_cut: bool) {
        for call in self.calls.iter_mut().filter(|call| call.is_inside_nomad()) {
            call.due = self.now;
            call.is_cut |= is_cut;
        }
        self.calls.sort_by_key(|call| std::cmp::Reverse(call.due));
    }

    pub fn apply(&mut self, change: Change) {
        self.trace(&change);
        match change {
            Change::Server(server, life) => self.cluster.set(server, life, self.now),
            Change::Listing(server, health) => self.consul.list(server, health, &self.cluster),
            Change::Leader(has_one) => self.cluster.has_leader = has_one,
            Change::WipeServers => {
                self.agent.process.iter_mut().for_each(|process| process.rejected = process.ttl > 0)
            }
            Change::Consul(behaviour) => self.consul.behave(behaviour),
            Change::LoseConsulState => self.consul.lose_state(),
            Change::Reregister => self.consul.list_truthfully(&self.cluster),
            Change::BrokenDisk(is_broken) => self.disk.is_broken = is_broken,
            Change::LoseSavedList => self.disk.saved = ServerSet::default(),
            Change::KillRejoin => {
                (self.daemon, self.verdict) = (None, Verdict::default());
                self.calls.retain(Call::is_inside_nomad);
                self.calls.iter_mut().for_each(|call| call.is_abandoned = true);
            }
            Change::StartRejoin => {
                let start = || Daemon::start(&self.setup, &self.disk, self.build, self.now);
                self.daemon.get_or_insert_with(start);
            }
            Change::Paused(paused) => self.disk.paused = paused,
            Change::StopAgent => {
                self.agent.process = None;
                self.ledger.agent_stopped(self.now);
                self.release_calls(true);
            }
            Change::StartAgent => self.agent.start(&self.disk, self.now),
            Change::RevokedToken(is_revoked) => self.agent.token_revoked = is_revoked,
            Change::Calm => self.calm(),
        }
        if let Some(daemon) = &mut self.daemon {
            daemon.watch.consul_changed(self.now);
        }
    }

    fn calm(&mut self) {
        use Change::*;
        while self.cluster.live().len() < self.setup.min_servers {
            self.apply(Server(self.cluster.unused_id(), Life::Up));
        }
        let repairs = [Leader(true), BrokenDisk(false), Paused(false), RevokedToken(false)];
        let starts = [Consul(Behaviour::Sound), Reregister, StartRejoin, StartAgent];
        repairs.into_iter().chain(starts).for_each(|change| self.apply(change));
    }
}
