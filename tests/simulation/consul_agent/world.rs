//! One host with a Consul client agent and rejoin.

use std::fmt;

use fastrand::Rng;
use rejoin::agents::consul_agent::logic::{
    Action, ConsulAgentReconciler, Event, JoinAddress, Memory, Options,
};
use rejoin::engine::{ActionId, Budget, TargetSettings, Wakeup};
use rejoin::model::time::millis;
use rejoin::model::{Reason, Selector, ServerSet, State};

use super::agent::{
    Agent, ClusterId, RIVAL, STRAY, Servers, cluster_of, rpc_address, server_at, servers_of,
};
use super::faults::{Change, Discovery, Lead, Site, Stray, random_changes};
use super::sabotage::{Saboteur, Vice};
use crate::harness::consul::{Behaviour, Consul};
use crate::harness::daemon::{Daemon, ProductRng, StateDisk};
use crate::harness::timeline::{Timeline, delay};
use crate::harness::{
    Checked, MINUTE, Ms, NEVER, Rule, SECOND, Violation, instant, problem, require,
};

pub const NAME: &str = "consul.example";
pub const RESTART_INTERVAL: Ms = 3 * MINUTE;
pub const DEAD_AFTER: Ms = 40 * SECOND;
/// No pause between two searches is so long that a cluster could live through it unnoticed.
const UNMISSABLE: Ms = 25 * SECOND;
const FAULTS_LAST: Ms = 100 * SECOND;
/// Covers gossip, a slept-through long poll and the longest backoffs.
const TO_CONVERGE: Ms = 3 * MINUTE;
const TICK: Ms = 500;
const WAIT: Ms = 55 * SECOND;

/// A call takes effect when it arrives, and its reply takes time too.
enum Message {
    Call(ActionId, Action),
    Reply(ActionId, Event),
}

#[derive(Default)]
pub struct Log {
    pub checks: usize,
    pub entry_reads: usize,
    pub searches: usize,
    pub strays_probed: usize,
    pub joins_sent: usize,
    pub joins: usize,
    pub closes: usize,
    pub restarts: usize,
    pub changes_of_cluster: usize,
    pub forgotten: usize,
    pub adoptions: usize,
    pub offers: usize,
}

pub struct World {
    pub now: Ms,
    pub site: Site,
    pub changes: Timeline<Change>,
    pub servers: Servers,
    pub stray: Option<Stray>,
    pub lead: Lead,
    pub agent: Agent,
    /// The cluster that the agent last joined, or that the operator has pointed it at since.
    pub home: ClusterId,
    pub was_moved: bool,
    /// It has joined the cluster that it was moved to.
    pub has_arrived: bool,
    pub adopted: Vec<ClusterId>,
    /// The cluster from which the running rejoin has taken the agent to an unknown one.
    pub left_behind: Option<ClusterId>,
    pub memory: Option<Memory>,
    pub daemon: Option<Daemon<Saboteur>>,
    pub state: StateDisk,
    pub file: Option<(Vec<JoinAddress>, Ms)>,
    pub is_folder_broken: bool,
    pub restarted_at: Option<Ms>,
    /// The last moments at which the agent did, and did not, reach a leader.
    pub joined_at: Ms,
    pub cut_off_at: Ms,
    /// Since when the servers have held the node as failed.
    pub node_failed_at: Option<Ms>,
    pub log: Log,
    /// How long a call or a reply takes, at a site without late calls.
    pub latency: Ms,
    rng: Rng,
    product_rng: ProductRng,
    vice: Option<Vice>,
    is_traced: bool,
    messages: Timeline<Message>,
    /// When the blocking query on the node times out, and whether it hangs until then.
    watch: Option<(Ms, bool)>,
    next_tick: Ms,
    gossip_gives_up_after: Ms,
    consul: Consul,
    /// How the catalog behaves while the agent has a server, and what the watch sees now.
    behaviour: Behaviour,
    shown: (Behaviour, usize),
}

impl World {
    /// A host whose agent is joined.
    pub fn new(seed: u64, site: Site, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            now: 0,
            site,
            changes: Timeline::default(),
            servers: Servers::new(),
            lead: Lead::Latest,
            home: 1,
            was_moved: false,
            has_arrived: false,
            adopted: Vec::new(),
            left_behind: None,
            memory: None,
            stray: None,
            agent: Agent { is_running: true, ..Agent::default() },
            daemon: None,
            state: StateDisk::default(),
            file: None,
            is_folder_broken: false,
            restarted_at: None,
            joined_at: 0,
            cut_off_at: 0,
            node_failed_at: None,
            watch: None,
            log: Log::default(),
            gossip_gives_up_after: rng.u64(15 * SECOND..40 * SECOND),
            latency: 2,
            rng,
            product_rng: ProductRng::of_seed(seed),
            vice: None,
            is_traced,
            messages: Timeline::default(),
            next_tick: 0,
            consul: Consul::default(),
            behaviour: Behaviour::Sound,
            shown: (Behaviour::Sound, 0),
        };
        world.trace(&site);
        world.enter(1);
        world.changes.add(0, Change::RejoinRuns(true));
        world
    }

    /// Runs a seed's schedule of faults, and the recovery after it.
    pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self { vice, ..Self::new(rng.u64(..), Site::random(&mut rng), is_traced) };
        world.changes = random_changes(&mut rng, FAULTS_LAST);
        world.changes.add(0, Change::RejoinRuns(true));
        world.run_until(FAULTS_LAST)?;
        if !world.converge()? {
            world.check_asks_for_adopt()?;
            world.adopt()?;
            require(world.converge()?, Rule::Converges, "did not join after adopt", world.now)?;
        }
        world.check_forgetting()?;
        Ok(world.log)
    }

    fn converge(&mut self) -> Result<bool, Violation> {
        let needs_restart = self.site.is_join_denied || self.site.discovery == Discovery::Cloud;
        let end = self.now + TO_CONVERGE + if needs_restart { RESTART_INTERVAL } else { 0 };
        while !self.has_converged() && self.now < end {
            self.run_until(self.now + SECOND)?;
        }
        Ok(self.has_converged())
    }

    /// Only an agent that depends on the drop-in may be left with servers in it.
    fn has_converged(&self) -> bool {
        let entries = self.file.iter().flat_map(|(entries, _)| entries);
        let has_own = self.was_moved || self.finds_servers_itself();
        let needed = servers_of(self.home).filter(|_| self.site.is_join_denied && !has_own);
        entries.map(|entry| server_at(&entry.host)).eq(needed.map(Some))
            && self.daemon.as_ref().is_some_and(|daemon| daemon.status.state == State::Joined)
            && self.reaches_leader()
    }

    fn finds_servers_itself(&self) -> bool {
        matches!(self.site.discovery, Discovery::OwnRetryJoin | Discovery::Cloud)
    }

    /// The cluster of the agent's first server, if that answers and has a leader.
    pub fn reached_cluster(&self) -> Option<ClusterId> {
        let server = self.agent.known.first().filter(|it| self.servers.is_up(**it, self.now));
        server.map(|it| cluster_of(*it)).filter(|it| self.servers.has_leader(*it, self.now))
    }

    pub fn reaches_leader(&self) -> bool {
        self.reached_cluster().is_some()
    }

    pub fn enter(&mut self, cluster: ClusterId) {
        let origin = |cluster: ClusterId| self.servers.clusters[cluster].origin;
        self.log.changes_of_cluster += usize::from(origin(cluster) != origin(self.home));
        (self.home, self.has_arrived) = (cluster, self.was_moved);
        self.agent.join(cluster, &self.servers, self.now);
    }

    /// The operator checks what is on offer, and never adopts a stray server.
    fn adopt(&mut self) -> Checked {
        let offers = self.daemon.as_ref().map(|daemon| &daemon.status.offers[..]);
        let Some([offer]) = offers else { return Ok(()) };
        let servers = Vec::from_iter(offer.servers.iter().filter_map(|it| server_at(&it.host)));
        if servers.contains(&STRAY) {
            return Ok(());
        }
        self.adopted.extend(servers.into_iter().map(cluster_of));
        self.log.adoptions += 1;
        self.turn(Wakeup::Adopt(offer.id.clone()))
    }

    fn trace(&self, what: &dyn fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.now);
        }
    }

    fn delay(&mut self) -> Ms {
        if self.site.has_late_calls { delay(&mut self.rng) } else { self.latency }
    }

    pub fn run_until(&mut self, end: Ms) -> Checked {
        loop {
            let daemon_due = self.daemon.as_ref().map_or(NEVER, Daemon::due);
            let due = self.changes.due().min(self.messages.due()).min(daemon_due);
            self.now = due.min(self.next_tick).min(end + 1);
            if self.now > end {
                self.now = end;
                return Ok(());
            }
            if self.now == self.changes.due() {
                let change = self.changes.pop();
                self.apply(change)?;
            } else if self.now == self.next_tick {
                self.next_tick += TICK;
                self.tick()?;
            } else if self.now == self.messages.due() {
                self.deliver()?;
            } else if let Some(daemon) = &mut self.daemon {
                let wakeup =
                    daemon.step(&mut self.consul, &mut self.state, self.now, &mut self.product_rng);
                wakeup.map_or(Ok(()), |wakeup| self.turn(wakeup))?;
            }
            *if self.reaches_leader() { &mut self.joined_at } else { &mut self.cut_off_at } =
                self.now;
        }
    }

    fn deliver(&mut self) -> Checked {
        match self.messages.pop() {
            Message::Call(id, action) if self.state.holds_up(&action, self.now) => {
                self.messages.add(self.state.hung_until, Message::Call(id, action));
            }
            Message::Call(id, watch @ Action::WatchEntry(_)) => {
                let has_leader = self.reaches_leader();
                let (ends_at, hangs) = self.watch.get_or_insert((self.now + WAIT, false));
                *hangs |= !has_leader;
                let has_failed = !*hangs && self.node_failed_at.is_some();
                if has_failed || self.now >= *ends_at {
                    let outcome =
                        (!*hangs).then_some(has_failed).ok_or(problem(Reason::ConsulUnreachable));
                    self.watch = None;
                    self.messages.add(self.now, Message::Reply(id, Event::EntryWatched(outcome)));
                } else {
                    self.messages.add(self.now + TICK, Message::Call(id, watch));
                }
            }
            Message::Call(id, action) => {
                let (event, takes) = self.execute(action)?;
                let at = self.now + takes.max(self.delay());
                self.messages.add(at, Message::Reply(id, event));
            }
            Message::Reply(id, event) => {
                self.trace(&format_args!("  {event}"));
                self.turn(Wakeup::ActionEnded(id, event))?;
            }
        }
        Ok(())
    }

    fn turn(&mut self, wakeup: Wakeup<Event>) -> Checked {
        let daemon = self.daemon.as_mut().unwrap();
        let has_file = self.memory.is_some();
        let actions =
            daemon.turn(wakeup, &self.state, has_file, self.now, &mut self.product_rng)?;
        self.log.offers += daemon.status.offers.len();
        for (id, action) in actions {
            self.trace(&action);
            self.check_action(&action)?;
            self.log.joins_sent += usize::from(matches!(action, Action::Join { .. }));
            let at = self.now + self.delay();
            self.messages.add(at, Message::Call(id, action));
        }
        self.check_status()
    }

    /// What the agent does by itself, and what a watch through it then sees.
    fn tick(&mut self) -> Checked {
        self.agent.gossip(&self.servers, self.gossip_gives_up_after, self.now);
        if self.agent.is_retrying {
            self.retry_join()?;
        }
        let Self { agent, servers, now, .. } = self;
        for server in servers_of(self.home) {
            let has_lasted = *now >= servers.all[server].down_until.saturating_add(UNMISSABLE);
            if has_lasted || (servers.is_up(server, *now) && agent.known.contains(&server)) {
                servers.clusters[self.home].seen_at = *now;
            }
        }
        let behaviour = if self.reaches_leader() { self.behaviour } else { Behaviour::Failing };
        if self.shown != (behaviour, self.home) {
            self.shown = (behaviour, self.home);
            self.consul.list_only(&servers_of(self.home).map(rpc_address).collect());
            self.consul.behave(behaviour);
            self.daemon.iter_mut().for_each(|daemon| daemon.consul_changed(self.now));
        }
        Ok(())
    }

    /// The agent joins every entry that answers.
    fn retry_join(&mut self) -> Checked {
        let answering = |servers: Vec<usize>| {
            let up = servers.into_iter().filter(|it| self.servers.is_up(*it, self.now));
            Vec::from_iter(up.map(cluster_of))
        };
        let own = answering(match self.was_moved {
            true => servers_of(RIVAL).collect(),
            false => self.servers.present().filter(|_| self.finds_servers_itself()).collect(),
        });
        let resolve = |host| server_at(host).map_or(self.discovered(), |server| vec![server]);
        let ours = answering(self.agent.loaded.iter().flat_map(resolve).collect());
        for cluster in ours.iter().filter(|cluster| !own.contains(cluster)) {
            self.check_merge(*cluster)?;
        }
        ours.into_iter().chain(own).for_each(|cluster| self.enter(cluster));
        Ok(())
    }

    fn apply(&mut self, change: Change) -> Checked {
        self.trace(&change);
        let (now, present) = (self.now, self.servers.present());
        match change {
            Change::Replace { is_silent, elects_in, keeps_data } => {
                self.servers.replace(is_silent, keeps_data, now, now + elects_in);
            }
            Change::Outage { is_silent, lasts } => {
                present.for_each(|server| self.servers.stop(server, is_silent, now, now + lasts));
            }
            Change::RivalOutage { lasts } => {
                servers_of(RIVAL).for_each(|it| self.servers.stop(it, false, now, now + lasts));
            }
            Change::Lead(lead) => self.lead = lead,
            // The manual tells the operator of such an agent to wait for an empty drop-in.
            Change::Move
                if self.site.is_join_denied
                    && self.file.as_ref().is_some_and(|(entries, _)| !entries.is_empty()) => {}
            Change::Move if self.was_moved => {}
            Change::Move => {
                (self.home, self.was_moved) = (RIVAL, true);
                self.start_agent();
            }
            // The move has dropped the only entry that could lead to that cluster's next servers.
            Change::Adopt if self.was_moved && self.finds_servers_itself() => {}
            Change::Adopt => self.adopt()?,
            Change::OneServerFails { lasts } => {
                self.servers.stop(present.start, true, now, now + lasts);
            }
            Change::LoseLeader { lasts } => {
                self.servers.clusters.last_mut().unwrap().leaderless_until = now + lasts
            }
            // A server that will not be questioned is told apart only by the agent's own check.
            Change::Stray(stray) if self.site.is_rpc_mute => {
                self.stray = stray.and(Some(Stray::OtherDatacenter));
            }
            Change::Stray(stray) => self.stray = stray,
            Change::NodeFails(fails) => {
                self.node_failed_at = fails.then(|| self.node_failed_at.unwrap_or(now));
            }
            Change::Catalog(behaviour) => self.behaviour = behaviour,
            Change::AgentRuns(true) if self.agent.is_running => {}
            Change::AgentRuns(true) => self.start_agent(),
            Change::AgentRuns(false) => self.agent = Agent::default(),
            Change::RejoinRuns(true) if self.daemon.is_some() => {}
            Change::RejoinRuns(true) => self.start_rejoin(),
            Change::RejoinRuns(false) => {
                (self.daemon, self.messages, self.watch, self.left_behind) = Default::default()
            }
            Change::Paused(is_paused) => self.state.is_paused = is_paused,
            Change::FolderBroken(is_broken) => self.is_folder_broken = is_broken,
            Change::DiskHangs { lasts } => self.state.hung_until = now + lasts,
        }
        Ok(())
    }

    pub fn start_agent(&mut self) {
        let entries = self.file.iter().flat_map(|(entries, _)| entries);
        let loaded = entries.map(|entry| entry.host.clone()).collect();
        let (is_running, is_retrying, has_new_connection) = (true, true, true);
        self.agent =
            Agent { is_running, loaded, is_retrying, has_new_connection, ..Agent::default() };
    }

    fn start_rejoin(&mut self) {
        let Site { discovery, may_restart, .. } = self.site;
        let real = ConsulAgentReconciler::new(Options {
            fallback: NAME
                .parse()
                .into_iter()
                .filter(|_| discovery == Discovery::Fallback)
                .collect(),
            has_commands: discovery == Discovery::Command,
            memory: self.memory.clone(),
            dead_after: millis(DEAD_AFTER),
            closes_connections: true,
            restarts: Budget {
                min_interval: may_restart.then_some(millis(RESTART_INTERVAL)),
                not_before: self.restarted_at.map(|at| instant(at + RESTART_INTERVAL)),
            },
            ..Options::default()
        });
        let target = TargetSettings::new("consul_agent", "consul_agent", Selector::new("consul"));
        let leftovers =
            self.state.leftovers(ServerSet::default(), self.file.as_ref().map(|it| it.1));
        let saboteur = Saboteur { real, vice: self.vice };
        self.daemon = Some(Daemon::start(target, saboteur, leftovers, self.now));
    }
}
