//! Puts the parts together: what to do on each turn, and what to report.

mod silent_server;
mod stranded;
mod upkeep;

use std::time::{Duration, Instant};

use super::client::{ClientMonitor, ClientState};
use super::clusters::Clusters;
use super::dead_servers::DeadServers;
use super::diagnosis::Diagnosis;
use super::explain::Evidence;
use super::failure_detector::FailureDetector;
use super::fallback::Fallback;
use super::files::Files;
use super::node_record::{NodeMonitor, rarely};
use super::outlook::Outlook;
use super::rescue::Rescue;
use super::restart::Restart;
use super::splay::default_splay;
use super::survey::Survey;
use super::{
    Acls, Action, AgentSelf, ClientProfile, Closing, Event, HealthCheck, Memory, ProbeResult,
    RoundId, WantedFiles,
};
use crate::engine::{DisruptionBudget, Inputs, Persisted, Proof, Reconciler, ServerView, Verdict};
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub splay: Option<Duration>,
    pub restarts: DisruptionBudget,
    pub closing: Closing,
    /// The names and addresses in `fallback`.
    pub fallback: Vec<Endpoint>,
    pub acls: Acls,
    pub is_single_pass: bool,
    pub is_observe_only: bool,
    /// From Nomad's config.
    pub client: ClientProfile,
    /// The ID of the target's selection, and what an earlier process remembered.
    pub selection: String,
    pub memory: Option<Memory>,
}

#[derive(Debug)]
pub struct NomadReconciler {
    fixed_splay: Option<Duration>,
    pub client: ClientMonitor,
    files: Files,
    pub outlook: Outlook,
    failure_detector: FailureDetector,
    dead_servers: DeadServers,
    fallback: Fallback,
    rescue: Rescue,
    restart: Restart,
    clusters: Clusters,
    saved: Persisted<Memory>,
    survey: Survey,
    /// The client's state and its servers, when a survey was last considered.
    surveyed_for: Option<(&'static str, Vec<Endpoint>)>,
    node: NodeMonitor,
    diagnosis: Diagnosis,
    misadvertised: Option<Endpoint>,
    is_observe_only: bool,
    /// The view's revision and `may_act`, as of the last turn.
    last_inputs: (u64, bool),
    logged_state: &'static str,
}

impl NomadReconciler {
    pub fn new(options: Options) -> Self {
        Self {
            fixed_splay: options.splay,
            client: ClientMonitor::new(options.acls, options.client.clone()),
            files: Files::default(),
            outlook: Outlook::default(),
            failure_detector: FailureDetector::default(),
            dead_servers: DeadServers::new(options.closing),
            fallback: Fallback::new(options.fallback),
            rescue: Rescue::default(),
            restart: Restart::new(options.restarts),
            clusters: Clusters::new(
                options.memory.clone(),
                options.selection,
                options.client.region,
            ),
            saved: Persisted::new(options.memory),
            survey: Survey::default(),
            surveyed_for: None,
            node: NodeMonitor::default(),
            diagnosis: Diagnosis::new(options.is_single_pass),
            misadvertised: None,
            is_observe_only: options.is_observe_only,
            last_inputs: (0, true),
            logged_state: ClientState::Pending.name(),
        }
    }

    fn splay(&self) -> Duration {
        let uses_tls = self.client.uses_rpc_tls();
        self.fixed_splay.unwrap_or_else(|| default_splay(self.client.last_ttl, uses_tls))
    }

    /// A late heartbeat leaves no time for a splay. It needs none, because the heartbeats of a fleet
    /// are already spread out.
    fn rescue_splay(&self, now: Instant) -> Duration {
        if self.client.is_in_grace(now) { Duration::ZERO } else { self.splay() }
    }

    /// What the files should hold when no rescue is under way.
    pub fn files_at_rest(&self, view: &ServerView) -> WantedFiles {
        let servers = self.clusters.servers_to_write(&view.servers);
        // A client that joined by other means still runs the exec= entry, and logs an error each
        // second until that names a server.
        let offered = match self.client.heartbeat() {
            Some(_) if servers.is_empty() => self.client.known_servers().iter().cloned().collect(),
            _ => servers.clone(),
        };
        WantedFiles { servers, offered, may_hurry: !self.clusters.memory.is_tls_failing }
    }

    fn evidence<'a>(&'a self, view: &'a ServerView) -> Evidence<'a> {
        let Self { client, rescue, restart, clusters, outlook, diagnosis, node, .. } = self;
        Evidence {
            client,
            rescue,
            restart,
            clusters,
            outlook,
            diagnosis,
            node,
            list: &view.servers,
            surveyed: &self.survey.results,
            misadvertised: self.misadvertised.as_ref(),
            are_servers_silent: self.failure_detector.is_confirmed(client),
        }
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, inputs: Inputs, clock: &mut Clock) -> bool {
        let is_stranded = self.is_stranded(clock);
        let can_mend = inputs.may_act
            && !self.rescue.eligible().is_empty()
            && self.rescue.push_error().is_none();
        let awaits_read = self.client.awaits_read(clock);
        self.failure_detector.is_probing()
            || self.fallback.is_resolving()
            || self.outlook.is_checking()
            || self.survey.is_probing()
            || self.node.is_asking()
            || self.diagnosis.is_reading()
            || (inputs.may_act && !self.files.is_idle())
            || (inputs.may_act && self.rescue.awaits_heartbeat(&self.client))
            || (is_stranded && (!self.rescue.has_probed() || can_mend || awaits_read))
    }
}

impl Reconciler for NomadReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        let splay = self.rescue_splay(clock.now);
        match event {
            Event::FilesSynced(outcome) => self.files.synced(outcome, clock),
            Event::HostChecked(host) => self.host_checked(host, clock),
            Event::HealthChecked { health, reconnected } => {
                if reconnected
                    && !matches!(health, HealthCheck::Absent(_) | HealthCheck::Unreadable(_))
                {
                    // It may be a new process, with another address or in another cluster.
                    self.node.forget_record();
                    self.surveyed_for = None;
                }
                self.client.health_checked(health, reconnected, clock)
            }
            Event::SelfRead(read) => {
                if let AgentSelf::Read(info) = &read
                    && self.clusters.client_was_read(info)
                {
                    self.rescue.reconsider(&self.clusters);
                }
                self.client.was_read(read, clock);
            }
            Event::MemorySaved(outcome) => self.saved.saved(outcome, clock),
            Event::LogRead(source, excerpt) => self.diagnosis.log_read(source, excerpt, clock),
            Event::ServersAsked { record, token_flaw } => {
                self.node.asked(record, token_flaw, self.client.last_ttl, clock)
            }
            Event::KnownProbed { silent } => {
                self.failure_detector.probed(silent, &self.client, clock)
            }
            Event::ServerProbed { round, candidate, probe } => {
                self.outlook.server_probed(&candidate.address, probe.certificate_ends);
                let has_answered = !matches!(probe.result, ProbeResult::Silent(_));
                if has_answered {
                    self.failure_detector.heard_from(&candidate.address);
                }
                self.dead_servers.probed(&candidate.address, has_answered, clock);
                match round {
                    RoundId::Rescue(_) => self.rescue.server_probed(
                        round,
                        candidate,
                        probe.result,
                        &self.clusters,
                        clock.now,
                    ),
                    RoundId::Survey(_) => {
                        self.survey.server_probed(round, candidate, probe.result, clock)
                    }
                }
            }
            Event::LivenessChecked(server, liveness) => {
                let pace = (splay, rarely(self.client.last_ttl));
                self.dead_servers.checked(&server, liveness, pace, clock)
            }
            Event::ConnectionsClosed(outcome) => {
                if self.dead_servers.closed(outcome, clock) {
                    self.rescue.connections_closed(clock);
                }
            }
            Event::Resolved(addresses) => {
                if self.fallback.resolved(addresses, splay, clock) {
                    self.rescue.probe_again(Duration::ZERO, clock);
                }
            }
            Event::Pushed(outcome) => {
                if let Err(Problem { detail: Some(reply), .. }) = &outcome {
                    self.diagnosis.call_failed(reply, clock.now);
                }
                self.rescue.pushed(outcome, clock);
                self.client.read_again(clock);
            }
            Event::Woke(outcome) => {
                self.rescue.woke(outcome.is_ok(), splay, clock);
                match outcome {
                    Ok(()) => self.client.read_again(clock),
                    Err(reply) => self.diagnosis.call_failed(&reply, clock.now),
                }
            }
            Event::Restarted(outcome) => {
                // A command that failed may be tried again.
                self.clusters.memory.restarted_with.take_if(|_| outcome.is_err());
                self.restart.finished(outcome);
            }
        }
    }

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        let now_inputs = (inputs.view.revision, inputs.may_act);
        let has_changed = self.last_inputs != now_inputs;
        self.last_inputs = now_inputs;
        if self.client.note_lateness(clock) {
            self.rescue.hurry(clock);
        }
        let splay = self.rescue_splay(clock.now);
        self.rescue.finish_round(&mut self.clusters, &inputs.view.servers, splay, clock);
        let mut actions = Vec::new();
        self.note_misadvertised();
        self.plan_rescue(inputs, has_changed, &mut actions, clock);
        self.plan_surveys(inputs, &mut actions, clock);
        if self.clusters.is_client_astray() && !self.rescue.is_under_way() {
            self.plan_rescue(inputs, false, &mut actions, clock);
        }
        actions.extend(self.files.plan(
            inputs,
            self.files_at_rest(inputs.view),
            &self.rescue,
            clock,
        ));
        let could_push = inputs.may_act && !self.rescue.eligible().is_empty();
        self.client.plan(could_push, &mut actions, clock);
        self.plan_dead_servers(inputs, &mut actions, clock);
        actions.extend(self.outlook.plan(&self.client, clock));
        actions.extend(self.diagnosis.plan(&self.client, clock));
        actions.extend(self.plan_restart(inputs, clock));
        actions.extend(self.plan_save(inputs, clock));
        actions
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let (proof, mut problems) = self.evidence(inputs.view).judge(clock);
        problems.extend(self.files.problems().iter().chain(self.saved.problem()).cloned());
        let mut warnings = self.outlook.warnings(&self.client);
        warnings.extend(self.node.warnings(self.client.info()));
        warnings.extend(self.dead_servers.warning());
        Verdict {
            proof,
            evidence: "the client's heartbeat",
            problems,
            warnings,
            node_id: self.client.info().map(|it| it.node.id.clone()).filter(|id| !id.is_empty()),
            certificates: self.outlook.certificates(),
            heartbeat: self.client.heartbeat(),
            prepared: !inputs.may_act || self.files.last.is_some(),
            settled: proof != Proof::Pending && !self.has_work(inputs, clock),
        }
    }
}
