//! Puts the parts together, and gives the verdict.

use std::num::NonZeroU16;
use std::time::Duration;

use super::consent::Circumstances;
use super::drop_in::WantedFile;
use super::entry::EntryMonitor;
use super::log::AgentLog;
use super::monitor::AgentMonitor;
use super::own_cluster::{COST_IN_CHECKS, OwnCluster};
use super::report::Evidence;
use super::rescue::Rescue;
use super::restart::{Restart, Situation};
use super::{
    Action, AgentInfo, Candidate, Contact, Event, GOSSIP_PORT, JoinAddress, Memory, RPC_PORT,
    RetryJoin, Search, Setup, Source,
};
use crate::consul::node::NodeEntry;
use crate::engine::raft::{Peers, RaftEvent, ServerMonitor};
use crate::engine::{
    Budget, FileSync, Gate, Inputs, Job, ListOrigin, Plan, Proof, Reconciler, ServerView,
    StateFileStatus, Verdict,
};
use crate::model::time::{Clock, secs};
use crate::model::{CertificateExpiry, Endpoint, Problem, Reason, ServerSet, Warning};

/// A cluster has at most 7 servers, unless its catalog is wrong.
const MAX_PER_SOURCE: usize = 16;
/// How often the servers of an agent that they refuse are read for the drop-in.
const LIST_PERIOD: Duration = secs(10);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub fallback: Vec<JoinAddress>,
    pub has_commands: bool,
    /// The servers' gossip port, if the config says.
    pub gossip_port: Option<NonZeroU16>,
    /// The one in the drop-in at the start. It stands until the agent has been read.
    pub written_port: Option<NonZeroU16>,
    /// What an earlier process saved.
    pub memory: Option<Memory>,
    pub dead_after: Duration,
    pub closes_connections: bool,
    pub is_single_pass: bool,
    pub splay: Option<Duration>,
    pub restarts: Budget,
}

#[derive(Debug)]
pub struct ConsulAgentReconciler {
    options: Options,
    agent: AgentMonitor,
    server: ServerMonitor,
    own: OwnCluster,
    list_servers: Job,
    entry: EntryMonitor,
    log: AgentLog,
    drop_in: FileSync<WantedFile>,
    rescue: Option<Rescue>,
    restart: Restart,
    missing_restart: Option<Warning>,
}

impl Options {
    /// Where it is not known, the agent dials the port on which it gossips itself.
    fn servers_port(&self, agent: &AgentMonitor) -> Option<NonZeroU16> {
        let from_agent =
            |info: &AgentInfo| info.servers_gossip_port.filter(|it| *it != info.own_port());
        let from_files =
            || self.written_port.or(agent.retry_join().addresses().find_map(|it| it.port));
        self.gossip_port.or(agent.info().map_or_else(from_files, from_agent))
    }

    fn search(
        &self,
        (own, was_moved): (&[Endpoint], bool),
        agent: &AgentMonitor,
        printed: &[JoinAddress],
        clock: &mut Clock,
    ) -> Search {
        let info = agent.info();
        let (own_port, servers_port) =
            (info.map_or(GOSSIP_PORT, AgentInfo::own_port), self.servers_port(agent));
        let listed_port = own.first().map(|server| server.port);
        let rpc_port = listed_port.or(info.and_then(|info| info.rpc_port)).unwrap_or(RPC_PORT);
        let servers = clock.sample(own, MAX_PER_SOURCE).into_iter();
        let mut candidates: Vec<Candidate> = servers
            .map(|server| Candidate {
                gossip: Endpoint {
                    host: server.host.clone(),
                    port: servers_port.unwrap_or(own_port),
                },
                rpc_port: server.port,
                source: Source::Remembered,
            })
            .collect();
        // An old address in `retry_join` may belong to another cluster by now.
        let (names, mut addresses): (Vec<_>, Vec<_>) =
            agent.retry_join().addresses().partition(|it| it.host.ip().is_none());
        addresses.retain(|_| was_moved);
        for (entries, port, source) in [
            (&addresses[..], None, Source::NewRetryJoin),
            (&self.fallback[..], servers_port, Source::Config),
            (&names, None, Source::Config),
            (printed, servers_port, Source::Command),
        ] {
            for entry in clock.sample(entries, MAX_PER_SOURCE) {
                let gossip = entry.or_port(port).endpoint(own_port);
                if !candidates.iter().any(|other| other.gossip == gossip) {
                    candidates.push(Candidate { gossip, rpc_port, source });
                }
            }
        }
        Search { candidates, datacenter: info.map(|info| info.datacenter.clone()) }
    }
}

impl ConsulAgentReconciler {
    pub fn new(mut options: Options) -> Self {
        Self {
            own: OwnCluster::new(options.memory.take()),
            list_servers: Job::default(),
            restart: Restart::new(Gate::new(options.restarts, None)),
            entry: EntryMonitor::new(options.is_single_pass),
            options,
            agent: AgentMonitor::default(),
            server: ServerMonitor::default(),
            log: AgentLog::default(),
            drop_in: FileSync::default(),
            rescue: None,
            missing_restart: None,
        }
    }

    pub fn info(&self) -> Option<&AgentInfo> {
        self.agent.info()
    }

    pub fn contact(&self) -> Option<&Contact> {
        self.agent.contact()
    }

    pub fn entry(&self) -> Option<&NodeEntry> {
        self.entry.latest()
    }

    /// What a rescue would probe now, without the commands.
    pub fn search(&self, view: &ServerView, clock: &mut Clock) -> Search {
        let was_moved = self.own.was_moved(&self.agent, view);
        self.options.search((&self.own.servers(view), was_moved), &self.agent, &[], clock)
    }

    pub fn wanted_file(&self, view: &ServerView) -> WantedFile {
        let memory = self.own.memory.get();
        if !memory.for_next_start.is_empty() {
            let entry = |it: &Endpoint| JoinAddress { host: it.host.clone(), port: Some(it.port) };
            return WantedFile::ForRestart(memory.for_next_start.iter().map(entry).collect());
        }
        if self.own.was_moved(&self.agent, view) || !self.own.needs_drop_in(&self.agent) {
            return WantedFile::Empty;
        }
        let info = self.agent.info();
        let with_port = |entry: &JoinAddress| {
            // With auto_encrypt, Consul skips an IPv6 address that has no port.
            let is_ipv6 = entry.host.ip().is_some_and(|ip| ip.is_ipv6());
            let own_port = is_ipv6.then(|| info.map_or(GOSSIP_PORT, AgentInfo::own_port));
            entry.or_port(self.options.servers_port(&self.agent).or(own_port))
        };
        let servers = self.own.servers(view).into_iter().take(MAX_PER_SOURCE);
        let own = Vec::from_iter(servers.map(|it| JoinAddress { host: it.host, port: None }));
        // Only a host that has no cluster yet may join whatever `fallback` leads to.
        let entries = if own.is_empty() { &self.options.fallback } else { &own };
        let is_current =
            memory.setup.is_some() || matches!(view.origin, ListOrigin::Consul | ListOrigin::Saved);
        WantedFile::Standing {
            entries: entries.iter().map(with_port).collect(),
            keeps_existing: own.is_empty() || !is_current,
        }
    }

    fn plan_rescue(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        let Self { options, agent, own, rescue, .. } = self;
        if !agent.is_cut_off(clock) {
            rescue.take_if(|rescue| !rescue.has_action_under_way());
            rescue.iter_mut().for_each(|rescue| rescue.consent.interrupt());
            return;
        }
        let rescue = rescue.get_or_insert_with(|| Rescue::new(agent, options, clock));
        let (cluster, info) = (own.cluster(view), agent.info());
        let servers = &cluster.servers;
        let host = Circumstances {
            is_pointed_elsewhere: own.is_pointed_elsewhere(agent, view),
            is_new: servers.is_empty() && info.is_some_and(|info| info.members <= 1),
            is_isolated: info.is_some_and(|info| info.is_isolated(servers.len())),
        };
        let search = |printed: &[JoinAddress], clock: &mut Clock| {
            options.search((servers, own.was_moved(agent, view)), agent, printed, clock)
        };
        rescue.plan(agent, &cluster, host, search, plan, clock);
        if options.has_commands {
            rescue.plan_commands(plan, clock);
        }
    }

    fn runs_a_server(&self) -> bool {
        self.agent.is_server() && self.agent.outage().is_none()
    }

    /// Follows a server, or finds out why a client's servers have no leader.
    fn plan_server(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        let runs_a_server = self.runs_a_server();
        let Self { options, agent, server, own, .. } = self;
        let wrap = |action| Action::Raft(action, agent.info().map(|it| it.datacenter.clone()));
        let servers = || {
            let port = agent.info().and_then(|info| info.rpc_port).unwrap_or(RPC_PORT);
            let named = options.fallback.iter().cloned().chain(agent.retry_join().addresses());
            let named = named.map(|entry| Endpoint { host: entry.host, port });
            Vec::from_iter(own.servers(view).into_iter().chain(named))
        };
        if runs_a_server {
            let marks = &own.memory.get().cluster.marks;
            return server.plan(|| Peers { servers: servers(), marks }, wrap, plan, clock);
        }
        server.forget();
        server.plan_asking(
            (agent.contact() == Some(&Contact::Leaderless)).then(servers),
            wrap,
            plan,
            clock,
        );
    }

    /// Chooses the servers that only a restart can bring the agent to. They stay chosen while it is
    /// down.
    fn plan_next_start(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        let rescue = self.rescue.as_ref().filter(|_| self.agent.is_cut_off(clock));
        if self.needs_a_new_certificate(clock) {
            plan.start_if_due(&mut self.list_servers, clock, || Action::ListServers);
        } else if let Some(servers) = rescue.and_then(Rescue::denied_servers) {
            self.own.set_next_start(servers, clock);
        } else if matches!(self.agent.contact(), Some(Contact::Leader(_) | Contact::Leaderless)) {
            self.own.set_next_start(Vec::new(), clock);
        }
    }

    /// The agent gossips with servers that refuse its certificate from `auto_encrypt`.
    fn needs_a_new_certificate(&self, clock: &Clock) -> bool {
        self.log.is_refused(clock.now) && self.agent.info().is_some_and(|it| it.uses_auto_encrypt)
    }

    fn evidence(&self, clock: &mut Clock) -> Evidence<'_> {
        let Self { options, agent, entry, log, server, .. } = self;
        let rescue = self.rescue.as_ref().filter(|_| agent.is_cut_off(clock));
        let has_fallback = !options.fallback.is_empty() || options.has_commands;
        Evidence { agent, entry, log, server, rescue, has_fallback }
    }

    fn leader_checked(&mut self, contact: Contact, reconnected: bool, clock: &mut Clock) {
        match &contact {
            Contact::Unanswered(why) => {
                self.log.call_failed(why.detail.as_deref().unwrap_or_default(), clock.now)
            }
            _ => self.log.call_passed(),
        }
        if self.agent.checked(contact, reconnected, clock) {
            self.entry.interrupt(&self.agent, clock);
            self.own.recheck();
        }
    }

    fn self_read(
        &mut self,
        info: Result<AgentInfo, Problem>,
        configured: RetryJoin,
        clock: &mut Clock,
    ) {
        let node =
            |info: &AgentInfo| (info.node_name.clone(), info.node_id.clone(), info.address.clone());
        let before = self.agent.info().map(node);
        let old_setup = self.agent.has_answers().then(|| self.agent.setup());
        // The operator may have pointed the agent elsewhere.
        let known = old_setup.as_ref().or(self.own.memory.get().setup.as_ref());
        if known.is_some_and(|known| known.configured != configured) {
            self.own.set_next_start(Vec::new(), clock);
        }
        self.agent.self_read(info, configured, clock);
        // An edit of its files counts only once the agent has been started with them.
        let loaded = |setup: Setup| (setup.loaded, setup.needs_drop_in);
        if old_setup.is_some_and(|old| loaded(old) != loaded(self.agent.setup())) {
            self.own.recheck();
        }
        if before.is_some() && before != self.agent.info().map(node) {
            self.entry.interrupt(&self.agent, clock);
        }
    }
}

impl Reconciler for ConsulAgentReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match (event, &mut self.rescue) {
            (Event::FileSynced(outcome), _) => self.drop_in.written(outcome, clock),
            (Event::MemorySaved(outcome), _) => self.own.memory.saved(outcome, clock),
            (Event::Identified(cluster), _) => self.own.identified(cluster, &self.agent, clock),
            (Event::Raft(event), _) => {
                let splay = if self.agent.is_server() {
                    Duration::ZERO
                } else {
                    self.agent.spread() * COST_IN_CHECKS
                };
                self.server.observe(event, splay, clock)
            }
            (Event::Forgot(outcome), _) => self.own.forgot(outcome, clock),
            (Event::ServersListed(servers), _) => {
                self.list_servers.finish(LIST_PERIOD, clock);
                if !servers.is_empty() {
                    self.own.set_next_start(servers, clock);
                }
            }
            (Event::LeaderChecked { contact, reconnected }, _) => {
                self.leader_checked(contact, reconnected, clock);
            }
            (Event::CheckRefused(problem), _) => self.agent.check_refused(problem, clock),
            (Event::EntryRead(outcome), _) => self.entry.was_read(outcome, &self.agent, clock),
            (Event::EntryWatched(outcome), _) => self.entry.watched(outcome, &self.agent, clock),
            (Event::LogRead(causes), _) => self.log.was_read(causes, clock),
            (Event::SelfRead { info, configured, missing_restart }, _) => {
                self.self_read(info.map(|info| *info), configured, clock);
                self.missing_restart = missing_restart;
            }
            (Event::Restarted(attempt), _) => {
                self.restart.ended(attempt, clock);
                self.agent.check_now(clock);
            }
            (Event::CommandsRan { found, failed }, Some(rescue)) => {
                rescue.commands_ran(found, failed, clock);
            }
            (Event::Searched(probes), Some(rescue)) => {
                rescue.searched(probes, &mut self.agent, clock)
            }
            (Event::Joined(outcome), Some(rescue)) => {
                if let Some(cluster) = rescue.joined(outcome, clock) {
                    self.own.switched(cluster, &self.agent, clock);
                }
                self.agent.check_now(clock);
            }
            (Event::DeadChecked(dead), Some(Rescue { dead_servers: Some(servers), .. })) => {
                servers.checked(dead, clock.now)
            }
            (
                Event::ConnectionsClosed(outcome),
                Some(Rescue { dead_servers: Some(servers), .. }),
            ) => {
                let has_closed = servers.closed(outcome, clock);
                if has_closed {
                    self.agent.check_now(clock);
                }
            }
            // A rescue outlives its actions.
            _ => {}
        }
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        self.rescue.iter_mut().for_each(|rescue| rescue.adopt(offer, clock));
    }

    fn is_failed_repair(event: &Event) -> bool {
        match event {
            Event::Restarted(attempt) => attempt.has_failed(),
            _ => matches!(event, Event::Joined(Err(_)) | Event::Raft(RaftEvent::Joined(Err(_)))),
        }
    }

    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        let view = inputs.view;
        self.agent.plan(plan, clock);
        self.plan_rescue(view, plan, clock);
        self.plan_server(view, plan, clock);
        self.plan_next_start(plan, clock);
        self.own.plan(&self.agent, inputs, plan, clock);
        let is_known = self.agent.has_answers() || self.own.memory.get().setup.is_some();
        if is_known && !self.agent.is_server() {
            self.drop_in.plan(self.wanted_file(view), Action::SyncFile, view, plan, clock);
        }
        self.entry.plan(&self.agent, plan, clock);
        let is_out = self.agent.knows_no_server()
            || (self.agent.reaches_leader() && self.entry.is_in_doubt());
        self.log.plan(is_out && !self.options.is_single_pass, plan, clock);
        // A stranded agent shows no new catalog, so only the drop-in tells of new servers.
        let servers = view.servers.addresses().chain(&self.own.memory.get().for_next_start);
        let situation = Situation {
            agent: &self.agent,
            rescue: self.rescue.as_ref().filter(|_| self.agent.is_cut_off(clock)),
            needs_a_new_certificate: self.needs_a_new_certificate(clock),
            is_file_written: self.drop_in.is_written(),
            servers: ServerSet::from_iter(servers.cloned()).fingerprint(),
        };
        self.restart.plan(situation, self.options.splay.unwrap_or_default(), plan, clock);
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let evidence = self.evidence(clock);
        let mut verdict = evidence.judge(clock);
        if self.runs_a_server() {
            let server = self.server.verdict(&self.own.memory.get().cluster.marks, clock.now);
            // Without a leader, the catalog can say nothing of this node.
            verdict = if server.proof == Proof::NotJoined { server } else { server.and(verdict) };
        }
        verdict.problems.extend(self.drop_in.problem().cloned());
        verdict.problems.extend(self.own.memory.problem().cloned());
        verdict.offers = Vec::from_iter(evidence.rescue.and_then(Rescue::offer));
        verdict.problems.extend(self.restart.problems());
        verdict
            .warnings
            .extend(evidence.warnings().into_iter().chain(self.missing_restart.clone()));
        verdict.node_id = self.agent.info().and_then(|info| info.node_id.clone());
        let certificate = self.agent.info().and_then(|info| info.certificate.as_ref()?.weakest());
        let expiry = certificate
            .map(|it| CertificateExpiry { certificate: "client", not_after: it.not_after });
        verdict.certificates = Vec::from_iter(expiry);
        verdict.prepared = self.drop_in.was_tried() || self.agent.is_server();
        // After a join, the list is fetched again and written before a single pass ends.
        let awaits_list = self.agent.is_proven(clock)
            && inputs
                .view
                .problem
                .as_ref()
                .is_some_and(|it| it.reason == Reason::ConsulAgentStranded);
        verdict.settled = (self.drop_in.is_settled() || !inputs.may_act || self.agent.is_server())
            && self.agent.has_answers()
            && !(self.runs_a_server() && self.server.has_work())
            && !self.agent.is_checking()
            && !self.entry.is_reading()
            && !(self.agent.reaches_leader() && verdict.proof != Proof::Joined)
            && !awaits_list
            && (self.own.is_settled() || inputs.state_file == StateFileStatus::Off)
            && self.rescue.as_ref().is_none_or(Rescue::is_exhausted);
        verdict
    }
}
