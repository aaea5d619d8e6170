//! Carries out actions in the model, with the delays and the hangs of the real calls.

use rejoin::problem::{Problem, Reason};
use rejoin::servers::Endpoint;
use rejoin::target::nomad::{Action, Candidate, Event, Finding, Look, Pulse, Synced, Wanted};

use super::agent::{DIAL_TIMEOUT, REGION, Route};
use super::cluster::{Life, id_of};
use super::faults::Change;
use super::world::World;
use super::{Ms, NEVER, SECOND};

/// How long a probe waits for a server.
pub const PROBE_PATIENCE: Ms = SECOND;
/// How long a survey waits for the rest, once one server is fit.
const GRACE: Ms = 25;
const OLD_TOKEN_TIMEOUT: Ms = 5 * SECOND;

pub struct Call {
    pub action: Action,
    pub began: Ms,
    pub due: Ms,
    /// Its process was killed. Nomad still serves it.
    pub is_abandoned: bool,
    /// The client that it was sent to has stopped.
    pub is_cut: bool,
    /// It has waited, or waits now, on a black hole.
    pub has_stalled: bool,
    has_pinged: bool,
    /// Known already, and on its way back.
    outcome: Option<Event>,
}

impl Call {
    pub fn new(action: Action, began: Ms, due: Ms) -> Self {
        Self {
            action,
            began,
            due,
            is_abandoned: false,
            is_cut: false,
            has_stalled: false,
            has_pinged: false,
            outcome: None,
        }
    }

    pub fn is_inside_nomad(&self) -> bool {
        matches!(self.action, Action::Look | Action::Push(_) | Action::Wake)
    }
}

enum Refusal {
    Gone,
    Denied,
    NoServer,
}

/// The error is when to try again.
type Progress<T> = Result<T, Ms>;

fn problem(reason: Reason) -> Problem {
    Problem::new(reason, "simulated")
}

impl World {
    pub(super) fn perform(&mut self, call: &mut Call) -> Progress<Event> {
        if let Some(event) = call.outcome.take() {
            return Ok(event);
        }
        let (event, takes) = match &call.action {
            Action::Sync(wanted) => return Ok(Event::Synced(self.sync(wanted))),
            Action::Pulse => return Ok(self.pulse()),
            Action::Look => return self.look(call).map(Event::Looked),
            Action::Push(servers) => return self.push(&servers.clone(), call).map(Event::Pushed),
            Action::Wake => return self.wake(call).map(|forwarded| Event::Woke { forwarded }),
            Action::ProbeKnown(servers) => self.probe(servers),
            Action::Survey { candidates, .. } => self.survey(candidates),
            Action::Restart => self.restart(),
        };
        call.outcome = Some(event);
        Err(self.now + takes)
    }

    fn sync(&mut self, wanted: &Wanted) -> Synced {
        let disk = &mut self.disk;
        let mut synced = Synced::default();
        if disk.drop_in.as_ref() != Some(&wanted.servers) || disk.ip_file != wanted.offered {
            if disk.is_broken {
                synced.problems.push(problem(Reason::WriteFailed));
            } else {
                (disk.drop_in, disk.ip_file) =
                    (Some(wanted.servers.clone()), wanted.offered.clone());
                self.log.writes.push(self.now);
            }
        }
        synced.shadowed_by = self.setup.shadowed.then(|| "nomad.hcl".into());
        synced
    }

    fn pulse(&mut self) -> Event {
        let pulse = match &self.agent.process {
            None => Pulse::Absent(problem(Reason::AgentUnreachable)),
            Some(process) if process.known.is_empty() => Pulse::NoServers,
            Some(_) => Pulse::HasServers,
        };
        let connection = self.agent.process.as_ref().map(|_| self.agent.starts);
        let before = std::mem::replace(&mut self.daemon.as_mut().unwrap().connected_to, connection);
        Event::Pulsed { pulse, reconnected: connection.is_none() || before != connection }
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
            Route::Stalls if !call.has_stalled => {
                call.has_stalled = true;
                Err(self.now + DIAL_TIMEOUT)
            }
            _ => Ok(process.token_checked_at.map(drop).ok_or(Refusal::NoServer)),
        }
    }

    fn look(&mut self, call: &mut Call) -> Progress<Look> {
        Ok(match self.authorise(call)? {
            Ok(()) => {
                Look::Seen(self.agent.process.as_ref().unwrap().info(&self.cluster, self.now))
            }
            Err(Refusal::Gone) => Look::Failed(problem(Reason::AgentUnreachable)),
            Err(Refusal::Denied) => Look::Denied(problem(Reason::AgentDenied)),
            Err(Refusal::NoServer) => Look::Blocked,
        })
    }

    fn push(&mut self, servers: &[Endpoint], call: &mut Call) -> Progress<Result<(), Problem>> {
        match self.authorise(call)? {
            Ok(()) => {}
            Err(Refusal::Denied) => return Ok(Err(problem(Reason::AgentDenied))),
            Err(_) => return Ok(Err(problem(Reason::ReloadFailed))),
        }
        if self.any_is(Life::BlackHole, servers) && !call.has_pinged {
            call.has_pinged = true;
            return Err(self.now + DIAL_TIMEOUT);
        }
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
            Route::Stalls if !call.has_stalled => {
                call.has_stalled = true;
                Err(self.now + DIAL_TIMEOUT)
            }
            route => Ok(route == Route::Leader),
        }
    }

    fn any_is(&self, life: Life, servers: &[Endpoint]) -> bool {
        servers.iter().any(|server| self.cluster.life(id_of(server)) == life)
    }

    fn probe(&self, servers: &[Endpoint]) -> (Event, Ms) {
        let silent = (!self.any_is(Life::Up, servers)).then(|| servers.to_vec());
        let waits = silent.is_some() && self.any_is(Life::BlackHole, servers);
        (Event::ProbedKnown { silent }, if waits { PROBE_PATIENCE } else { 1 })
    }

    fn survey(&mut self, candidates: &[Candidate]) -> (Event, Ms) {
        let (mut quick, mut slow, mut requests) = (Vec::new(), Vec::new(), 0);
        for candidate in candidates {
            // A live server gets a connection to its RPC port, then the calls in `nomad/probe.rs`.
            let (finding, cost, is_slow) = match self.cluster.life(id_of(&candidate.address)) {
                Life::Refusing => (Finding::Silent(String::new()), 0, false),
                Life::BlackHole => (Finding::Silent(String::new()), 0, true),
                Life::Up if candidate.http_port.is_none() => (Finding::Answers, 1, false),
                Life::Up if !self.cluster.has_leader => (Finding::Leaderless, 3, true),
                Life::Up => (Finding::Ready { regions: vec![REGION.into()] }, 4, false),
            };
            requests += cost;
            if is_slow { &mut slow } else { &mut quick }.push((candidate.clone(), finding));
        }
        self.log.surveys.push((self.now, requests));
        let takes = if slow.is_empty() {
            3
        } else if quick.iter().any(|(server, finding)| finding.is_fit(server.rank, None)) {
            GRACE
        } else {
            quick.append(&mut slow);
            PROBE_PATIENCE
        };
        (Event::Surveyed(quick), takes)
    }

    fn restart(&mut self) -> (Event, Ms) {
        if self.disk.is_broken {
            return (Event::Restarted(Err(problem(Reason::WriteFailed))), 1);
        }
        self.disk.last_restart = Some(self.now);
        self.log.restarts.push(self.now);
        self.schedule(self.now, Change::StopAgent);
        self.schedule(self.now + SECOND, Change::StartAgent);
        (Event::Restarted(Ok(())), SECOND)
    }
}
