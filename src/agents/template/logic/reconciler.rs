//! Decides when to render, reload and probe.
//!
//! What is wanted, what is written and what the agent has loaded are tracked apart, so a reload
//! stays owed until it has succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::installer::{Installer, Unconfirmed};
use super::own_host::OwnHost;
use super::reloads::Reloads;
use super::services::Services;
use super::values::WatchedValues;
use super::{Action, AppliedFile, Event, Facts, Redaction, RenderInput, Rendered, ValueSettings};
use crate::consul::{AgentNode, Observation, kv};
use crate::engine::{
    Inputs, Job, Leftovers, ListOrigin, Plan, Proof, Reconciler, ServerView, ServiceWatch,
    StateFileStatus, TrackingPolicy, Verdict,
};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Catalog, Problem, Reason, ServerSet};

/// How long an agent's start is held up for Consul's first answer.
const FIRST_ANSWER: Duration = secs(1);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub services: BTreeMap<String, TrackingPolicy>,
    pub values: BTreeMap<String, ValueSettings>,
    pub uses_host: bool,
    /// A person runs it at a terminal, and so may see what a command printed about a secret.
    pub is_single_pass: bool,
    /// Under an earlier version of the config.
    pub last_reload: Option<Instant>,
    pub has_check: bool,
    pub has_reload: bool,
    pub reload_min_interval: Duration,
    pub splay: Duration,
    /// Absent when there is no probe.
    pub probe_interval: Option<Duration>,
}

#[derive(Debug)]
pub struct TemplateReconciler {
    options: Options,
    started_at: Option<Instant>,
    services: Services,
    values: WatchedValues,
    host: OwnHost,
    installer: Installer,
    reloads: Reloads,
    probe_job: Job,
    probed: Option<Result<(), Problem>>,
}

impl TemplateReconciler {
    /// `lists` is what each further service has left on disk.
    pub fn new(
        options: Options,
        saved: Option<AppliedFile>,
        lists: BTreeMap<String, Leftovers>,
    ) -> Self {
        let installer = Installer::new(&options, saved);
        Self {
            started_at: None,
            services: Services::new(&options.services, lists),
            values: WatchedValues::new(&options.values),
            host: OwnHost::new(options.uses_host),
            reloads: Reloads::new(&options, installer.is_reloaded()),
            installer,
            probe_job: Job::default(),
            probed: None,
            options,
        }
    }

    pub fn has_all_values(&self) -> bool {
        self.values.complete().is_some()
    }

    pub fn service_views(&self) -> impl Iterator<Item = (&String, &ServerView)> {
        self.services.views()
    }

    pub fn host(&self) -> Option<&AgentNode> {
        self.host.node()
    }

    /// The contents that the file should have.
    pub fn wanted(&self) -> Option<&Arc<Rendered>> {
        self.installer.rendered()?.as_ref().ok().filter(|_| !self.is_held())
    }

    pub fn has_probed(&self) -> bool {
        self.probed.is_some()
    }

    pub fn owes_reload(&self) -> bool {
        self.options.has_reload && self.installer.is_intact() && !self.installer.is_reloaded()
    }

    pub fn redaction(&self) -> Redaction {
        self.installer.redaction()
    }

    /// Whether the file holds secrets, if its record says.
    pub fn has_secrets(&self) -> Option<bool> {
        let has = self.installer.applied().has_secrets;
        has.filter(|has| *has || self.installer.is_on_record())
    }

    /// The digest of the file on record, which is empty if there is none.
    pub fn recorded_sha256(&self) -> &str {
        &self.installer.applied().sha256
    }

    fn is_held(&self) -> bool {
        self.installer.last_pass().is_some_and(|pass| pass.is_held)
    }

    /// The target's own list, and then the further ones.
    fn lists<'a>(&'a self, own: &'a ServerView) -> impl Iterator<Item = &'a ServerView> {
        self.services.views().map(|(_, view)| view).chain([own])
    }

    /// `None` until every list and value is there.
    fn input(&self, own: &ServerView) -> Option<RenderInput> {
        let services = self.services.views().map(|(name, it)| Some((name.clone(), usable(it)?)));
        let (servers, services) = (usable(own)?, services.collect::<Option<_>>()?);
        let (values, secrets) = self.values.complete().filter(|_| !self.host.is_awaited())?;
        let facts = Facts { servers, services, values, host: self.host.node().cloned() };
        Some(RenderInput { facts, secrets })
    }

    fn unconfirmed(&self, own: &ServerView) -> Unconfirmed {
        let is_old = |view: &ServerView| view.origin == ListOrigin::SavedBeforeFile;
        let services = self.services.views().filter(|(_, view)| is_old(view));
        Unconfirmed { servers: is_old(own), services: services.map(|it| it.0.clone()).collect() }
    }

    fn reloaded(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        if outcome.is_ok() {
            self.probe_job.run_now(clock);
        }
        self.reloads.ended(outcome, clock);
        if self.reloads.has_loaded_the_file() {
            self.installer.mark_reloaded();
        }
    }

    fn probed(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        let interval = self.options.probe_interval.unwrap_or_default();
        let backoff = Backoff { first: millis(250), max: interval };
        match outcome {
            Ok(()) => self.probe_job.finish(clock.about(interval), clock),
            Err(_) => self.probe_job.retry(backoff, Duration::ZERO, clock),
        }
        self.probed = Some(outcome);
    }

    /// With no probe, joined means written and reloaded.
    fn without_probe(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let not_joined = || Verdict { proof: Proof::NotJoined, ..Verdict::default() };
        let is_intact = self.installer.is_intact();
        let awaits_file = self.installer.is_busy(clock) && !is_intact && !self.has_problem(inputs);
        match &self.reloads.last {
            _ if self.installer.last_pass().is_none() || awaits_file => Verdict::default(),
            _ if self.is_held() => {
                let message = "the file is newer than the saved list, so it stays as it is until Consul lists the servers";
                let problem =
                    Problem::new(Reason::WriteFailed, message).hint("Fix the problem with Consul.");
                let has_answers = self.lists(inputs.view).all(ServerView::has_answer);
                let proof = if has_answers { Proof::Unobservable } else { Proof::Pending };
                Verdict { proof, ..Verdict::not_joined(problem) }
            }
            _ if !inputs.may_act
                && (!is_intact || (self.owes_reload() && !self.reloads.is_running())) =>
            {
                self.while_not_acting(inputs)
            }
            _ if !is_intact => not_joined(),
            _ if !self.options.has_reload => {
                Verdict::joined("the file is written; there is no reload or probe")
            }
            Some(Err(_)) => not_joined(),
            // A reload that is only waiting for its turn does not undo the last one.
            Some(Ok(())) => Verdict::joined("the file is written and reloaded; there is no probe"),
            None => Verdict::pending(
                Problem::new(Reason::NeverRegistered, "the first reload is waiting or running")
                    .hint("Wait for the reload. It starts after a random delay (splay), and may run until `timeout`."),
            ),
        }
    }

    /// With no probe, for a file that rejoin has not applied and may not apply now.
    fn while_not_acting(&self, inputs: Inputs) -> Verdict {
        let is_right = self.installer.last_pass().is_some_and(|pass| pass.is_right);
        let unknown = Verdict { proof: Proof::Unobservable, ..Verdict::default() };
        let (reason, hint) = match self.owes_reload() {
            // Another tool wrote it, as before a migration, and sees to its own reloads.
            false if is_right && inputs.state_file == StateFileStatus::Off => {
                return Verdict::joined(match self.options.has_reload {
                    true => "the text is already right; rejoin will reload once when it takes over",
                    false => "the text is already right; there is no reload or probe",
                });
            }
            false if self.wanted().is_none() && self.has_problem(inputs) => return unknown,
            false if self.options.is_single_pass => (
                Reason::NeverRegistered,
                "If `rejoin once --dry-run` shows the right file, run the daemon without observe_only.",
            ),
            _ => (
                Reason::ReloadFailed,
                "Check that the rejoin daemon is running, is not paused, and does not have observe_only set.",
            ),
        };
        let message = "rejoin has not applied the file, and there is no probe";
        Verdict { problems: vec![Problem::new(reason, message).hint(hint)], ..unknown }
    }

    fn has_problem(&self, inputs: Inputs) -> bool {
        inputs.view.problem.is_some() || self.problems().next().is_some()
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let of_file = self.installer.last_pass().into_iter().flat_map(|pass| &pass.problems);
        let of_file = of_file.chain(self.installer.record.problem()).cloned();
        // A template can name `host` in a part that it never runs.
        let has_failed = matches!(self.installer.rendered(), Some(Err(_)));
        let of_host = self.host.problem().filter(|_| has_failed).cloned();
        let of_inputs = self.services.problems().chain(self.values.problems()).chain(of_host);
        of_inputs.chain(of_file).chain(self.reloads.problem())
    }
}

/// The list, if a file may be made from it.
fn usable(view: &ServerView) -> Option<ServerSet> {
    match view.origin {
        ListOrigin::NoService => Some(ServerSet::default()),
        ListOrigin::OtherSelection => None,
        _ => Some(view.servers.clone()).filter(|servers| !servers.is_empty()),
    }
}

impl Reconciler for TemplateReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match event {
            Event::ValueRead { name, value } => self.values.file_read(&name, value, clock),
            Event::HostRead(outcome) => self.host.read(outcome, clock),
            Event::ListSaved { name, outcome } => self.services.saved(&name, outcome, clock),
            Event::Install(event) => self.installer.observe(event),
            Event::RecordSaved(outcome) => self.installer.record.saved(outcome, clock),
            Event::Reloaded(outcome) => self.reloaded(outcome, clock),
            Event::Probed(outcome) => self.probed(outcome, clock),
        }
    }

    fn keys(&self, _: &ServerView) -> Vec<kv::Key> {
        self.values.keys().map(|name| kv::Key { name: name.to_owned(), datacenter: None }).collect()
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.values.observe_key(key, observation);
    }

    fn services(&self) -> Vec<ServiceWatch> {
        self.services.watches()
    }

    fn observe_service(
        &mut self,
        watch: &ServiceWatch,
        catalog: &Observation<Catalog>,
        clock: &Clock,
    ) {
        self.services.observe(watch, catalog, clock);
    }

    fn is_failed_repair(event: &Event) -> bool {
        matches!(event, Event::Reloaded(Err(_)))
    }

    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        self.started_at.get_or_insert(clock.now);
        let mut actions = Vec::new();
        self.values.plan(&mut actions, clock);
        self.services.plan(&mut actions, inputs.state_file, clock);
        plan.extend(actions.into_iter().chain(self.host.plan(clock)));

        self.installer.set_input(self.input(inputs.view), self.unconfirmed(inputs.view), clock);
        let may_start = self.lists(inputs.view).all(|it| it.has_answer() || usable(it).is_some())
            && self.values.has_answers()
            && !self.host.is_awaited();
        let version = self.installer.version();
        plan.extend(self.installer.plan(inputs, may_start, clock));
        if self.installer.version() != version {
            self.reloads.file_changed(clock);
        }

        let is_due = self.owes_reload() && self.reloads.is_due(clock);
        if is_due && plan.start(Action::Reload(self.redaction())) {
            self.reloads.start(clock);
        }
        // A file that may not be written would have been reloaded.
        let is_wrong = self.installer.last_pass().is_some_and(|pass| !pass.is_right);
        if !inputs.may_act && self.options.has_reload && is_wrong && self.wanted().is_some() {
            plan.allows(&Action::Reload(self.redaction()));
        }
        if self.options.probe_interval.is_some() {
            let probe = || Action::Probe(self.installer.redaction());
            plan.start_if_due(&mut self.probe_job, clock, probe);
        }
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let mut verdict = match &self.probed {
            _ if self.options.probe_interval.is_none() => self.without_probe(inputs, clock),
            None => Verdict::default(),
            Some(Ok(())) => Verdict::joined("the probe"),
            Some(Err(problem)) => Verdict::not_joined(problem.clone()),
        };
        verdict.problems.splice(..0, self.problems());
        let (has_passed, is_busy) =
            (self.installer.last_pass().is_some(), self.installer.is_busy(clock));
        let awaits_reload = self.owes_reload() && self.reloads.problem().is_none();
        // An agent may need a while after its reload.
        let awaits_agent = matches!(self.probed, Some(Err(_)))
            && self.installer.is_intact()
            && self.reloads.problem().is_none();
        let has_work = inputs.may_act && (awaits_reload || awaits_agent);
        let has_waited = self.started_at.is_some_and(|start| clock.reached(start + FIRST_ANSWER));
        Verdict {
            prepared: has_passed || (has_waited && !is_busy),
            settled: has_passed
                && self.lists(inputs.view).all(ServerView::has_answer)
                && !is_busy
                && !has_work
                && !self.reloads.is_running()
                && !self.probe_job.is_running(),
            ..verdict
        }
    }
}
