//! Turns all that is known into a proof and its problems, with the true cause among them.

use super::client::{ClientMonitor, ClientState};
use super::clusters::Clusters;
use super::diagnosis::{Cause, Diagnosis};
use super::node_record::NodeMonitor;
use super::outlook::Outlook;
use super::rescue::Rescue;
use super::restart::Restart;
use super::{Candidate, ProbeResult, servers};
use crate::engine::Proof;
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, Reason, ServerSet};

pub struct Evidence<'a> {
    pub client: &'a ClientMonitor,
    pub rescue: &'a Rescue,
    pub restart: &'a Restart,
    pub clusters: &'a Clusters,
    pub outlook: &'a Outlook,
    pub diagnosis: &'a Diagnosis,
    pub node: &'a NodeMonitor,
    pub list: &'a ServerSet,
    /// The latest probes from outside a rescue.
    pub surveyed: &'a [(Candidate, ProbeResult)],
    /// An address of this host, which the servers have told the client to use.
    pub misadvertised: Option<&'a Endpoint>,
    pub are_servers_silent: bool,
}

impl Evidence<'_> {
    pub fn judge(&self, clock: &mut Clock) -> (Proof, Vec<Problem>) {
        let (proof, mut problems) = match self.client.state(clock) {
            ClientState::Pending => (Proof::Pending, Vec::new()),
            ClientState::Joined => self.judge_heartbeating(),
            ClientState::Stranded => (Proof::NotJoined, self.why_stranded(clock)),
            ClientState::Absent(problem) => (Proof::NotJoined, vec![self.why_absent(problem)]),
            ClientState::Unobservable(problem) => {
                let tls = self
                    .tls_fault(self.surveyed)
                    .filter(|_| problem.reason == Reason::AgentUnreachable);
                (Proof::Unobservable, tls.into_iter().chain([problem.clone()]).collect())
            }
        };
        if !problems.iter().any(|problem| problem.reason == Reason::WrongCluster) {
            problems.extend(self.clusters.several_clusters(self.list));
        }
        (proof, problems)
    }

    fn judge_heartbeating(&self) -> (Proof, Vec<Problem>) {
        let info = self.client.info();
        let wrong_cluster = info.and_then(|client| self.clusters.wrong_cluster(client));
        let proof = if wrong_cluster.is_some() { Proof::NotJoined } else { Proof::Joined };
        let mut problems = Vec::from_iter(wrong_cluster);
        problems.extend(info.and_then(|client| self.node.duplicate(client)));
        problems.extend(self.misadvertised.map(advertises_own_address));
        if self.are_servers_silent {
            let message = "none of the client's servers answers, so its next heartbeat will fail";
            problems.push(Problem::new(Reason::ServersUnreachable, message));
            problems.extend(self.rescue.push_error().cloned());
        }
        (proof, problems)
    }

    fn why_absent(&self, problem: &Problem) -> Problem {
        match self.diagnosis.start_error().filter(|_| problem.reason == Reason::AgentUnreachable) {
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
        match self.logged_cause(clock).filter(|_| problems.is_empty()) {
            Some(Cause::Lasting(problem)) => problems.push(problem),
            Some(Cause::Forgotten(problem)) if !self.restart.is_needed() => problems.push(problem),
            Some(Cause::Unrecognised(words)) => {
                general = Problem::new(
                    general.reason,
                    format!("{}; Nomad says: {words}", general.message),
                )
                .hint("Look for that error in the logs of the client and its servers.");
            }
            _ => {}
        }
        problems.extend(self.client.read_problem().cloned());
        problems.extend(self.rescue.push_error().cloned());
        problems.extend(self.restart.problems());
        problems.push(general);
        problems
    }

    /// Whether the stranded client would meet the same obstacle after a restart.
    pub fn has_lasting_cause(&self, clock: &mut Clock) -> bool {
        self.rescue.is_under_way()
            && (!self.probed_causes(clock).is_empty()
                || matches!(self.logged_cause(clock), Some(Cause::Lasting(_))))
    }

    fn logged_cause(&self, clock: &Clock) -> Option<Cause> {
        self.diagnosis.cause(self.client, self.outlook.host.intro_token.as_deref(), clock.now)
    }

    fn probed_causes(&self, clock: &Clock) -> Vec<Problem> {
        let results = self.rescue.results();
        let is_own_and_silent = |(server, result): &&(Candidate, ProbeResult)| {
            matches!(result, ProbeResult::Silent(_)) && self.outlook.is_own_address(&server.address)
        };
        let is_server = self.client.info().is_some_and(|client| client.is_server);
        let dialed = self
            .diagnosis
            .last_dialed(clock.now)
            .filter(|it| !is_server && self.outlook.is_own_address(it));
        let mut causes = Vec::from_iter(self.misadvertised.or(dialed).map(advertises_own_address));
        causes.extend(
            servers::refusal(results).map(|refusal| refusal.problem(self.own_certificate_fault())),
        );
        if self.rescue.eligible().is_empty() {
            causes.extend(
                results
                    .iter()
                    .find(is_own_and_silent)
                    .map(|(it, _)| advertises_own_address(&it.address)),
            );
            causes.extend(servers::why_none_eligible(results, self.clusters));
        }
        causes
    }

    fn own_certificate_fault(&self) -> Option<String> {
        // The default is good enough for a message, though a flag may name another region.
        self.outlook.own_certificate_fault(self.clusters.region().unwrap_or("global"))
    }

    /// For a client that we cannot read, most likely because of the same fault.
    fn tls_fault(&self, results: &[(Candidate, ProbeResult)]) -> Option<Problem> {
        let refused =
            servers::refusal(results).map(|why| why.problem(self.own_certificate_fault()));
        let host = &self.outlook.host;
        let out_of_date = || host.certificate.as_ref()?.why_out_of_date(host.at?);
        let own = || {
            Some(Problem::new(
                Reason::TlsFailed,
                format!("this host's certificate {}", out_of_date()?),
            ))
        };
        refused.filter(|problem| problem.reason == Reason::TlsFailed).or_else(own)
    }

    fn general_problem(&self, clock: &mut Clock) -> Problem {
        if self.client.heartbeat().is_some() {
            return Problem::new(Reason::HeartbeatStale, "the client's heartbeat is overdue");
        }
        let message = if self.client.has_no_servers() {
            "the client has had no server since it started"
        } else if self.client.is_blocked(clock) {
            "the client has servers, but none has accepted the client or rejoin's token"
        } else {
            "the client has servers, but has not registered since it started"
        };
        Problem::new(Reason::NeverRegistered, message)
    }
}

fn advertises_own_address(server: &Endpoint) -> Problem {
    let message = format!("a server advertises {server}, which is this host's own address");
    Problem::new(Reason::ServersUnreachable, message)
        .hint("Set advertise { rpc } on the servers to an address that clients can reach.")
}
