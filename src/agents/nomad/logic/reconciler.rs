//! Puts the parts together: what to do on each turn, and what to report.

use std::time::Duration;

use super::client::{ClientMonitor, ClientState};
use super::clusters::Clusters;
use super::diagnosis::Diagnosis;
use super::explain::Evidence;
use super::failure_detector::FailureDetector;
use super::files::Files;
use super::node_record::{NodeMonitor, rarely};
use super::outlook::Outlook;
use super::rescue::Rescue;
use super::restart::{Restart, Situation};
use super::survey::Survey;
use super::{
    Action, AgentSelf, ClientProfile, Event, HealthCheck, Memory, ProbeResult, Refusal, RoundId,
    WantedFiles, servers,
};
use crate::engine::{DisruptionBudget, Inputs, Persisted, Proof, Reconciler, ServerView, Verdict};
use crate::model::time::{Clock, secs};
use crate::model::{Endpoint, Problem};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub splay: Option<Duration>,
    pub restarts: DisruptionBudget,
    /// A process that is about to exit must not leave a call hanging inside Nomad.
    pub avoid_hanging: bool,
    pub is_single_pass: bool,
    pub is_observe_only: bool,
    /// From Nomad's config.
    pub region: Option<String>,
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
            client: ClientMonitor::new(options.avoid_hanging, options.region.clone()),
            files: Files::default(),
            outlook: Outlook::default(),
            failure_detector: FailureDetector::default(),
            rescue: Rescue::default(),
            restart: Restart::new(options.restarts),
            clusters: Clusters::new(options.memory.clone(), options.selection, options.region),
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

    /// The TTL is at most 20 s up to 500 clients. Beyond that it holds the fleet to 50 heartbeats a
    /// second, so a sixth of it holds the fleet to at most 500 pushes in the busiest second.
    fn splay(&self) -> Duration {
        let ttl = self.client.last_ttl;
        self.fixed_splay.unwrap_or(if ttl > secs(20) { ttl / 6 } else { Duration::ZERO })
    }

    fn is_stranded(&self, clock: &mut Clock) -> bool {
        match self.client.state(clock) {
            ClientState::Stranded => true,
            ClientState::Joined => {
                self.failure_detector.is_confirmed(&self.client) || self.clusters.is_client_astray()
            }
            ClientState::Pending | ClientState::Absent(_) | ClientState::Unobservable(_) => false,
        }
    }

    fn plan_rescue(
        &mut self,
        inputs: Inputs,
        has_changed: bool,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let splay = self.splay();
        let state = self.client.state(clock);
        if state.name() != self.logged_state {
            self.logged_state = state.name();
            tracing::debug!("the client is {}", state.name());
        }
        let (is_joined, is_pending) = (state == ClientState::Joined, state == ClientState::Pending);
        if is_joined {
            actions.extend(self.failure_detector.plan(
                &self.client,
                inputs.view,
                has_changed,
                splay,
                clock,
            ));
        }
        let is_stranded = self.is_stranded(clock);
        if is_stranded {
            self.rescue.begin(splay, clock);
        } else if !(is_pending || is_joined && self.rescue.awaits_heartbeat(&self.client)) {
            return self.rescue.end();
        }
        if has_changed {
            self.rescue.probe_again(splay, clock);
        }
        let profile = ClientProfile {
            is_long_stranded: self.diagnosis.has_lasted(clock),
            ..self.client.profile()
        };
        actions.extend(self.rescue.plan_probes(
            inputs.view,
            self.failure_detector.silent(),
            &profile,
            clock,
        ));
        if inputs.may_act && is_stranded {
            actions.extend(self.rescue.plan_push(&mut self.client, clock));
        }
        // Each heartbeat would bring the bad address back, so none is hurried.
        let would_loop = is_joined && self.misadvertised.is_some();
        if inputs.may_act && !is_pending && !would_loop {
            actions.extend(self.rescue.plan_wake(&self.client, clock));
        }
    }

    /// Notices a server that tells its clients to use an address which, here, leads to this host.
    fn note_misadvertised(&mut self, clock: &mut Clock) {
        let Some(client) = self.client.info().filter(|client| !client.is_server) else { return };
        let own = client.known_servers.iter().find(|server| self.outlook.is_own_address(server));
        match own {
            Some(server) if self.is_stranded(clock) => self.misadvertised = Some(server.clone()),
            // After our push the list is right, until the next heartbeat.
            _ if self.rescue.is_under_way() => {}
            Some(_) if self.failure_detector.is_suspicious() => {}
            _ => self.misadvertised = None,
        }
    }

    /// What a healthy host does, and one whose client cannot be seen.
    fn plan_surveys(&mut self, inputs: Inputs, actions: &mut Vec<Action>, clock: &mut Clock) {
        let (splay, state) = (self.splay(), self.client.state(clock));
        let is_joined = state == ClientState::Joined;
        let is_failing = self.failure_detector.is_confirmed(&self.client);
        let on_time = self
            .client
            .info()
            .filter(|it| is_joined && it.heartbeat_age <= it.heartbeat_ttl + secs(1));
        let joined = on_time.filter(|_| !self.rescue.is_under_way() && !is_failing);

        let rarely = rarely(self.client.last_ttl);
        let (is_expiring, is_wrong) = (
            self.outlook.is_a_server_expiring(),
            joined.is_some_and(|it| self.clusters.wrong_cluster(it).is_some()),
        );
        let recheck_in = |results: &[_]| {
            let is_refused = !is_joined && servers::refusal(results).is_some();
            (is_refused || is_expiring || is_wrong).then_some(rarely)
        };
        if self.survey.finish_round(recheck_in, clock) {
            self.clusters.learn(&self.survey.results, joined, &inputs.view.servers, clock.now);
            let (list, known) = (&inputs.view.servers, self.client.known_servers());
            let excluded = &self.clusters.memory.excluded;
            self.outlook.keep_servers(|it| {
                known.contains(it) || (list.contains(it) && !excluded.contains_key(it))
            });
        }
        if self.rescue.is_under_way() {
            self.survey.results.clear();
            self.surveyed_for = None;
            return;
        }
        if state == ClientState::Pending || (is_joined && joined.is_none()) {
            return;
        }
        let is_identified = self.clusters.has_identified_the_client();
        let occasion = (state.name(), self.client.known_servers().to_vec());
        let is_news = self.surveyed_for.as_ref().is_none_or(|(name, known)| {
            *name != occasion.0 || (!is_identified && *known != occasion.1)
        });
        if is_news {
            self.survey.repeat(splay, clock);
        }
        self.surveyed_for = Some(occasion);
        actions.extend(self.survey.plan(&self.client, inputs.view, is_identified, splay, clock));
        actions
            .extend(joined.and_then(|it| self.node.plan(it, !self.is_observe_only, splay, clock)));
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

    fn plan_restart(&mut self, inputs: Inputs, clock: &mut Clock) -> Option<Action> {
        let list = inputs.view.servers.fingerprint();
        let (splay, has_lasting_cause) =
            (self.splay(), self.evidence(inputs.view).has_lasting_cause(clock));
        let Self { client, rescue, files, clusters, .. } = self;
        let last_did_not_help = clusters.memory.restarted_with == Some(list);
        let situation = Situation {
            client,
            rescue,
            files,
            may_act: inputs.may_act,
            has_lasting_cause,
            last_did_not_help,
        };
        let restart = self.restart.plan(situation, splay, clock)?;
        self.clusters.memory.restarted_with = Some(list);
        Some(restart)
    }

    fn plan_save(&mut self, inputs: Inputs, clock: &mut Clock) -> Option<Action> {
        let results =
            if self.rescue.is_under_way() { self.rescue.results() } else { &self.survey.results };
        let memory = &mut self.clusters.memory;
        if self.client.state(clock) == ClientState::Joined {
            (memory.restarted_with, memory.is_tls_failing) = (None, false);
        } else if results.iter().any(|(_, result)| !matches!(result, ProbeResult::Silent(_))) {
            memory.is_tls_failing =
                servers::refusal(results).is_some_and(|why| *why != Refusal::ConnectionLimit);
        }
        let is_blank =
            *memory == Memory { selection: memory.selection.clone(), ..Memory::default() };
        self.saved.set(if is_blank { Memory::default() } else { memory.clone() }, clock);
        self.saved.plan(inputs.state_file, clock).map(|memory| Action::SaveMemory(memory.into()))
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
        let awaits_read = self.client.info().is_none()
            && self.client.read_problem().is_none()
            && !self.client.is_blocked(clock);
        self.failure_detector.is_probing()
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
        let splay = self.splay();
        match event {
            Event::FilesSynced(outcome) => self.files.synced(outcome, clock),
            Event::HostChecked(host) => {
                if self.outlook.host.at.is_some()
                    && host.certificate != self.outlook.host.certificate
                {
                    self.survey.repeat(splay, clock);
                    self.rescue.probe_again(splay, clock);
                }
                self.outlook.host_checked(host, clock);
            }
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
        let splay = self.splay();
        self.rescue.finish_round(&mut self.clusters, &inputs.view.servers, splay, clock);
        let mut actions = Vec::new();
        self.note_misadvertised(clock);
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
        self.client.plan(&mut actions, clock);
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
