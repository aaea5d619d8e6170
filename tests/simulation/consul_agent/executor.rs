//! What each action does to the model.

use rejoin::agents::consul_agent::logic::drop_in::WantedFile;
use rejoin::agents::consul_agent::logic::{
    Action, AgentInfo, Candidate, Cluster, Contact, Event, Marks, Probe, ProbeResult, RetryJoin,
    Search, Setup,
};
use rejoin::consul::node::{NodeEntry, NodeReading};
use rejoin::engine::Attempt;
use rejoin::engine::raft::{Answer, RaftAction, RaftEvent};
use rejoin::model::{Endpoint, Problem, Reason};

use super::agent::{
    ClusterId, RIVAL, STRAY, ServerId, cluster_of, rpc_address, server_at, servers_of,
};
use super::faults::{Discovery, Lead, Stray};
use super::world::{NAME, World};
use crate::harness::{Ms, SECOND, Violation, problem};

/// How long a server must be silent to count as dead.
const SILENT_FOR: Ms = 2250;

fn leader(cluster: ClusterId) -> Endpoint {
    rpc_address(servers_of(cluster).end - 1)
}

impl World {
    /// Also says how long the action takes.
    pub(super) fn execute(&mut self, action: Action) -> Result<(Event, Ms), Violation> {
        self.check_effect(&action)?;
        Ok(match action {
            Action::SyncFile(wanted) => (Event::FileSynced(self.write(wanted)), 0),
            Action::CheckLeader => {
                let (contact, takes) = self.check_leader();
                let reconnected = std::mem::take(&mut self.agent.has_new_connection);
                (Event::LeaderChecked { contact, reconnected }, takes)
            }
            Action::SaveMemory(memory) => {
                (Event::MemorySaved(self.state.save(&mut self.memory, memory)), 0)
            }
            Action::ReadSelf => {
                let (info, configured) = (self.info().map(Box::new), self.own_retry_join());
                let configured = RetryJoin::from_iter(configured);
                (Event::SelfRead { info, configured, missing_restart: None }, 0)
            }
            Action::Identify(_) => (Event::Identified(self.identify()), 0),
            Action::ListServers => unreachable!("no site uses auto_encrypt"),
            Action::Forget => (Event::Forgot(self.forget()), 0),
            Action::ReadEntry(_) => (Event::EntryRead(self.entry()), 0),
            Action::WatchEntry(_) => unreachable!("the world holds it until it ends"),
            Action::ReadLog => (Event::LogRead(Some(Vec::new())), 20 * SECOND),
            Action::RunCommands => {
                let address = |server| rpc_address(server).host.to_string().parse().unwrap();
                let found = self.discovered().into_iter().map(address).collect();
                (Event::CommandsRan { found, failed: Vec::new() }, 300)
            }
            Action::Search(search) => {
                let probes = self.search(search);
                let takes = if probes.iter().any(Probe::is_silent) { SECOND } else { 0 };
                (Event::Searched(probes), takes)
            }
            Action::CheckDead(mut servers) => {
                servers.retain(|it| !self.servers.is_up(server_at(&it.host).unwrap(), self.now));
                let takes = if servers.is_empty() { 0 } else { SILENT_FOR };
                (Event::DeadChecked(servers), takes)
            }
            Action::Join { server, setup } => (Event::Joined(self.join(&server, &setup)), 0),
            Action::CloseConnections(servers) => {
                (Event::ConnectionsClosed(Ok(self.close(&servers))), 0)
            }
            Action::Raft(RaftAction::Ask(servers), _) => {
                let answers = servers.into_iter().map(|server| (server, Answer::Closed));
                (Event::Raft(RaftEvent::Asked(answers.collect())), 0)
            }
            Action::Raft(..) => unreachable!("this agent is only a client"),
            Action::Restart => {
                self.log.restarts += 1;
                self.start_agent();
                (Event::Restarted(Attempt::Done), SECOND)
            }
        })
    }

    fn write(&mut self, wanted: WantedFile) -> Result<(), Problem> {
        let has_own = self.own_retry_join().is_some();
        let entries = wanted.entries(self.file.is_some(), || has_own);
        let is_new = |new: &&[_]| self.file.as_ref().is_none_or(|(old, _)| old != new);
        if let Some(entries) = entries.filter(is_new) {
            if self.is_folder_broken {
                return Err(problem(Reason::WriteFailed));
            }
            self.file = Some((entries.to_vec(), self.now));
        }
        Ok(())
    }

    fn own_retry_join(&self) -> Option<&'static str> {
        match self.site.discovery {
            _ if self.was_moved => Some("10.0.0.0"),
            Discovery::OwnRetryJoin => Some(NAME),
            Discovery::Cloud => Some("provider=cloud"),
            Discovery::Fallback | Discovery::Command => None,
        }
    }

    fn identify(&self) -> Option<Cluster> {
        let cluster = self.reached_cluster()?;
        let marks = if self.site.is_rpc_mute { Marks::new() } else { self.marks(cluster) };
        Some(Cluster { servers: servers_of(cluster).map(rpc_address).collect(), marks })
    }

    fn forget(&mut self) -> Result<(), Problem> {
        let cluster = self.reached_cluster().ok_or(problem(Reason::ServersUnreachable))?;
        let before = self.agent.failed.len();
        self.agent.failed.retain(|server| cluster_of(*server) == cluster);
        self.log.forgotten += before - self.agent.failed.len();
        Ok(())
    }

    fn marks(&self, cluster: ClusterId) -> Marks {
        [self.servers.clusters[cluster].origin.to_string()].into()
    }

    fn check_leader(&mut self) -> (Contact, Ms) {
        self.log.checks += 1;
        let unanswered = Contact::Unanswered(problem(Reason::ServersUnreachable));
        match self.agent.known.first().map(|server| self.servers.all[*server]) {
            _ if !self.agent.is_running => {
                (Contact::AgentDown(problem(Reason::AgentUnreachable)), 0)
            }
            None => (Contact::Stranded(problem(Reason::ConsulAgentStranded)), 0),
            Some(_) if self.reaches_leader() => {
                (Contact::Leader(leader(self.reached_cluster().unwrap())), 0)
            }
            Some(server) if server.is_up(self.now) => (Contact::Leaderless, 0),
            Some(server) if server.is_silent => (unanswered, 1500),
            Some(_) => {
                self.agent.known.rotate_left(1);
                (unanswered, 0)
            }
        }
    }

    fn entry(&mut self) -> Result<NodeReading, Problem> {
        self.log.entry_reads += 1;
        let is_alive = self.node_failed_at.is_none();
        let entry = Some(NodeEntry { is_alive, was_synced: true, ..NodeEntry::default() });
        let reading = NodeReading { entry, hidden: None };
        self.reaches_leader().then_some(reading).ok_or(problem(Reason::ConsulUnreachable))
    }

    fn info(&self) -> Result<AgentInfo, Problem> {
        if !self.agent.is_running {
            return Err(problem(Reason::AgentUnreachable));
        } else if self.site.is_join_denied && self.agent.known.is_empty() {
            return Err(problem(Reason::AgentDenied));
        }
        let own = self.own_retry_join();
        let loaded = Vec::from_iter(self.agent.loaded.iter().map(|host| host.to_string()));
        Ok(AgentInfo {
            members: if self.agent.is_retrying { 1 } else { self.site.members },
            retry_join: loaded.iter().map(String::as_str).chain(own).collect(),
            needs_recovery_token: self.site.is_join_denied,
            ..AgentInfo::default()
        })
    }

    /// What the name resolves to, and what the command prints.
    pub(super) fn discovered(&self) -> Vec<ServerId> {
        // If the agent's own `retry_join` led to the rival, the agent would join it by itself.
        let lead =
            if self.site.discovery == Discovery::OwnRetryJoin { Lead::Latest } else { self.lead };
        let latest = self.servers.present().filter(|_| lead != Lead::Rival);
        let rival = servers_of(RIVAL).filter(|_| lead != Lead::Latest);
        latest.chain(rival).chain(self.stray.map(|_| STRAY)).collect()
    }

    fn search(&mut self, search: Search) -> Vec<Probe> {
        let mut probes: Vec<Probe> = Vec::new();
        for candidate in search.candidates {
            let servers =
                server_at(&candidate.gossip.host).map_or(self.discovered(), |it| vec![it]);
            for server in servers {
                let gossip = Endpoint { host: rpc_address(server).host, ..candidate.gossip };
                if !probes.iter().any(|probe| probe.candidate.gossip == gossip) {
                    self.log.strays_probed += usize::from(server == STRAY);
                    if self.servers.is_up(server, self.now) {
                        self.servers.clusters[cluster_of(server)].seen_at = self.now;
                    }
                    let candidate = Candidate { gossip, ..candidate };
                    probes.push(Probe { candidate, result: self.probe(server) });
                }
            }
        }
        self.log.searches += 1;
        // The stray that leads itself is never the only server to answer. That is the rival's part.
        let is_stray = |probe: &Probe| server_at(&probe.candidate.gossip.host) == Some(STRAY);
        if self.stray == Some(Stray::LeadsItself)
            && probes.iter().all(|probe| probe.is_silent() || is_stray(probe))
        {
            probes.retain(|probe| !is_stray(probe));
        }
        probes
    }

    fn probe(&self, server: ServerId) -> ProbeResult {
        let (stray, cluster) = (self.stray.filter(|_| server == STRAY), cluster_of(server));
        match stray {
            None if !self.servers.is_up(server, self.now) => ProbeResult::Silent("silent".into()),
            _ if self.site.is_rpc_mute => ProbeResult::PortOpen,
            Some(Stray::OtherDatacenter) => ProbeResult::OtherDatacenter,
            Some(Stray::LeadsItself) => {
                ProbeResult::Ready { leader: rpc_address(STRAY), marks: ["stray".into()].into() }
            }
            None if self.servers.has_leader(cluster, self.now) => {
                ProbeResult::Ready { leader: leader(cluster), marks: self.marks(cluster) }
            }
            None | Some(Stray::Leaderless) => ProbeResult::Leaderless,
        }
    }

    /// A join goes over the connection on which the agent has just shown its `retry_join`.
    pub(super) fn is_set_up_otherwise(&self, expected: &Setup) -> bool {
        RetryJoin::from_iter(self.own_retry_join()) != expected.configured
            || self.info().is_ok_and(|info| Some(info.retry_join) != expected.loaded)
    }

    fn join(&mut self, server: &Endpoint, setup: &Setup) -> Result<(), Problem> {
        if !self.agent.is_running {
            Err(problem(Reason::AgentUnreachable))
        } else if self.is_set_up_otherwise(setup) {
            Err(problem(Reason::ReloadFailed))
        } else if self.site.is_join_denied {
            Err(problem(Reason::AgentDenied))
        } else if self.servers.is_up(server_at(&server.host).unwrap(), self.now) {
            self.log.joins += 1;
            let cluster = cluster_of(server_at(&server.host).unwrap());
            let remembered = self.memory.iter().flat_map(|memory| &memory.cluster.servers).next();
            let old = remembered.and_then(|it| server_at(&it.host)).map(cluster_of);
            self.left_behind = old.filter(|old| self.marks(*old) != self.marks(cluster));
            self.enter(cluster);
            Ok(())
        } else {
            Err(problem(Reason::ReloadFailed))
        }
    }

    fn close(&mut self, servers: &[Endpoint]) -> usize {
        let is_named = |server: &ServerId| servers.contains(&rpc_address(*server));
        let is_closed = self.site.can_close && self.agent.known.first().is_some_and(is_named);
        if is_closed {
            self.log.closes += 1;
            self.agent.known.rotate_left(1);
        }
        is_closed.into()
    }
}
