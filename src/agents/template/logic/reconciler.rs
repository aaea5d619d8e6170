//! Decides when to render, reload and probe.
//!
//! What is wanted, what is written and what the agent has loaded are tracked apart, so a reload
//! stays owed until it has succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::installer::Installer;
use super::reloads::Reloads;
use super::values::WatchedValues;
use super::{Action, AppliedFile, Event, Redaction, RenderInput, Rendered};
use crate::consul::{Observation, kv};
use crate::engine::{
    Inputs, Job, ListOrigin, Proof, Reconciler, SecretSource, ServerView, Verdict,
};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

/// How long an agent's start is held up for Consul's first answer.
const FIRST_ANSWER: Duration = secs(1);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub values: BTreeMap<String, SecretSource>,
    /// Whether a command's output may be shown even though the target has values.
    pub shows_output: bool,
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
    values: WatchedValues,
    installer: Installer,
    reloads: Reloads,
    probe_job: Job,
    probed: Option<Result<(), Problem>>,
}

impl TemplateReconciler {
    pub fn new(options: Options, saved: Option<AppliedFile>) -> Self {
        let installer = Installer::new(&options, saved);
        Self {
            started_at: None,
            values: WatchedValues::new(&options.values),
            reloads: Reloads::new(&options, installer.is_reloaded()),
            installer,
            probe_job: Job::default(),
            probed: None,
            options,
        }
    }

    pub fn input(&self) -> Option<&RenderInput> {
        self.installer.input()
    }

    /// The contents that the file should have.
    pub fn wanted(&self) -> Option<&Arc<Rendered>> {
        self.installer.rendered()?.as_ref().ok()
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
            _ if self.installer.last_pass().is_some_and(|pass| pass.is_held) => {
                let message = "the file is newer than the saved list, so it stays as it is until Consul lists the servers";
                let problem = Problem::new(Reason::WriteFailed, message)
                    .hint("Mend the problem with Consul.");
                let proof =
                    if inputs.view.has_answer() { Proof::Unobservable } else { Proof::Pending };
                Verdict { proof, ..Verdict::not_joined(problem) }
            }
            _ if !inputs.may_act
                && (!is_intact || (self.owes_reload() && !self.reloads.is_running())) =>
            {
                let message = "rejoin has not applied the file, and there is no probe";
                let problem = Problem::new(Reason::ReloadFailed, message)
                    .hint("Check that the daemon runs, and is not paused or only observing.");
                Verdict { proof: Proof::Unobservable, ..Verdict::not_joined(problem) }
            }
            _ if !is_intact => not_joined(),
            _ if !self.options.has_reload => {
                Verdict::joined("the file is written; there is no reload or probe")
            }
            Some(Err(_)) => not_joined(),
            // A reload that is only waiting for its turn does not undo the last one.
            Some(Ok(())) => Verdict::joined("the file is written and reloaded; there is no probe"),
            None => Verdict::pending(
                Problem::new(Reason::NeverRegistered, "the first reload is waiting or under way")
                    .hint("Wait for splay and timeout to pass."),
            ),
        }
    }

    fn has_problem(&self, inputs: Inputs) -> bool {
        inputs.view.problem.is_some() || self.problems().next().is_some()
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let of_file = self.installer.last_pass().into_iter().flat_map(|pass| &pass.problems);
        let of_file = of_file.chain(self.installer.record.problem()).cloned();
        self.values.problems().chain(of_file).chain(self.reloads.problem())
    }
}

impl Reconciler for TemplateReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match event {
            Event::ValueRead { name, value } => self.values.file_read(&name, value, clock),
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

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        self.started_at.get_or_insert(clock.now);
        let mut actions = Vec::new();
        self.values.plan(&mut actions, clock);

        let servers = &inputs.view.servers;
        let origin = inputs.view.origin;
        let has_list = !servers.is_empty() && origin != ListOrigin::OtherSelection;
        let values = self.values.complete().filter(|_| has_list);
        self.installer.set_input(
            values.map(|values| RenderInput { servers: servers.clone(), values }),
            origin,
            clock,
        );
        let may_start = (inputs.view.has_answer() || has_list) && self.values.has_answers();
        let version = self.installer.version();
        actions.extend(self.installer.plan(inputs, may_start, clock));
        if self.installer.version() != version {
            self.reloads.file_changed(clock);
        }

        if inputs.may_act && self.owes_reload() && self.reloads.is_due(clock) {
            self.reloads.start(clock);
            actions.push(Action::Reload(self.redaction()));
        }
        if self.options.probe_interval.is_some() && self.probe_job.is_due(clock) {
            self.probe_job.start(clock);
            actions.push(Action::Probe(self.redaction()));
        }
        actions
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
                && !is_busy
                && !has_work
                && !self.reloads.is_running()
                && !self.probe_job.is_running(),
            ..verdict
        }
    }
}
