//! Decides when to render, reload and probe.
//!
//! What is wanted, what is written and what the agent has loaded are tracked apart, so a reload
//! stays owed until it has succeeded.

use std::time::{Duration, Instant};

use super::Settings;
use super::action::{Action, Event, Inputs, Record, Synced};
use super::reloads::Reloads;
use super::values::Supply;
use crate::consul::{Observation, kv};
use crate::problem::{Problem, Reason};
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::View;
use crate::target::{Proof, Reconciler, Scene, Verdict};

const SYNC_PERIOD: Duration = secs(2);
const VALUE_FILE_PERIOD: Duration = secs(1);
const RECHECK: Backoff = Backoff { first: secs(2), longest: secs(30) };
/// How long an agent's start is held up for Consul's first answer.
const FIRST_ANSWER: Duration = secs(1);

#[derive(Debug)]
pub struct TemplateReconciler {
    has_reload: bool,
    /// Absent when there is no probe.
    probe_interval: Option<Duration>,
    started_at: Option<Instant>,
    supply: Supply,
    values_job: Job,
    pub(super) inputs: Option<Inputs>,
    sync_job: Job,
    synced: Option<Synced>,
    record: Option<Record>,
    reloads: Reloads,
    probe_job: Job,
    probed: Option<Result<(), Problem>>,
}

impl TemplateReconciler {
    pub fn new(settings: &Settings, splay: Duration, record: Option<Record>) -> Self {
        let was_reloaded = record.as_ref().is_some_and(|record| record.reloaded);
        Self {
            has_reload: settings.reload.is_some(),
            probe_interval: settings.probe.as_ref().map(|_| settings.probe_interval),
            started_at: None,
            supply: Supply::new(&settings.values),
            values_job: Job::default(),
            inputs: None,
            sync_job: Job::default(),
            synced: None,
            record,
            reloads: Reloads::new(splay, settings.reload_min_interval, was_reloaded),
            probe_job: Job::default(),
            probed: None,
        }
    }

    fn is_intact(&self) -> bool {
        self.synced.as_ref().is_some_and(|synced| synced.is_intact)
    }

    pub(super) fn has_probed(&self) -> bool {
        self.probed.is_some()
    }

    pub(super) fn owes_reload(&self) -> bool {
        self.has_reload
            && self.is_intact()
            && self.record.as_ref().is_some_and(|record| !record.reloaded)
    }

    fn has_heard(&self, view: &View) -> bool {
        (view.has_heard() || !view.servers.is_empty()) && self.supply.has_heard_all()
    }

    fn synced(&mut self, mut synced: Synced, clock: &mut Clock) {
        if synced.problems.iter().any(|problem| problem.reason == Reason::CheckFailed) {
            self.sync_job.retry(RECHECK, Duration::ZERO, clock);
        } else {
            self.sync_job.finish(clock.about(SYNC_PERIOD), clock);
        }
        if let Some(record) = synced.new_record.take() {
            self.record = Some(record);
            self.reloads.file_changed(clock);
        }
        self.synced = Some(synced);
    }

    fn reloaded(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        if outcome.is_ok() {
            self.sync_job.hurry(clock);
            self.probe_job.hurry(clock);
        }
        if self.reloads.ended(outcome, clock)
            && let Some(record) = &mut self.record
        {
            record.reloaded = true;
        }
    }

    /// With no probe, joined means written and reloaded.
    fn without_probe(&self, scene: Scene) -> Verdict {
        let unapplied = |proof| Verdict { proof, ..Verdict::default() };
        let awaits_file =
            self.sync_job.is_running() && !self.is_intact() && !self.has_problem(scene);
        match &self.reloads.last {
            _ if self.synced.is_none() || awaits_file => Verdict::default(),
            _ if !scene.may_act && (!self.is_intact() || self.owes_reload()) => Verdict {
                proof: Proof::Hidden,
                ..Verdict::out(
                    Problem::new(
                        Reason::ReloadFailed,
                        "rejoin has not applied the file, and there is no probe",
                    )
                    .hint("Check that the daemon runs, and is not paused or only observing."),
                )
            },
            _ if !self.is_intact() => unapplied(Proof::Out),
            _ if !self.has_reload => {
                Verdict::joined("the file is written; there is no reload or probe")
            }
            Some(Err(_)) => unapplied(Proof::Out),
            // A reload that is only waiting for its turn does not undo the last one.
            Some(Ok(())) => Verdict::joined("the file is written and reloaded; there is no probe"),
            None => Verdict::pending(
                Problem::new(Reason::NeverRegistered, "the first reload is waiting or under way")
                    .hint("Wait for splay and timeout to pass."),
            ),
        }
    }

    fn has_problem(&self, scene: Scene) -> bool {
        scene.view.problem.is_some() || self.problems().next().is_some()
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let of_file = self.synced.iter().flat_map(|synced| synced.problems.clone());
        self.supply.problems().chain(of_file).chain(self.reloads.problem())
    }
}

impl Reconciler for TemplateReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match event {
            Event::Values(readings) => {
                self.values_job.finish(clock.about(VALUE_FILE_PERIOD), clock);
                readings.into_iter().for_each(|(name, reading)| self.supply.read(&name, reading));
            }
            Event::Synced(synced) => self.synced(synced, clock),
            Event::Reloaded(outcome) => self.reloaded(outcome, clock),
            Event::Probed(outcome) => {
                let interval = self.probe_interval.unwrap_or_default();
                match outcome {
                    Ok(()) => self.probe_job.finish(clock.about(interval), clock),
                    Err(_) => self.probe_job.retry(
                        Backoff { first: millis(250), longest: interval },
                        Duration::ZERO,
                        clock,
                    ),
                }
                self.probed = Some(outcome);
            }
        }
    }

    fn keys(&self, _: &View) -> Vec<kv::Key> {
        self.supply.keys().map(|name| kv::Key { name: name.clone(), datacenter: None }).collect()
    }

    fn hear(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.supply.hear(key, observation);
    }

    fn plan(&mut self, scene: Scene, clock: &mut Clock) -> Vec<Action> {
        self.started_at.get_or_insert(clock.now);
        let mut actions = Vec::new();
        if self.supply.files().next().is_some() && self.values_job.start(clock) {
            actions.push(Action::ReadValues(self.supply.files().collect()));
        }
        let servers = scene.view.servers.clone();
        let inputs = self
            .supply
            .complete()
            .filter(|_| !servers.is_empty())
            .map(|values| Inputs { servers, values });
        if inputs != self.inputs {
            self.inputs = inputs;
            self.sync_job.hurry(clock);
        }
        if self.has_heard(scene.view) && self.sync_job.start(clock) {
            actions.push(Action::Sync {
                inputs: self.inputs.clone(),
                record: self.record.clone(),
                may_write: scene.may_act,
            });
        }
        if scene.may_act && self.owes_reload() && self.reloads.start(clock) {
            actions.push(Action::Reload);
        }
        if self.probe_interval.is_some() && self.probe_job.start(clock) {
            actions.push(Action::Probe);
        }
        actions
    }

    fn verdict(&self, scene: Scene, clock: &mut Clock) -> Verdict {
        let mut verdict = match &self.probed {
            _ if self.probe_interval.is_none() => self.without_probe(scene),
            None => Verdict::default(),
            Some(Ok(())) => Verdict::joined("the probe"),
            Some(Err(problem)) => Verdict::out(problem.clone()),
        };
        verdict.problems.splice(..0, self.problems());
        let is_synced = self.synced.is_some() && !self.sync_job.is_running();
        let awaits_reload = scene.may_act && self.owes_reload() && self.reloads.problem().is_none();
        let has_waited = self.started_at.is_some_and(|start| clock.reached(start + FIRST_ANSWER));
        Verdict {
            prepared: self.synced.is_some() || (has_waited && !self.sync_job.is_running()),
            settled: is_synced
                && !awaits_reload
                && !self.reloads.is_running()
                && !self.probe_job.is_running(),
            ..verdict
        }
    }
}
