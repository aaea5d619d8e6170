//! Runs rejoin beside the local server, and holds it to the rules.

use fastrand::Rng;
use rejoin::agents::nomad::logic::{
    Action, ClusterId, ClusterRecord, Event, HealthCheck, NomadReconciler, Options, Probe,
    ProbeResult, ServerInfo,
};
use rejoin::engine::raft::{Autopilot, OwnServer, RaftEvent, Reading};
use rejoin::engine::{ActionId, TargetSettings, Wakeup};
use rejoin::model::{Endpoint, Reason, Selector, ServerSet, State};

use super::clusters::{Change, Clusters, LOCAL, Server, cluster_of, rpc_address};
use crate::harness::Rule::*;
use crate::harness::consul::Consul;
use crate::harness::daemon::{Daemon, ProductRng, StateDisk};
use crate::harness::timeline::Timeline;
use crate::harness::{Checked, MINUTE, Ms, SECOND, Violation, problem, require};

/// The time between two reads of the server, and a read.
const TO_NOTICE: Ms = 5 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vice {
    JoinsWhatItAsks,
    /// Every answer seems to have the marks of the host's own cluster.
    TrustsAddresses,
    ImaginesALeader,
    NeverJoins,
}

#[derive(Default)]
pub struct Log {
    pub repairs: usize,
    pub met_a_stranger: bool,
}

pub struct World {
    now: Ms,
    clusters: Clusters,
    consul: Consul,
    disk: StateDisk,
    record: Option<ClusterRecord>,
    daemon: Daemon<NomadReconciler>,
    calls: Timeline<(ActionId, Action)>,
    led_at: Ms,
    log: Log,
    vice: Option<Vice>,
    is_traced: bool,
    rng: Rng,
    product_rng: ProductRng,
}

fn start(record: Option<ClusterRecord>, disk: &StateDisk, now: Ms) -> Daemon<NomadReconciler> {
    let target = TargetSettings::new("nomad", "nomad", Selector::new("nomad"));
    let options = Options { selection: target.policy.selection_id(), record, ..Options::default() };
    let leftovers = disk.leftovers(ServerSet::default(), None);
    Daemon::start(target, NomadReconciler::new(options), leftovers, now)
}

impl World {
    pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
        let disk = StateDisk::default();
        let mut world = Self {
            now: 0,
            clusters: Clusters::new(),
            consul: Consul::default(),
            daemon: start(None, &disk, 0),
            disk,
            record: None,
            calls: Timeline::default(),
            led_at: 0,
            log: Log::default(),
            vice,
            is_traced,
            rng: Rng::with_seed(seed).fork(),
            product_rng: ProductRng::of_seed(seed),
        };
        world.apply(Change::Cut(false));
        world.run_for(10 * SECOND)?;
        for _ in 0..world.rng.u8(1..10) {
            world.stage_a_fault()?;
            let calm = if world.rng.bool() { 0 } else { world.rng.u64(..12 * SECOND) };
            world.run_for(calm)?;
        }
        world.converge()?;
        Ok(world.log)
    }

    fn stage_a_fault(&mut self) -> Checked {
        match self.rng.u8(..16) {
            0 => self.disk.is_paused = true,
            choice @ (1 | 2) => {
                self.record.take_if(|_| choice == 2);
                self.daemon = start(self.record.clone(), &self.disk, self.now);
                self.calls = Timeline::default();
            }
            // The whole cluster moves, and another one takes its addresses.
            3 => {
                self.move_local()?;
                [Change::Move(1), Change::Move(2), Change::BuildSecond]
                    .into_iter()
                    .for_each(|change| self.apply(change))
            }
            _ => match Change::any(&mut self.rng) {
                Change::Move(LOCAL) => self.move_local()?,
                change => self.apply(change),
            },
        }
        Ok(())
    }

    /// No server stops, gets another address and starts again in less than a second.
    fn move_local(&mut self) -> Checked {
        self.apply(Change::Stop(LOCAL));
        self.run_for(SECOND)?;
        self.apply(Change::Move(LOCAL));
        Ok(())
    }

    fn apply(&mut self, change: Change) {
        self.note_leader();
        self.clusters.apply(change, &mut self.rng);
        self.trace(&(change, &self.clusters));
        let running = self.clusters.servers.iter().filter(|it| it.is_up);
        self.consul.list_only(&running.map(|it| rpc_address(it.address)).collect());
        self.daemon.consul_changed(self.now);
    }

    /// With all three running, the host ends joined, if its peers still hold it at its address.
    fn converge(&mut self) -> Checked {
        self.disk.is_paused = false;
        self.apply(Change::Cut(false));
        for server in 0..3 {
            if !self.clusters.servers[server].is_up {
                self.apply(Change::Restart(server));
            }
        }
        self.run_for(MINUTE)?;
        let servers = &self.clusters.servers;
        // With no address in common, a peer looks like a stranger whose dead server had this one's.
        let is_akin = |it: &Server| {
            it.raft.iter().flatten().any(|one| servers[LOCAL].raft.contains(&Some(*one)))
        };
        let is_held = servers[1..3]
            .iter()
            .any(|it| it.raft[LOCAL] == Some(servers[LOCAL].address) && is_akin(it));
        let status = &self.daemon.status;
        let has_a_cause = matches!(
            status.problems.first().map(|it| it.reason),
            Some(Reason::NoLeader | Reason::ServerIsolated)
        );
        let is_done = status.state == State::Joined
            || (!is_held && self.clusters.leader(LOCAL).is_none() && has_a_cause);
        self.trace(status);
        require(is_done, Converges, "is neither joined nor out for a named cause", self.now)
    }

    fn trace(&self, what: &dyn std::fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.now);
        }
    }

    fn note_leader(&mut self) {
        if self.clusters.leader(LOCAL).is_some() {
            self.led_at = self.now;
        }
    }

    fn run_for(&mut self, span: Ms) -> Checked {
        let end = self.now + span;
        // No address changes hands between an answer and the join that rests on it.
        let is_joining = |(_, action): &(_, Action)| matches!(action, Action::JoinPeers(_));
        while self.calls.due().min(self.daemon.due()) <= end || self.calls.any(is_joining) {
            self.now = self.calls.due().min(self.daemon.due());
            let wakeup = if self.now == self.calls.due() {
                let (id, action) = self.calls.pop();
                Some(Wakeup::ActionEnded(id, self.execute(action)?))
            } else {
                self.daemon.step(&mut self.consul, &mut self.disk, self.now, &mut self.product_rng)
            };
            wakeup.map_or(Ok(()), |wakeup| self.turn(wakeup))?;
        }
        self.now = self.now.max(end);
        Ok(())
    }

    fn turn(&mut self, wakeup: Wakeup<Event>) -> Checked {
        let (now, has_record) = (self.now, self.record.is_some());
        self.note_leader();
        let was_led = now <= self.led_at + TO_NOTICE;
        for (id, action) in
            self.daemon.turn(wakeup, &self.disk, has_record, now, &mut self.product_rng)?
        {
            self.trace(&action);
            let is_join = matches!(action, Action::JoinPeers(_));
            require(!(is_join && self.disk.is_paused), StillWhilePaused, "joined in a pause", now)?;
            let takes = match action {
                Action::ReadLog(_) => 20 * SECOND,
                _ => self.rng.u64(1..10),
            };
            self.calls.add(now + takes, (id, action));
        }
        let is_honest = was_led || !self.daemon.status.state.is_ready();
        require(is_honest, JoinedMeansProven, "reported a server without a leader as joined", now)
    }

    fn execute(&mut self, action: Action) -> Result<Event, Violation> {
        Ok(match action {
            Action::ReadConfig => Event::ConfigRead(Default::default()),
            Action::WriteDropIn(_) => Event::DropInWritten(Ok(())),
            Action::WriteIpFile(_) => Event::IpFileWritten(Ok(())),
            Action::CheckHost { .. } => Event::HostChecked(Default::default()),
            Action::ReadLog(source) => Event::LogRead(source, Default::default()),
            Action::SaveRecord(record) => {
                Event::RecordSaved(self.disk.save(&mut self.record, *record))
            }
            Action::CheckHealth => {
                let health = match self.clusters.servers[LOCAL].is_up {
                    true => HealthCheck::OnlyServer,
                    false => HealthCheck::Absent(problem(Reason::AgentUnreachable)),
                };
                Event::HealthChecked { health, reconnected: false }
            }
            Action::ProbeServer { round, candidate, .. } => {
                Event::ServerProbed { round, probe: self.probe(&candidate.address), candidate }
            }
            Action::ReadServer => {
                let reading = self.read().ok_or(problem(Reason::AgentUnreachable));
                Event::Raft(RaftEvent::ServerRead(reading.into()))
            }
            Action::AskPeers(servers, _) => {
                let servers = Vec::from_iter(servers.into_iter().map(|it| it.address));
                if self.vice == Some(Vice::JoinsWhatItAsks) {
                    self.join(&servers)?;
                }
                let answer = |server: Endpoint| {
                    let mut probe = self.probe(&server);
                    if self.vice == Some(Vice::TrustsAddresses) {
                        probe.raft.iter_mut().for_each(|view| view.marks = ["0".into()].into());
                    }
                    (server, probe.result.answer(probe.raft.as_ref()))
                };
                Event::Raft(RaftEvent::Asked(servers.into_iter().map(answer).collect()))
            }
            Action::JoinPeers(servers) => {
                if self.vice != Some(Vice::NeverJoins) {
                    self.join(&servers)?;
                }
                Event::Raft(RaftEvent::Joined(Ok(())))
            }
            _ => {
                return Err(Violation {
                    rule: LeaveHealthyAlone,
                    at: self.now,
                    what: "took a server for a client",
                });
            }
        })
    }

    fn read(&self) -> Option<Reading> {
        let (server, mut view) = (&self.clusters.servers[LOCAL], self.clusters.view(LOCAL));
        let address = rpc_address(server.address);
        if self.vice == Some(Vice::ImaginesALeader) {
            view.leader = Some(address.clone());
        }
        let own = OwnServer {
            held_at: server.raft[LOCAL].map(rpc_address),
            gossip_port: 4648.try_into().unwrap(),
            bootstrap_expect: Some(3),
            address,
        };
        server.is_up.then(|| Reading {
            view,
            own: Ok(own),
            autopilot: Autopilot::Members(Vec::new()),
        })
    }

    fn probe(&mut self, address: &Endpoint) -> Probe {
        let server = match self.clusters.running_at(address) {
            found if self.clusters.is_local_cut && found != Some(LOCAL) => {
                return ProbeResult::Silent("no answer".into()).into();
            }
            None => return ProbeResult::Silent("connection refused".into()).into(),
            Some(server) => server,
        };
        self.log.met_a_stranger |=
            cluster_of(server) == 1 && self.clusters.view(LOCAL).peers.contains(address);
        let view = self.clusters.view(server);
        let cluster = ClusterId::new(Vec::from_iter(view.marks.clone()), view.peers.clone());
        let result = match view.leader {
            Some(_) => ProbeResult::Ready(ServerInfo { regions: view.regions.clone(), cluster }),
            None => ProbeResult::Leaderless,
        };
        Probe { raft: Some(view), ..result.into() }
    }

    fn join(&mut self, addresses: &[Endpoint]) -> Checked {
        let had_leader = self.clusters.leader(LOCAL).is_some();
        let can_dial = self.clusters.servers[LOCAL].is_up && !self.clusters.is_local_cut;
        for address in addresses.iter().filter(|_| can_dial) {
            let Some(server) = self.clusters.running_at(address) else { continue };
            require(cluster_of(server) == 0, NoBridge, "joined another cluster", self.now)?;
            self.clusters.join(LOCAL, server);
        }
        self.log.repairs += usize::from(!had_leader && self.clusters.leader(LOCAL).is_some());
        Ok(())
    }
}
