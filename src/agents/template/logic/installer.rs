//! Takes a template from its inputs to an installed file, and keeps the record of that.
//!
//! It works in passes. One starts when the inputs change, and every two seconds to undo edits.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Action, AppliedFile, FileState, InstallAction, InstallEvent, Options, Redaction, RenderFailure,
    RenderInput, Rendered, Secrets, Staged,
};
use crate::engine::{Inputs, Job, Persisted};
use crate::model::time::{Backoff, Clock, secs};
use crate::model::{Problem, Reason, Secret};

const PERIOD: Duration = secs(2);
const AFTER_FAILED_CHECK: Backoff = Backoff { first: secs(2), max: secs(30) };

/// A failure, or a pause, takes any step straight to `Verifying`.
#[derive(Debug, Default)]
enum Step {
    /// Ends when the next pass is due.
    #[default]
    Idle,
    /// Ends with the contents or an error. It is skipped if these inputs were rendered before.
    Rendering(RenderInput),
    /// Ends the pass if the file is already right, and otherwise ends with a staged file.
    Staging { contents: Arc<Rendered>, needs_check: bool },
    /// Ends when the check passes. If it fails, the last contents that passed are staged.
    Checking(Change),
    /// Ends when the record says that a reload is owed, or could not be saved. This comes first so
    /// that a crash just after the rename cannot lose the reload.
    Recording(Change),
    /// Ends when the staged file has been renamed into place.
    Replacing(Change),
    /// Ends the pass with what the file really holds.
    Verifying,
}

/// A staged file.
#[derive(Debug)]
struct Change {
    contents: Arc<Rendered>,
    /// False if only the mode or the owner differs, which gives the agent nothing to reload.
    is_new: bool,
}

/// How a pass ended.
#[derive(Debug, Default)]
pub struct Pass {
    /// The file on disk is the one on record.
    pub is_on_record: bool,
    /// And, if we may not write, it is what we would write.
    pub is_intact: bool,
    /// The file is what we would write, whoever wrote it.
    pub is_right: bool,
    /// The file was left alone, because the list at hand may be older than it.
    pub is_held: bool,
    pub problems: Vec<Problem>,
}

/// The lists that were saved before the file was last written, and that Consul has not yet
/// confirmed. If a save failed, they are older than the file.
#[derive(Debug, Default, PartialEq)]
pub struct Unconfirmed {
    pub servers: bool,
    pub services: Vec<String>,
}

type Next = (Step, Option<InstallAction>);

#[derive(Debug)]
pub struct Installer {
    has_check: bool,
    has_reload: bool,
    has_secrets: bool,
    shows_output: bool,
    job: Job,
    step: Step,
    /// How the step's action ended, until `plan` takes it up.
    reply: Option<InstallEvent>,
    /// Of the pass under way.
    problems: Vec<Problem>,
    is_held: bool,
    last_pass: Option<Pass>,
    unconfirmed: Unconfirmed,
    input: Option<RenderInput>,
    last_render: Option<(RenderInput, Result<Arc<Rendered>, RenderFailure>)>,
    /// For restoring the file while no new contents can be made.
    installed: Option<Arc<Rendered>>,
    applied: AppliedFile,
    /// Grows each time the file gets contents that the agent may not have loaded.
    version: u64,
    /// Equal to `applied`, but it owes a reload from before a rename until the file is read.
    pub record: Persisted<AppliedFile>,
}

impl Installer {
    pub fn new(options: &Options, saved: Option<AppliedFile>) -> Self {
        Self {
            has_check: options.has_check,
            has_reload: options.has_reload,
            has_secrets: options.values.values().any(|value| value.is_secret),
            shows_output: options.is_single_pass,
            job: Job::default(),
            step: Step::Idle,
            reply: None,
            problems: Vec::new(),
            is_held: false,
            last_pass: None,
            unconfirmed: Unconfirmed::default(),
            input: None,
            last_render: None,
            installed: None,
            applied: saved.clone().unwrap_or_default(),
            version: 0,
            record: Persisted::new(saved),
        }
    }

    pub fn set_input(
        &mut self,
        input: Option<RenderInput>,
        unconfirmed: Unconfirmed,
        clock: &mut Clock,
    ) {
        if input != self.input || unconfirmed != self.unconfirmed {
            (self.input, self.unconfirmed) = (input, unconfirmed);
            self.job.run_now(clock);
        }
    }

    pub fn observe(&mut self, event: InstallEvent) {
        self.reply = Some(event);
    }

    /// Notes that the agent has loaded the file as it is.
    pub fn mark_reloaded(&mut self) {
        self.applied.reloaded = true;
    }

    /// `may_start` is false until Consul and every value have answered.
    pub fn plan(&mut self, inputs: Inputs, may_start: bool, clock: &mut Clock) -> Vec<Action> {
        let (step, reply) = (mem::take(&mut self.step), self.reply.take());
        let (step, action) = match (step, reply) {
            (Step::Idle, _) if may_start && self.job.is_due(clock) => {
                self.job.start(clock);
                self.begin(inputs.may_act)
            }
            (step, reply) => self.advance(step, reply, inputs.may_act, clock),
        };
        self.step = step;
        let mut actions = Vec::from_iter(action.map(Action::Install));
        self.record.set(self.wanted_record(), clock);
        actions.extend(self.record.plan(inputs.state_file, clock).map(Action::SaveRecord));
        actions
    }

    fn begin(&mut self, may_act: bool) -> Next {
        let fresh = match (&self.input, self.rendered()) {
            (Some(input), None | Some(Err(RenderFailure { may_retry: true, .. }))) => {
                return (
                    Step::Rendering(input.clone()),
                    Some(InstallAction::Render(input.clone())),
                );
            }
            (_, outcome) => outcome.cloned(),
        };
        self.stage_or_restore(fresh, may_act)
    }

    fn advance(
        &mut self,
        step: Step,
        reply: Option<InstallEvent>,
        may_act: bool,
        clock: &mut Clock,
    ) -> Next {
        match (step, reply) {
            (Step::Rendering(input), Some(InstallEvent::Rendered(outcome))) => {
                self.last_render = Some((input, outcome.clone()));
                self.stage_or_restore(Some(outcome), may_act)
            }
            (
                Step::Staging { contents, .. },
                Some(InstallEvent::Staged(Ok(Staged::NotNeeded(found)))),
            ) => {
                self.adopt(Change { contents, is_new: false });
                self.finish(Some(found), may_act, clock)
            }
            (
                Step::Staging { contents, needs_check },
                Some(InstallEvent::Staged(Ok(Staged::Over(found)))),
            ) => {
                if found.as_ref().is_some_and(|found| !self.may_replace(found, &contents)) {
                    self.is_held = true;
                    return verify();
                }
                // A new mode gives the file a new time, which must not hide a changed one.
                let same = found.filter(|found| found.sha256 == contents.sha256);
                same.iter().for_each(|found| self.note_time(found));
                let change = Change { contents, is_new: same.is_none() };
                if needs_check && may_act {
                    return (Step::Checking(change), Some(InstallAction::Check(self.redaction())));
                }
                self.record_or_replace(change, may_act)
            }
            (Step::Checking(change), Some(InstallEvent::Checked(Ok(())))) => {
                self.record_or_replace(change, may_act)
            }
            (Step::Checking(_), Some(InstallEvent::Checked(Err(problem)))) => {
                self.problems.push(problem);
                stage(self.installed.clone().filter(|_| may_act), false)
            }
            (Step::Recording(change), _) => self.record_or_replace(change, may_act),
            (Step::Replacing(change), Some(InstallEvent::Replaced(Ok(())))) => {
                self.adopt(change);
                self.applied.modified = None;
                verify()
            }
            (
                _,
                Some(InstallEvent::Staged(Err(problem)) | InstallEvent::Replaced(Err(problem))),
            ) => {
                self.problems.push(problem);
                verify()
            }
            (Step::Verifying, Some(InstallEvent::FileRead(found))) => {
                self.finish(found, may_act, clock)
            }
            (waiting, _) => (waiting, None),
        }
    }

    fn stage_or_restore(
        &mut self,
        fresh: Option<Result<Arc<Rendered>, RenderFailure>>,
        may_act: bool,
    ) -> Next {
        let contents = match fresh {
            Some(Ok(contents)) => Some(contents),
            Some(Err(failure)) => {
                self.problems.push(Problem::new(Reason::RenderFailed, failure.message));
                self.installed.clone()
            }
            None => self.installed.clone(),
        };
        stage(contents.filter(|_| may_act), self.has_check)
    }

    fn record_or_replace(&self, change: Change, may_act: bool) -> Next {
        let is_recorded = *self.record.get() == change.record() && self.record.is_settled();
        if !may_act {
            verify()
        } else if self.needs_reload_after(&change) && !is_recorded {
            (Step::Recording(change), None)
        } else {
            (Step::Replacing(change), Some(InstallAction::Replace))
        }
    }

    fn needs_reload_after(&self, change: &Change) -> bool {
        self.has_reload && change.is_new
    }

    fn wanted_record(&self) -> AppliedFile {
        match &self.step {
            Step::Recording(change) | Step::Replacing(change)
                if self.needs_reload_after(change) =>
            {
                change.record()
            }
            // Without the file's time, the next process could not tell that the file was written
            // again after this reload. A record that we only inherited stays as it is.
            _ if self.applied.modified.is_none() && self.installed.is_some() => {
                AppliedFile { reloaded: false, ..self.applied.clone() }
            }
            _ => self.applied.clone(),
        }
    }

    /// Notes that the file holds these contents.
    fn adopt(&mut self, change: Change) {
        if change.is_new || self.applied.sha256 != change.contents.sha256 {
            self.applied = change.record();
            self.version += 1;
        }
        // The same contents can come from another list, or from a config that has gained values.
        let AppliedFile { servers_sha256, services_sha256, has_secrets, .. } = change.record();
        self.applied.servers_sha256 = servers_sha256;
        self.applied.services_sha256 = services_sha256;
        self.applied.has_secrets = has_secrets.max(self.applied.has_secrets);
        self.installed = Some(change.contents);
    }

    /// An unconfirmed list replaces only a file that is known to have been made from it.
    fn may_replace(&self, found: &FileState, contents: &Rendered) -> bool {
        let (Unconfirmed { servers, services }, applied) = (&self.unconfirmed, &self.applied);
        let made_it = |then: Option<&String>, now: Option<&String>| {
            found.sha256 == applied.sha256 && then == now
        };
        let trusts_servers =
            !servers || made_it(applied.servers_sha256.as_ref(), Some(&contents.lists.servers));
        let trusts_services = services.iter().all(|name| {
            made_it(applied.services_sha256.get(name), contents.lists.services.get(name))
        });
        (trusts_servers && trusts_services)
            || self.installed.is_some()
            || found.sha256 == contents.sha256
    }

    /// Notes the time of the file on record. If that changed while rejoin was not running, the agent
    /// may have loaded something else in between.
    fn note_time(&mut self, found: &FileState) {
        if self.last_pass.is_none()
            && self.applied.modified.is_some_and(|then| then != found.modified)
        {
            self.applied.reloaded = false;
            self.version += 1;
        }
        self.applied.modified = Some(found.modified);
    }

    fn finish(&mut self, found: Option<FileState>, may_act: bool, clock: &mut Clock) -> Next {
        let wanted = self.rendered().and_then(|outcome| outcome.as_ref().ok()).cloned();
        let both = found.as_ref().zip(wanted.as_deref());
        let is_right = both.is_some_and(|(found, wanted)| found.sha256 == wanted.sha256);
        // With no right to write, nothing was staged, so nothing has been held yet.
        self.is_held |= !may_act && both.is_some_and(|(found, it)| !self.may_replace(found, it));
        let on_record = found.filter(|found| found.sha256 == self.applied.sha256);
        on_record.iter().for_each(|found| self.note_time(found));
        let problems = mem::take(&mut self.problems);
        if problems.iter().any(|problem| problem.reason == Reason::CheckFailed) {
            self.job.retry(AFTER_FAILED_CHECK, Duration::ZERO, clock);
        } else {
            self.job.finish(clock.about(PERIOD), clock);
        }
        let is_behind =
            !may_act && wanted.is_some_and(|wanted| wanted.sha256 != self.applied.sha256);
        let (is_intact, is_held) =
            (!is_behind && on_record.is_some(), mem::take(&mut self.is_held));
        self.last_pass = Some(Pass {
            is_on_record: on_record.is_some(),
            is_intact,
            is_right,
            is_held,
            problems,
        });
        // The inputs may have changed during the pass, and then the next one is due.
        if self.job.is_due(clock) {
            clock.wake_at(clock.now);
        }
        (Step::Idle, None)
    }

    /// What the present inputs give, if they have been rendered.
    pub fn rendered(&self) -> Option<&Result<Arc<Rendered>, RenderFailure>> {
        let (input, outcome) = self.last_render.as_ref()?;
        (self.input.as_ref() == Some(input)).then_some(outcome)
    }

    /// The secrets in the file, and the latest.
    fn known_secrets(&self) -> impl Iterator<Item = &Secrets> {
        let latest = self.last_render.iter().map(|(input, _)| input);
        latest.chain(self.installed.iter().map(|file| &file.input)).map(|input| &input.secrets)
    }

    pub fn redaction(&self) -> Redaction {
        let known: Vec<Secret> = self.known_secrets().flat_map(Secrets::values).cloned().collect();
        // The file may still hold the values of an earlier config.
        let has_secrets = self.has_secrets || self.applied.has_secrets == Some(true);
        match (has_secrets, self.shows_output) {
            (true, false) => Redaction::Everything,
            _ => Redaction::Values(known),
        }
    }

    pub fn last_pass(&self) -> Option<&Pass> {
        self.last_pass.as_ref()
    }

    pub fn is_on_record(&self) -> bool {
        self.last_pass.as_ref().is_some_and(|pass| pass.is_on_record)
    }

    pub fn is_intact(&self) -> bool {
        self.last_pass.as_ref().is_some_and(|pass| pass.is_intact)
    }

    /// A pass is under way or due.
    pub fn is_busy(&self, clock: &mut Clock) -> bool {
        self.job.is_running() || (self.last_pass.is_some() && self.job.is_due(clock))
    }

    pub fn applied(&self) -> &AppliedFile {
        &self.applied
    }

    pub fn is_reloaded(&self) -> bool {
        self.applied.reloaded
    }

    pub fn version(&self) -> u64 {
        self.version
    }
}

impl Change {
    fn record(&self) -> AppliedFile {
        let Rendered { sha256, lists, input, .. } = &*self.contents;
        AppliedFile {
            sha256: sha256.clone(),
            reloaded: false,
            modified: None,
            servers_sha256: Some(lists.servers.clone()),
            services_sha256: lists.services.clone(),
            has_secrets: Some(!input.secrets.is_empty()),
        }
    }
}

fn stage(contents: Option<Arc<Rendered>>, needs_check: bool) -> Next {
    let Some(contents) = contents else { return verify() };
    let action = InstallAction::Stage(contents.clone());
    (Step::Staging { contents, needs_check }, Some(action))
}

fn verify() -> Next {
    (Step::Verifying, Some(InstallAction::ReadFile))
}
