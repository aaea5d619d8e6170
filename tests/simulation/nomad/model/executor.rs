//! Carries out actions in the model, with the delays and the hangs of the real calls.

use rejoin::agents::nomad::logic::files::other_files::OtherFiles;
use rejoin::agents::nomad::logic::{
    self, Action, AgentSelf, Candidate, ClientInfo, Event, HealthCheck, LogSource, NodeFacts,
    NodeLookup, NodeRecord, Past, ProbeResult, RoundId, ServerInfo, ServersAnswer, TokenCheck,
};
use rejoin::engine::{ActionId, Attempt};
use rejoin::model::{Endpoint, Problem, Reason, ServerSet};

use super::agent::{DIAL_TIMEOUT, REGION, Route};
use super::cluster::{Liveness, ServerId, Side, id_of};
use super::faults::Change;
use super::host::Disk;
use super::rules::LATENCY;
use super::world::World;
use crate::harness::{Ms, NEVER, SECOND, problem};

/// How long a probe waits for a server.
pub const PROBE_TIMEOUT: Ms = SECOND;
/// How long a probe in a large fleet waits for a server that has accepted its connection.
const BUSY_TIMEOUT: Ms = 8 * SECOND;
/// How long a server must be silent to count as dead, and how often it is dialled meanwhile.
const SILENT_FOR: Ms = 2250;
const REDIAL: Ms = 250;
const OLD_TOKEN_TIMEOUT: Ms = 5 * SECOND;

pub struct Call {
    pub id: ActionId,
    pub action: Action,
    pub began: Ms,
    pub due: Ms,
    /// Its process was killed. Nomad still serves it.
    pub is_abandoned: bool,
    /// The client that it was sent to has stopped.
    pub is_cut: bool,
    /// It has waited, or waits now, on this black hole.
    pub stalled_on: Option<ServerId>,
    has_pinged: bool,
    /// Known already, and on its way back.
    outcome: Option<Event>,
}

impl Call {
    pub fn new(id: ActionId, action: Action, began: Ms, due: Ms) -> Self {
        Self {
            id,
            action,
            began,
            due,
            is_abandoned: false,
            is_cut: false,
            stalled_on: None,
            has_pinged: false,
            outcome: None,
        }
    }

    pub fn is_inside_nomad(&self) -> bool {
        matches!(self.action, Action::ReadSelf | Action::Push(_) | Action::Wake)
    }
}

enum Refusal {
    Gone,
    Denied,
    NoServer,
}

/// The error is when to try again.
type Progress<T> = Result<T, Ms>;

impl World {
    pub(super) fn execute(&mut self, call: &mut Call) -> Progress<Event> {
        if let Some(event) = call.outcome.take() {
            return Ok(event);
        }
        if self.disk.state.holds_up(&call.action, self.now) {
            return Err(self.disk.state.hung_until);
        }
        let (event, takes) = match &call.action {
            Action::ReadConfig => return Ok(Event::ConfigRead(self.other_files())),
            Action::WriteDropIn(wanted) => {
                return Ok(Event::DropInWritten(self.write_drop_in(&wanted.servers)));
            }
            Action::WriteIpFile(offered) => {
                return Ok(Event::IpFileWritten(self.write_ips(offered)));
            }
            Action::SaveRecord(record) => {
                let Disk { state, record: file, .. } = &mut self.disk;
                return Ok(Event::RecordSaved(state.save(file, (**record).clone())));
            }
            Action::ReadLog(LogSource::Monitor) => {
                (Event::LogRead(LogSource::Monitor, Default::default()), 20 * SECOND)
            }
            Action::ReadLog(source) => return Ok(Event::LogRead(*source, Default::default())),
            Action::AskServers(_) => {
                let answer = self.servers_answer();
                let has_index = answer.allocation_index.is_some();
                self.rejoin.iter_mut().for_each(|it| it.has_read_the_index |= has_index);
                return Ok(Event::ServersAsked(answer));
            }
            Action::CheckHost { .. } => return Ok(Event::HostChecked(Default::default())),
            Action::CheckHealth => return Ok(self.health_check()),
            Action::ReadSelf => return self.read(call).map(Event::SelfRead),
            Action::Push(servers) => return self.push(&servers.clone(), call).map(Event::Pushed),
            Action::Wake => {
                return self
                    .wake(call)
                    .map(|forwarded| Event::Woke(forwarded.then_some(()).ok_or_else(String::new)));
            }
            Action::ProbeKnown(servers) => self.probe(servers),
            Action::ProbeServer { round, candidate, client } => {
                let patience =
                    if client.is_in_a_large_fleet { BUSY_TIMEOUT } else { PROBE_TIMEOUT };
                self.probe_server(*round, candidate, patience)
            }
            Action::CheckLiveness(server) => return self.check_liveness(server, call.began),
            Action::CloseConnections(servers) => return Ok(self.close_connections(servers)),
            Action::Resolve(_) => {
                (Event::Resolved(self.cluster.live_set().addresses().cloned().collect()), 5)
            }
            Action::Restart => self.restart(),
            Action::ReadServer | Action::AskPeers(..) | Action::JoinPeers(_) => {
                unreachable!("this agent is only a client")
            }
        };
        call.outcome = Some(event);
        Err(self.now + takes)
    }

    fn other_files(&self) -> OtherFiles {
        let is_seen_shadowed = self.setup.shadowed && !self.setup.is_shadow_unseen;
        OtherFiles {
            drop_in: Some("rejoin.hcl".into()),
            own_list_in: is_seen_shadowed.then(|| "nomad.hcl".into()),
            ..OtherFiles::default()
        }
    }

    fn write_drop_in(&mut self, servers: &ServerSet) -> Result<(), Problem> {
        if self.disk.drop_in.as_ref() != Some(servers) {
            self.disk.state.save(&mut self.disk.drop_in, servers.clone())?;
            self.disk.written_at = Some(self.now);
            self.log.writes.push(self.now);
        }
        Ok(())
    }

    fn write_ips(&mut self, offered: &ServerSet) -> Result<(), Problem> {
        if self.disk.ip_file != *offered {
            self.disk.state.save(&mut None, ())?;
            self.disk.ip_file = offered.clone();
            self.log.writes.push(self.now);
        }
        Ok(())
    }

    fn servers_answer(&self) -> ServersAnswer {
        let mut known = self.agent.process.iter().flat_map(|process| &process.known);
        let has_leader = known.any(|server| self.cluster.serves(*server));
        let record = NodeRecord {
            node: NodeFacts::default(),
            status: if self.cluster.holds_node_down { "down" } else { "ready" }.into(),
            is_draining: false,
            is_eligible: true,
            last_drain: None,
        };
        ServersAnswer {
            node: Some(if has_leader { NodeLookup::Found(record) } else { NodeLookup::Failed }),
            allocation_index: has_leader.then_some(self.cluster.allocation_index),
            token: TokenCheck::Done(None),
        }
    }

    fn health_check(&mut self) -> Event {
        let health_check = match &self.agent.process {
            None => HealthCheck::Absent(problem(Reason::AgentUnreachable)),
            Some(process) if process.known.is_empty() => HealthCheck::NoServers,
            Some(_) => HealthCheck::HasServers,
        };
        let connection = self.agent.process.as_ref().map(|_| self.agent.starts);
        let before = std::mem::replace(&mut self.rejoin.as_mut().unwrap().connected_to, connection);
        Event::HealthChecked {
            health: health_check,
            reconnected: connection.is_none() || before != connection,
        }
    }

    /// The client checks a token with a server, and falls back on its cache if none answers.
    fn authorise(&mut self, call: &mut Call) -> Progress<Result<(), Refusal>> {
        let Some(process) = self.agent.process.as_mut().filter(|_| !call.is_cut) else {
            return Ok(Err(Refusal::Gone));
        };
        if !self.setup.acls || process.has_fresh_token(self.now) {
            return Ok(Ok(()));
        }
        if !self.agent.ever_registered {
            let give_up_at =
                if self.setup.old_nomad { call.began + OLD_TOKEN_TIMEOUT } else { NEVER };
            return if self.now < give_up_at {
                Err(give_up_at)
            } else {
                Ok(Err(Refusal::NoServer))
            };
        }
        match process.forward(&self.cluster, self.now) {
            Route::Leader if self.agent.token_revoked => {
                process.token_checked_at = None;
                Ok(Err(Refusal::Denied))
            }
            Route::Leader => {
                process.token_checked_at = Some(self.now);
                Ok(Ok(()))
            }
            Route::Stalls(server) if call.stalled_on.is_none() => {
                call.stalled_on = Some(server);
                Err(self.now + DIAL_TIMEOUT)
            }
            _ => Ok(process.token_checked_at.map(drop).ok_or(Refusal::NoServer)),
        }
    }

    fn read(&mut self, call: &mut Call) -> Progress<AgentSelf> {
        Ok(match self.authorise(call)? {
            Ok(()) => {
                let info =
                    self.agent.process.as_ref().unwrap().info(&self.setup, &self.cluster, self.now);
                AgentSelf::Read(ClientInfo { process: Some(self.agent.starts), ..info }.into())
            }
            Err(Refusal::Gone) => AgentSelf::Failed(problem(Reason::AgentUnreachable)),
            Err(Refusal::Denied) => AgentSelf::Denied(problem(Reason::AgentDenied)),
            Err(Refusal::NoServer) => AgentSelf::Blocked(Past::Unknown),
        })
    }

    fn push(&mut self, servers: &[Endpoint], call: &mut Call) -> Progress<Result<(), Problem>> {
        match self.authorise(call)? {
            Ok(()) => {}
            Err(Refusal::Denied) => return Ok(Err(problem(Reason::AgentDenied))),
            Err(_) => return Ok(Err(problem(Reason::ReloadFailed))),
        }
        if self.any_is(Liveness::BlackHole, servers) && !call.has_pinged {
            call.has_pinged = true;
            return Err(self.now + DIAL_TIMEOUT);
        }
        self.log.pings += servers.len();
        let process = self.agent.process.as_mut().unwrap();
        let took =
            process.set_servers(servers.iter().map(id_of).collect(), &self.cluster, self.now);
        Ok(if took { Ok(()) } else { Err(problem(Reason::ReloadFailed)) })
    }

    fn wake(&mut self, call: &mut Call) -> Progress<bool> {
        let Some(process) = self.agent.process.as_mut().filter(|_| !call.is_cut) else {
            return Ok(false);
        };
        if !self.agent.ever_registered {
            return Err(NEVER);
        }
        match process.forward(&self.cluster, self.now) {
            Route::Stalls(server) if call.stalled_on.is_none() => {
                call.stalled_on = Some(server);
                Err(self.now + DIAL_TIMEOUT)
            }
            route => Ok(route == Route::Leader),
        }
    }

    fn check_liveness(&self, server: &Endpoint, began: Ms) -> Progress<Event> {
        let found = match self.cluster.is_up(id_of(server)) {
            true => logic::Liveness::Alive,
            false if self.now < began + SILENT_FOR => return Err(self.now + REDIAL),
            false => logic::Liveness::Dead,
        };
        Ok(Event::LivenessChecked(server.clone(), found))
    }

    fn close_connections(&mut self, servers: &[Endpoint]) -> Event {
        let (servers, now): (Vec<_>, _) = (servers.iter().map(id_of).collect(), self.now);
        let process = self.agent.process.as_mut();
        let mut count = usize::from(process.is_some_and(|it| it.lose_connections(&servers, now)));
        for call in self.calls.iter_mut().filter(|call| now < call.due) {
            if call.stalled_on.is_some_and(|server| servers.contains(&server)) {
                call.due = now;
                count += 1;
            }
        }
        self.calls.sort_by_key(|call| std::cmp::Reverse(call.due));
        self.log.closes.extend(std::iter::repeat_n(now, count));
        Event::ConnectionsClosed(Ok(count))
    }

    fn any_is(&self, life: Liveness, servers: &[Endpoint]) -> bool {
        servers.iter().any(|server| self.cluster.life(id_of(server)) == life)
    }

    fn probe(&self, servers: &[Endpoint]) -> (Event, Ms) {
        let answering = servers.iter().find(|server| self.cluster.is_up(id_of(server)));
        let waits = answering.is_none() && self.any_is(Liveness::BlackHole, servers);
        let found = answering.cloned().ok_or_else(|| servers.to_vec());
        (Event::KnownProbed(found), if waits { PROBE_TIMEOUT } else { 1 })
    }

    fn probe_server(&mut self, round: RoundId, candidate: &Candidate, patience: Ms) -> (Event, Ms) {
        let server = id_of(&candidate.address);
        // Wiped servers must elect, so one round never sees both their old key and their new one.
        let is_electing = !self.cluster.has_leader || self.now < self.cluster.wiped_at + LATENCY;
        // A live server gets a connection to its RPC port, then the calls in `nomad/io/probe.rs`.
        let (result, requests, takes) = match self.cluster.life(server) {
            Liveness::Refusing => (ProbeResult::Silent(String::new()), 0, 3),
            Liveness::BlackHole => (ProbeResult::Silent(String::new()), 0, PROBE_TIMEOUT),
            Liveness::Up if candidate.http_port.is_none() => (ProbeResult::PortOpen, 1, 3),
            Liveness::Up if is_electing && Side::of(server) == Side::First => {
                (ProbeResult::Leaderless, 12, PROBE_TIMEOUT)
            }
            Liveness::Up => {
                let cluster = self.cluster.id_behind(server);
                (ProbeResult::Ready(ServerInfo { regions: vec![REGION.into()], cluster }), 5, 3)
            }
        };
        // A probe that gives up has cost the server its work all the same.
        let (result, takes) = match takes + self.cluster.backlog {
            _ if requests == 0 || self.cluster.backlog == 0 => (result, takes),
            late if late > patience => (ProbeResult::Silent(String::new()), patience),
            takes => (result, takes),
        };
        match round {
            RoundId::Rescue(_) => self.log.server_probes.push((self.now, requests)),
            RoundId::Survey(_) => self.log.survey_probes.push((self.now, requests)),
        }
        (Event::ServerProbed { round, candidate: candidate.clone(), probe: result.into() }, takes)
    }

    fn restart(&mut self) -> (Event, Ms) {
        if self.disk.state.is_broken {
            return (Event::Restarted(Attempt::NotStarted(problem(Reason::WriteFailed))), 1);
        }
        self.disk.last_restart = Some(self.now);
        self.log.restarts.push(self.now);
        self.schedule(self.now, Change::StopAgent);
        self.schedule(self.now + SECOND, Change::StartAgent);
        (Event::Restarted(Attempt::Done), SECOND)
    }
}
