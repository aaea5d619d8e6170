//! What each action does to the model.

use rejoin::agents::consul_agent::logic::drop_in::WantedFile;
use rejoin::agents::consul_agent::logic::{
    Action, AgentInfo, Candidate, Contact, Event, Probe, ProbeResult, Search,
};
use rejoin::consul::node::{NodeEntry, NodeReading};
use rejoin::engine::Attempt;
use rejoin::model::{Endpoint, Problem, Reason};

use super::agent::{STRAY, ServerId, rpc_address, server_at};
use super::faults::{Discovery, Stray};
use super::world::{NAME, World};
use crate::harness::{Ms, SECOND, Violation, problem};

/// How long a server must be silent to count as dead.
const SILENT_FOR: Ms = 2250;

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
            Action::ReadSelf => {
                (Event::SelfRead { info: self.info().map(Box::new), missing_restart: None }, 0)
            }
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
            Action::Join(server) => (Event::Joined(self.join(&server)), 0),
            Action::CloseConnections(servers) => {
                (Event::ConnectionsClosed(Ok(self.close(&servers))), 0)
            }
            Action::Restart => {
                self.log.restarts += 1;
                self.start_agent();
                (Event::Restarted(Attempt::Done), SECOND)
            }
        })
    }

    fn write(&mut self, wanted: WantedFile) -> Result<(), Problem> {
        let is_kept = |(old, _): &(Vec<_>, Ms)| wanted.keeps_existing || *old == wanted.entries;
        if !self.file.as_ref().is_some_and(is_kept) {
            if self.is_folder_broken {
                return Err(problem(Reason::WriteFailed));
            }
            self.file = Some((wanted.entries, self.now));
        }
        Ok(())
    }

    fn check_leader(&mut self) -> (Contact, Ms) {
        self.log.checks += 1;
        let unanswered = Contact::Unanswered(problem(Reason::ServersUnreachable));
        match self.agent.known.first().map(|server| self.servers.all[*server]) {
            _ if !self.agent.is_running => {
                (Contact::AgentDown(problem(Reason::AgentUnreachable)), 0)
            }
            None => (Contact::Stranded(problem(Reason::ConsulAgentStranded)), 0),
            Some(_) if self.reaches_leader() => (Contact::Leader(self.leader()), 0),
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

    fn leader(&self) -> Endpoint {
        rpc_address(self.servers.present().end - 1)
    }

    fn info(&self) -> Result<AgentInfo, Problem> {
        let discovery = self.site.discovery;
        let has_met_nobody = self.agent.retrying.is_some() && self.agent.known.is_empty();
        let names = NAME.parse().into_iter().filter(|_| discovery == Discovery::OwnRetryJoin);
        let info = AgentInfo {
            members: if has_met_nobody { 1 } else { self.site.members },
            join_names: names.collect(),
            has_auto_join: discovery == Discovery::Cloud,
            ..AgentInfo::default()
        };
        self.agent.is_running.then_some(info).ok_or(problem(Reason::AgentUnreachable))
    }

    /// What the name resolves to, and what the command prints.
    fn discovered(&self) -> Vec<ServerId> {
        self.servers.present().chain(self.stray.map(|_| STRAY)).collect()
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
                    let candidate = Candidate { gossip, ..candidate };
                    probes.push(Probe { candidate, result: self.probe(server) });
                }
            }
        }
        self.log.searches += 1;
        // The stray that leads itself is never the only server to answer.
        let is_stray = |probe: &Probe| server_at(&probe.candidate.gossip.host) == Some(STRAY);
        if self.stray == Some(Stray::LeadsItself)
            && probes.iter().all(|probe| probe.is_silent() || is_stray(probe))
        {
            probes.retain(|probe| !is_stray(probe));
        }
        probes
    }

    fn probe(&self, server: ServerId) -> ProbeResult {
        let stray = self.stray.filter(|_| server == STRAY);
        match stray {
            None if !self.servers.is_up(server, self.now) => ProbeResult::Silent("silent".into()),
            _ if self.site.is_rpc_mute => ProbeResult::PortOpen,
            Some(Stray::OtherDatacenter) => ProbeResult::OtherDatacenter,
            Some(Stray::LeadsItself) => ProbeResult::Ready(rpc_address(STRAY)),
            None if self.servers.has_leader(self.now) => ProbeResult::Ready(self.leader()),
            None | Some(Stray::Leaderless) => ProbeResult::Leaderless,
        }
    }

    fn join(&mut self, server: &Endpoint) -> Result<(), Problem> {
        if !self.agent.is_running {
            Err(problem(Reason::AgentUnreachable))
        } else if self.site.is_join_denied {
            Err(problem(Reason::AgentDenied))
        } else if self.servers.is_up(server_at(&server.host).unwrap(), self.now) {
            self.log.joins += 1;
            self.agent.join(&self.servers, self.now);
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
