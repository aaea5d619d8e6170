//! Takes a template from its inputs to an installed file, and keeps the record of that.
//!
//! It works in passes. One starts when the inputs change, and every two seconds to undo edits.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Action, AppliedFile, InstallAction, InstallEvent, Options, Redaction, RenderInput, Rendered,
    Staged,
};
use crate::engine::{Inputs, Job, Persisted};
use crate::model::time::{Backoff, Clock, secs};
use crate::model::{Problem, Reason};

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
    /// Ends the pass with the digest of what the file really holds.
    Verifying,
}

/// A staged file.
#[derive(Debug)]
struct Change {
    contents: Arc<Rendered>,
    staged: Staged,
}

/// How a pass ended.
#[derive(Debug, Default)]
pub struct Pass {
    /// The file on disk is the one on record.
    pub is_intact: bool,
    pub problems: Vec<Problem>,
}

type Next = (Step, Option<InstallAction>);

#[derive(Debug)]
pub struct Installer {
    has_check: bool,
    has_reload: bool,
    job: Job,
    step: Step,
    /// How the step's action ended, until `plan` takes it up.
    reply: Option<InstallEvent>,
    /// Of the pass under way.
    problems: Vec<Problem>,
    last_pass: Option<Pass>,
    input: Option<RenderInput>,
    last_render: Option<(RenderInput, Result<Arc<Rendered>, Problem>)>,
    /// For restoring the file while no new contents can be made.
    installed: Option<Arc<Rendered>>,
    applied: AppliedFile,
    /// Grows each time the file gets contents that the agent may not have loaded.
    version: u64,
    /// Equal to `applied`, except that it runs ahead of a rename.
    pub record: Persisted<AppliedFile>,
}

impl Installer {
    pub fn new(options: &Options, saved: Option<AppliedFile>) -> Self {
        Self {
            has_check: options.has_check,
            has_reload: options.has_reload,
            job: Job::default(),
            step: Step::Idle,
            reply: None,
            problems: Vec::new(),
            last_pass: None,
            input: None,
            last_render: None,
            installed: None,
            applied: saved.clone().unwrap_or_default(),
            version: 0,
            record: Persisted::new(saved),
        }
    }

    pub fn set_input(&mut self, input: Option<RenderInput>, clock: &mut Clock) {
        if input != self.input {
            self.input = input;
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
        if inputs.may_act {
            actions.extend(self.record.plan(inputs.has_state_file, clock).map(Action::SaveRecord));
        }
        actions
    }

    fn begin(&mut self, may_act: bool) -> Next {
        let fresh = match (&self.input, self.rendered()) {
            (Some(input), None) => {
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
            (Step::Staging { contents, .. }, Some(InstallEvent::Staged(Ok(Staged::NotNeeded)))) => {
                let digest = contents.sha256.clone();
                self.adopt(Change { contents, staged: Staged::NotNeeded });
                self.finish(Some(digest), may_act, clock)
            }
            (Step::Staging { contents, needs_check }, Some(InstallEvent::Staged(Ok(staged)))) => {
                let change = Change { contents, staged };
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
                verify()
            }
            (
                _,
                Some(InstallEvent::Staged(Err(problem)) | InstallEvent::Replaced(Err(problem))),
            ) => {
                self.problems.push(problem);
                verify()
            }
            (Step::Verifying, Some(InstallEvent::DigestRead(digest))) => {
                self.finish(digest, may_act, clock)
            }
            (waiting, _) => (waiting, None),
        }
    }

    fn stage_or_restore(
        &mut self,
        fresh: Option<Result<Arc<Rendered>, Problem>>,
        may_act: bool,
    ) -> Next {
        let contents = match fresh {
            Some(Ok(contents)) => Some(contents),
            Some(Err(problem)) => {
                self.problems.push(problem);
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
        self.has_reload && change.staged == Staged::NewContents
    }

    fn wanted_record(&self) -> AppliedFile {
        match &self.step {
            Step::Recording(change) | Step::Replacing(change)
                if self.needs_reload_after(change) =>
            {
                change.record()
            }
            _ => self.applied.clone(),
        }
    }

    /// Notes that the file holds these contents.
    fn adopt(&mut self, change: Change) {
        if change.staged == Staged::NewContents || self.applied.sha256 != change.contents.sha256 {
            self.applied = change.record();
            self.version += 1;
        }
        self.installed = Some(change.contents);
    }

    fn finish(&mut self, digest: Option<String>, may_act: bool, clock: &mut Clock) -> Next {
        let problems = mem::take(&mut self.problems);
        if problems.iter().any(|problem| problem.reason == Reason::CheckFailed) {
            self.job.retry(AFTER_FAILED_CHECK, Duration::ZERO, clock);
        } else {
            self.job.finish(clock.about(PERIOD), clock);
        }
        let wanted = self.rendered().and_then(|outcome| outcome.as_ref().ok());
        let is_behind =
            !may_act && wanted.is_some_and(|wanted| wanted.sha256 != self.applied.sha256);
        let is_intact = !is_behind && digest.as_ref() == Some(&self.applied.sha256);
        self.last_pass = Some(Pass { is_intact, problems });
        // The inputs may have changed during the pass, and then the next one is due.
        if self.job.is_due(clock) {
            clock.wake_at(clock.now);
        }
        (Step::Idle, None)
    }

    pub fn input(&self) -> Option<&RenderInput> {
        self.input.as_ref()
    }

    /// What the present inputs give, if they have been rendered.
    pub fn rendered(&self) -> Option<&Result<Arc<Rendered>, Problem>> {
        let (input, outcome) = self.last_render.as_ref()?;
        (self.input.as_ref() == Some(input)).then_some(outcome)
    }

    /// Covers the values in the file, and the latest.
    pub fn redaction(&self) -> Redaction {
        let latest = self.last_render.iter().map(|(input, _)| input);
        Redaction::of(
            latest.chain(self.installed.iter().map(|file| &file.input)).map(|input| &input.values),
        )
    }

    pub fn last_pass(&self) -> Option<&Pass> {
        self.last_pass.as_ref()
    }

    pub fn is_intact(&self) -> bool {
        self.last_pass.as_ref().is_some_and(|pass| pass.is_intact)
    }

    /// A pass is under way or due.
    pub fn is_busy(&self, clock: &mut Clock) -> bool {
        self.job.is_running() || (self.last_pass.is_some() && self.job.is_due(clock))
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
        AppliedFile { sha256: self.contents.sha256.clone(), reloaded: false }
    }
}

fn stage(contents: Option<Arc<Rendered>>, needs_check: bool) -> Next {
    let Some(contents) = contents else { return verify() };
    let action = InstallAction::Stage(contents.clone());
    (Step::Staging { contents, needs_check }, Some(action))
}

fn verify() -> Next {
    (Step::Verifying, Some(InstallAction::ReadDigest))
}
