//! Turns all that is known into a proof and its problems, with the true cause among them.

use super::HostMonitor;
use crate::agents::nomad::logic::client::{Cause, ClientLog, NodeMonitor};
use crate::agents::nomad::logic::condition::Loss;
use crate::agents::nomad::logic::repair::{Rescue, Restart};
use crate::agents::nomad::logic::servers::{Clusters, Suspicion, choice};
use crate::agents::nomad::logic::{AgentSelf, ClientMonitor, Condition, Past, ServerTable};
use crate::engine::Proof;
use crate::engine::raft::unreachable_leader;
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, Reason, ServerSet};

pub struct Evidence<'a> {
    pub condition: &'a Condition,
    pub client: &'a ClientMonitor,
    pub log: &'a ClientLog,
    pub node: &'a NodeMonitor,
    pub host: &'a HostMonitor,
    pub list: &'a ServerSet,
    pub table: &'a ServerTable,
    pub clusters: &'a Clusters,
    pub misadvertised: Option<&'a Endpoint>,
    pub rescue: &'a Rescue,
    pub restart: &'a Restart,
}

impl Evidence<'_> {
    pub fn judge(&self, clock: &mut Clock) -> (Proof, Vec<Problem>) {
        let (proof, mut problems) = match self.condition {
            Condition::Unknown => (Proof::Pending, Vec::new()),
            Condition::OnlyServer => (Proof::Joined, Vec::new()),
            Condition::Absent(problem) => (Proof::NotJoined, vec![self.why_absent(problem)]),
            Condition::Unreadable(problem) => {
                let tls = self.tls_fault().filter(|_| problem.reason == Reason::AgentUnreachable);
                (Proof::Unobservable, tls.into_iter().chain([problem.clone()]).collect())
            }
            Condition::Stranded(Loss::NoHeartbeat) => (Proof::NotJoined, self.why_stranded(clock)),
            Condition::Healthy | Condition::Suspect(_) | Condition::Stranded(_) => {
                self.judge_heartbeating()
            }
        };
        if !problems.iter().any(|problem| problem.reason == Reason::WrongCluster) {
            problems.extend(self.several_clusters());
        }
        (proof, problems)
    }

    fn judge_heartbeating(&self) -> (Proof, Vec<Problem>) {
        let info = self.client.info();
        let wrong_cluster = info.and_then(|client| self.wrong_cluster(client));
        let mut problems = Vec::from_iter(wrong_cluster);
        problems.extend(self.node.objection(*self.condition == Condition::Healthy));
        problems.extend(self.restart.problems());
        let proof = if problems.is_empty() { Proof::Joined } else { Proof::NotJoined };
        problems.extend(info.and_then(|client| self.node.duplicate(client)));
        problems.extend(self.misadvertised.map(advertises_own_address));
        if *self.condition == Condition::Stranded(Loss::SilentServers) {
            let message = "none of the client's servers answers, so its next heartbeat will fail";
            problems.push(Problem::new(Reason::ServersUnreachable, message));
            problems.extend(self.unknown_cluster().filter(|_| self.rescue.eligible().is_empty()));
            problems.extend(self.rescue.push_error().cloned());
        }
        (proof, problems)
    }

    fn why_absent(&self, problem: &Problem) -> Problem {
        match self.log.start_error().filter(|_| problem.reason == Reason::AgentUnreachable) {
            Some(words) => {
                Problem::new(problem.reason, format!("Nomad exited at startup: {words}"))
                    .hint("Fix the error that Nomad reports, and start it again.")
                    .detail(&problem.message)
            }
            None => problem.clone(),
        }
    }

    /// Of two problems with one reason, the first is shown.
    fn why_stranded(&self, clock: &mut Clock) -> Vec<Problem> {
        let mut problems = self.probed_causes(clock);
        let mut general = self.general_problem(clock);
        // The log would only repeat, in more words, what a probe has found.
        let mut restart = Vec::from_iter(self.restart.problems());
        match self.logged_cause(clock).filter(|_| problems.is_empty()) {
            Some(Cause::Lasting(problem)) => problems.push(problem),
            Some(Cause::Forgotten(cause)) => match restart.first_mut() {
                Some(need) => {
                    need.message = format!("{}; only a restart of the client helps", cause.message);
                    need.detail = cause.detail;
                }
                None => problems.push(cause),
            },
            Some(Cause::Unrecognised(words)) => {
                general = Problem::new(
                    general.reason,
                    format!("{}; Nomad says: {words}", general.message),
                )
                .hint("Look for that error in the logs of the client and its servers.");
            }
            None => {}
        }
        problems.extend(self.client.read_problem().cloned());
        problems.extend(self.rescue.push_error().cloned());
        problems.extend(restart);
        problems.push(general);
        problems
    }

    /// Whether a problem or a warning comes from the last survey, which must then be repeated soon.
    pub fn rests_on_a_survey(&self, clock: &mut Clock) -> bool {
        (!self.client.has_proof(clock) && self.table.refusal().is_some())
            || self.table.certificates().any(|(_, end)| self.host.is_soon(end))
            || self.client.on_time(clock).is_some_and(|it| self.wrong_cluster(it).is_some())
            || self.several_clusters().is_some()
    }

    /// Whether the stranded client would meet the same obstacle after a restart.
    pub fn has_lasting_cause(&self, clock: &mut Clock) -> bool {
        self.rescue.is_under_way()
            && (!self.probed_causes(clock).is_empty()
                || matches!(self.logged_cause(clock), Some(Cause::Lasting(_))))
    }

    fn logged_cause(&self, clock: &Clock) -> Option<Cause> {
        self.log.cause(self.client, self.host.facts.intro_token.as_deref(), clock.now)
    }

    fn probed_causes(&self, clock: &Clock) -> Vec<Problem> {
        let is_server = self.client.info().is_some_and(|client| client.is_server);
        let dialed = self.log.last_dialed(clock.now);
        let dialed = dialed.filter(|server| !is_server && self.host.is_own_address(server));
        let mut causes = Vec::from_iter(self.misadvertised.or(dialed).map(advertises_own_address));
        // Our probe shows the certificate on disk, which the client may not have loaded.
        let expired = self
            .host
            .facts
            .certificate
            .as_ref()
            .filter(|it| it.loaded != it.on_disk && it.loaded.is_some());
        causes.extend(expired.and_then(|it| it.fault("Nomad")));
        causes.extend(self.refusal());
        causes.extend(self.table.silent_leader().map(unreachable_leader));
        if self.rescue.eligible().is_empty() {
            let silent = self.table.probes().filter(|(_, result)| result.is_silent());
            let own = silent.map(|(it, _)| &it.address).find(|it| self.host.is_own_address(it));
            causes.extend(own.map(advertises_own_address));
            causes.extend(self.unknown_cluster());
            causes.extend(choice::why_none_eligible(self.table, self.clusters));
        }
        causes
    }

    fn refusal(&self) -> Option<Problem> {
        // The default is good enough for a message, though a flag may name another region.
        let region = self.clusters.region().unwrap_or("global");
        Some(self.table.refusal()?.problem(self.host.own_certificate_fault(region)))
    }

    /// If we cannot read the client, a fault in TLS is the most likely cause.
    fn tls_fault(&self) -> Option<Problem> {
        let own = || self.host.facts.certificate.as_ref()?.fault("Nomad");
        self.refusal().filter(|problem| problem.reason == Reason::TlsFailed).or_else(own)
    }

    fn general_problem(&self, clock: &mut Clock) -> Problem {
        if self.client.heartbeat().is_some() {
            return Problem::new(Reason::HeartbeatStale, "the client's heartbeat is overdue");
        }
        let is_certain =
            matches!(self.client.failed_read(), Some(AgentSelf::Blocked(Past::NeverRegistered)));
        let message = if self.client.has_no_servers() {
            "the client has had no server since it started"
        } else if self.client.is_blocked(clock) && !is_certain {
            // With ACLs, we cannot see whether such a client has ever registered.
            let message = "rejoin cannot read the heartbeat, because none of the client's servers answers or accepts rejoin's token";
            return Problem::new(Reason::HeartbeatStale, message).hint(
                "Look for \"error heartbeating\" or \"error registering\" in the client's log.",
            );
        } else {
            "the client has servers, but has not registered since it started"
        };
        Problem::new(Reason::NeverRegistered, message)
    }
}

/// An address that a server tells its clients to use, and that here leads to this host.
#[derive(Debug, Default)]
pub struct Misadvertised(pub Option<Endpoint>);

impl Misadvertised {
    pub fn update(
        &mut self,
        client: &ClientMonitor,
        host: &HostMonitor,
        (table, suspicion): (&ServerTable, &Suspicion),
        is_rescuing: bool,
    ) {
        let Some(info) = client.info().filter(|info| !info.is_server) else { return };
        match info.known_servers.iter().find(|server| host.is_own_address(server)) {
            Some(own) if suspicion.silent_since(client, table).is_some() => {
                self.0 = Some(own.clone())
            }
            // After our push the list is right, but only until the next heartbeat.
            _ if is_rescuing => {}
            Some(_) if suspicion.is_raised() => {}
            _ => self.0 = None,
        }
    }
}

fn advertises_own_address(server: &Endpoint) -> Problem {
    let message = format!("a server advertises {server}, which is this host's own address");
    Problem::new(Reason::ServersUnreachable, message)
        .hint("Set advertise { rpc } on the servers to an address that clients can reach.")
}
