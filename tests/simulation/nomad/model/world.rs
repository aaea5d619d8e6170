//! The loop: moves time to whatever is due next.

use fastrand::Rng;
use rejoin::agents::nomad::logic::{Action, AgentSelf, Event};
use rejoin::engine::Wakeup;
use rejoin::model::{Problem, Reason, State, TargetStatus};

use super::Setup;
use super::agent::{Agent, Route};
use super::cluster::{Cluster, Liveness, Side, id_of};
use super::executor::Call;
use super::faults::{Change, Schedule};
use super::host::{Disk, Rejoin};
use super::moves::Moves;
use super::rules::{History, LATENCY};
use crate::harness::consul::{Behaviour, Consul, instance};
use crate::harness::daemon::ProductRng;
use crate::harness::timeline::Timeline;
use crate::harness::{Checked, MINUTE, Ms, NEVER, SECOND, Violation};
use crate::nomad::sabotage::Vice;

/// Leaves room for a heartbeat before the run.
pub const BEGINNING: Ms = 60 * MINUTE;

/// When rejoin did what.
#[derive(Default)]
pub struct Log {
    /// Only those that changed a file.
    pub writes: Vec<Ms>,
    pub pushes: Vec<Ms>,
    /// The client pings each server that it is given.
    pub pings: usize,
    pub reads: Vec<Ms>,
    pub wakes: Vec<Ms>,
    /// Of the servers that the client knows.
    pub probes: Vec<Ms>,
    pub restarts: Vec<Ms>,
    pub adoptions: Vec<Ms>,
    /// One for each socket.
    pub closes: Vec<Ms>,
    /// Each with the number of requests that reached a live server.
    pub server_probes: Vec<(Ms, usize)>,
    /// The same, outside a rescue.
    pub survey_probes: Vec<(Ms, usize)>,
}

pub struct World {
    pub now: Ms,
    pub setup: Setup,
    pub cluster: Cluster,
    pub agent: Agent,
    pub disk: Disk,
    pub calls: Vec<Call>,
    pub log: Log,
    /// Prints every event and action.
    pub is_traced: bool,
    pub(super) rejoin: Option<Rejoin>,
    pub(super) history: History,
    pub(super) moves: Moves,
    consul: Consul,
    changes: Timeline<Change>,
    vice: Option<Vice>,
    /// For the client's timers.
    rng: Rng,
    /// For how long rejoin's calls take.
    latency_rng: Rng,
    product_rng: ProductRng,
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        Self::with_vice(setup, seed, None)
    }

    pub fn with_vice(setup: Setup, seed: u64, vice: Option<Vice>) -> Self {
        let (now, mut rng) = (BEGINNING, Rng::with_seed(seed).fork());
        let cluster = Cluster::new(&setup);
        let disk = Disk::new(&setup, &cluster);
        let agent = Agent::new(&setup, &cluster, now, &mut rng);
        let mut history = History::default();
        if let Some(process) = &agent.process {
            history.heartbeat(process.last_heartbeat, process.ttl);
        }
        let mut consul = Consul::default();
        consul.list_only(&cluster.live_set());
        Self {
            rejoin: Some(Rejoin::start(&setup, &disk, vice, now)),
            consul,
            calls: Vec::new(),
            changes: Timeline::default(),
            log: Log::default(),
            is_traced: false,
            now,
            setup,
            cluster,
            agent,
            disk,
            history,
            moves: Moves::default(),
            vice,
            latency_rng: rng.fork(),
            product_rng: ProductRng::of_seed(seed),
            rng,
        }
    }

    /// Runs a seed's schedule of faults, and the recovery after it.
    pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
        let Schedule { setup, changes } = Schedule::of_seed(seed);
        let mut world = Self { is_traced, ..Self::with_vice(setup, seed, vice) };
        world.trace(&world.setup);
        world.play(changes)?;
        world.converge()?;
        // These take longer to notice than most schedules last.
        match seed % 20 {
            0 => world.drop_node(Change::NodeDown(true))?,
            10 => world.drop_node(Change::RollBack)?,
            _ => {}
        }
        Ok(world.log)
    }

    fn drop_node(&mut self, change: Change) -> Checked {
        // rejoin can see the index fall only if it has read it before.
        let end = self.now + MINUTE;
        self.run_for(10 * SECOND)?;
        while !self.rejoin.as_ref().is_some_and(|it| it.has_read_the_index) && self.now < end {
            self.run_for(SECOND)?;
        }
        self.play(vec![(0, change), (MINUTE, Change::NodeDown(false))])?;
        self.converge()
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
        self.changes.add(at, change);
    }

    pub fn elapsed(&self) -> Ms {
        self.now - BEGINNING
    }

    pub fn problem(&self, reason: Reason) -> Option<&Problem> {
        self.status()?.problems.iter().find(|problem| problem.reason == reason)
    }

    pub fn status(&self) -> Option<&TargetStatus> {
        self.rejoin.as_ref().map(|rejoin| &rejoin.daemon.status)
    }

    pub fn state(&self) -> State {
        self.status().map_or(State::Unknown, |status| status.state)
    }

    pub fn run_for(&mut self, span: Ms) -> Checked {
        let end = self.now + span;
        loop {
            let change_due = self.changes.due();
            let agent_due = self.agent.due();
            // The calls are kept with the soonest last.
            let call_due = self.calls.last().map_or(NEVER, |call| call.due);
            let daemon_due = self.rejoin.as_ref().map_or(NEVER, |rejoin| rejoin.daemon.due());
            let next = change_due.min(agent_due).min(call_due).min(daemon_due);
            if next > end {
                self.now = end;
                return Ok(());
            }
            self.now = next;
            if next == change_due {
                let change = self.changes.pop();
                self.apply(change);
                if matches!(change, Change::Reconfigure) {
                    self.turn(Wakeup::Stop)?;
                }
            } else if next == agent_due {
                self.step_agent();
            } else if next == call_due {
                self.step_call()?;
            } else {
                self.step_daemon()?;
            }
        }
    }

    fn trace(&self, what: &dyn std::fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.elapsed());
        }
    }

    fn turn(&mut self, wakeup: Wakeup<Event>) -> Checked {
        let Some(rejoin) = &mut self.rejoin else { return Ok(()) };
        if let Wakeup::ActionEnded(_, Event::SelfRead(AgentSelf::Read(info))) = &wakeup {
            rejoin.has_seen_a_heartbeat |= !info.heartbeat_ttl.is_zero();
        }
        let actions = rejoin.daemon.turn(
            wakeup,
            &self.disk.state,
            self.disk.record.is_some(),
            self.now,
            &mut self.product_rng,
        )?;
        for (id, action) in actions {
            self.trace(&action);
            self.check_action(&action)?;
            match action {
                Action::Push(_) => self.log.pushes.push(self.now),
                Action::ReadSelf => self.log.reads.push(self.now),
                Action::Wake => self.log.wakes.push(self.now),
                Action::ProbeKnown(_) => self.log.probes.push(self.now),
                _ => {}
            }
            let due = self.now + self.latency_rng.u64(1..LATENCY / 2);
            self.open(Call::new(id, action, self.now, due));
        }
        self.watch_clusters();
        self.check_status()?;
        if self.rejoin.as_ref().is_some_and(|rejoin| rejoin.daemon.has_stopped()) {
            self.apply(Change::KillRejoin);
            self.apply(Change::StartRejoin);
        }
        Ok(())
    }

    /// Runs `rejoin adopt`, which needs exactly one offer.
    pub fn adopt(&mut self) -> Checked {
        let [offer] = &self.status().unwrap().offers.clone()[..] else { return Ok(()) };
        self.trace(offer);
        self.moves.allow(Side::of(id_of(&offer.servers[0])));
        self.log.adoptions.push(self.now);
        self.turn(Wakeup::Adopt(offer.id.clone()))
    }

    fn open(&mut self, call: Call) {
        let place = self.calls.partition_point(|other| other.due > call.due);
        self.calls.insert(place, call);
    }

    fn step_call(&mut self) -> Checked {
        let mut call = self.calls.pop().unwrap();
        match self.execute(&mut call) {
            Ok(_) if call.is_abandoned => {}
            Ok(event) => {
                self.trace(&event);
                return self.turn(Wakeup::ActionEnded(call.id, event));
            }
            Err(due) => {
                call.due = due;
                self.open(call);
            }
        }
        Ok(())
    }

    fn step_daemon(&mut self) -> Checked {
        let daemon = &mut self.rejoin.as_mut().unwrap().daemon;
        let wakeup =
            daemon.step(&mut self.consul, &mut self.disk.state, self.now, &mut self.product_rng);
        wakeup.map_or(Ok(()), |wakeup| self.turn(wakeup))
    }

    fn step_agent(&mut self) {
        let was_registered = self.agent.ever_registered;
        if self.agent.step(&self.cluster, &self.disk, self.now, &mut self.rng) {
            self.trace(&format_args!("the client heartbeats"));
            self.history.heartbeat(self.now, self.agent.process.as_ref().unwrap().ttl);
            self.moves.allow(Side::of(self.agent.process.as_ref().unwrap().known[0]));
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
            Change::Listing(server, health) => {
                let address = self.cluster.address(server);
                self.consul
                    .list(&address.to_string(), health.map(|health| instance(address, health)));
            }
            Change::Cluster(side, life, health) => {
                for server in self.cluster.servers_of(side) {
                    self.apply(Change::Server(server, life));
                    self.apply(Change::Listing(server, health));
                }
            }
            Change::Leader(has_one) => self.cluster.has_leader = has_one,
            Change::WipeServers => {
                self.cluster.wipes += 1;
                self.cluster.wiped_at = self.now;
                self.agent.process.iter_mut().for_each(|process| process.rejected = process.ttl > 0)
            }
            Change::NodeDown(is_down) => self.cluster.holds_node_down = is_down,
            Change::RollBack => {
                self.cluster.allocation_index /= 2;
                self.agent.process.iter_mut().for_each(|process| process.ignores_work = true)
            }
            Change::Consul(behaviour) => self.consul.behave(behaviour),
            Change::LoseConsulState => self.consul.lose_state(),
            Change::Reregister => self.consul.list_only(&self.cluster.live_set()),
            Change::BrokenDisk(is_broken) => self.disk.state.is_broken = is_broken,
            Change::HungDisk(span) => self.disk.state.hung_until = self.now + span,
            Change::FreezeStream => self.consul.freeze_stream(),
            Change::Reconfigure => self.disk.config_version += 1,
            Change::LoseSavedList => self.disk.state.saved_list = None,
            Change::KillRejoin => {
                self.rejoin = None;
                self.moves.interrupt();
                self.calls.retain(Call::is_inside_nomad);
                self.calls.iter_mut().for_each(|call| call.is_abandoned = true);
            }
            Change::StartRejoin => {
                let start = || Rejoin::start(&self.setup, &self.disk, self.vice, self.now);
                self.rejoin.get_or_insert_with(start);
            }
            Change::Paused(paused) => self.disk.state.is_paused = paused,
            Change::StopAgent => {
                self.agent.process = None;
                self.history.agent_stopped(self.now);
                self.release_calls(true);
            }
            Change::StartAgent => self.agent.start(&self.disk, self.now),
            Change::RevokedToken(is_revoked) => self.agent.token_revoked = is_revoked,
            Change::ForwardedCall => {
                let process = self.agent.process.as_mut();
                if process.is_some_and(|it| it.forward(&self.cluster, self.now) == Route::Leader) {
                    self.step_agent();
                }
            }
            Change::EndFaults => self.end_faults(),
        }
        if let Some(rejoin) = &mut self.rejoin {
            rejoin.daemon.consul_changed(self.now);
        }
    }

    fn end_faults(&mut self) {
        use Change::*;
        while self.cluster.live().len() < self.setup.min_servers {
            self.apply(Server(self.cluster.unused_id(), Liveness::Up));
        }
        let repairs =
            [Leader(true), BrokenDisk(false), Paused(false), RevokedToken(false), NodeDown(false)];
        let starts = [Consul(Behaviour::Sound), Reregister, StartRejoin, StartAgent];
        repairs.into_iter().chain(starts).for_each(|change| self.apply(change));
    }
}
