//! Carries out the template reconciler's actions.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::action::{Action, Event, Inputs};
use super::installer::Installer;
use super::reconciler::TemplateReconciler;
use super::{Settings, values};
use crate::disk::off_thread;
use crate::observe::metrics::Meters;
use crate::problem::Reason;
use crate::schedule::millis;
use crate::servers::View;
use crate::target::probe::connects;
use crate::target::{Change, Context, Hands, Inspection, Link, Outcome, Target};

/// What is left of `doctor`'s time.
const TRIAL_PATIENCE: Duration = millis(2500);

pub struct TemplateHands {
    installer: Arc<Installer>,
    name: String,
    meters: Meters,
}

impl TemplateHands {
    pub fn new(settings: &Settings, target: &Target, context: &Context) -> Self {
        let installer =
            Installer::new(settings, &context.state_dir, &target.name, context.meters.clone());
        Self {
            installer: Arc::new(installer),
            name: target.name.clone(),
            meters: context.meters.clone(),
        }
    }

    pub fn reconciler(&self, splay: Option<Duration>) -> TemplateReconciler {
        TemplateReconciler::new(
            &self.installer.settings,
            splay.unwrap_or_default(),
            self.installer.saved_record(),
        )
    }

    /// Runs the check on a copy beside the file, where relative includes work as they will there.
    async fn try_check(&self, text: Option<&str>) -> Outcome {
        let Installer { settings, file, .. } = &*self.installer;
        if settings.check.is_none() {
            return Outcome::Ok("none is set".into());
        }
        let Some(trial) = text.and_then(|text| file.stage_trial(text.as_bytes()).ok()) else {
            return Outcome::Skipped;
        };
        match tokio::time::timeout(
            TRIAL_PATIENCE,
            self.installer.check(trial.path(), settings.timeout),
        )
        .await
        {
            Ok(Ok(())) => Outcome::Ok("the candidate passes".into()),
            Ok(Err(problem)) => Outcome::Failed(problem),
            Err(_) => Outcome::warning(
                "it is too slow to be tried here",
                "See `rejoin status` for the daemon's result.",
            ),
        }
    }

    /// The old file may hold values that we no longer know. So in both versions, a line is shown
    /// only if the template also makes it without any value.
    fn change(&self, inputs: &Inputs, after: &str) -> Change {
        let Installer { settings, file, .. } = &*self.installer;
        let (path, before) = (file.path().to_owned(), file.text());
        if settings.values.is_empty() {
            return Change { path, before, after: after.to_owned() };
        }
        let harmless =
            settings.template.render_without_values(&inputs.servers, settings.values.keys());
        let harmless: HashSet<&str> = harmless.lines().collect();
        let masked = |text: &str, other: &str, label: &str| {
            let shared: HashSet<&str> = other.lines().collect();
            let mask = |line| match (harmless.contains(line), shared.contains(line)) {
                (true, _) => format!("{line}\n"),
                (false, true) => "[hidden]\n".to_owned(),
                (false, false) => format!("[hidden: {label} line]\n"),
            };
            text.lines().map(mask).collect()
        };
        Change { path, before: masked(&before, after, "old"), after: masked(after, &before, "new") }
    }
}

impl Hands<TemplateReconciler> for TemplateHands {
    async fn perform(self: Arc<Self>, action: Action) -> Event {
        let settings = &self.installer.settings;
        let redact = |text: &str| self.installer.redact(text);
        match action {
            Action::ReadValues(files) => {
                let read = move || {
                    files.into_iter().map(|(name, path)| (name, values::read_file(&path))).collect()
                };
                Event::Values(off_thread(read).await)
            }
            Action::Sync { inputs, record, may_write } => {
                Event::Synced(self.installer.clone().sync(inputs, record, may_write).await)
            }
            Action::Reload => {
                let Some(reload) = &settings.reload else { return Event::Reloaded(Ok(())) };
                let outcome = reload.run(settings.timeout, redact).await;
                self.meters.reload(outcome.is_ok());
                Event::Reloaded(
                    outcome.inspect(|()| tracing::info!(name = self.name, "reloaded the agent")),
                )
            }
            Action::Probe => {
                let Some(probe) = &settings.probe else { return Event::Probed(Ok(())) };
                Event::Probed(probe.run(settings.probe_timeout, redact).await)
            }
        }
    }

    async fn inspect(
        &self,
        target: &Target,
        reconciler: &TemplateReconciler,
        view: &View,
    ) -> Inspection {
        use Reason::*;
        let Installer { settings, file, .. } = &*self.installer;
        let inputs = reconciler.inputs.as_ref();
        let rendered = inputs.and_then(|inputs| self.installer.render(inputs).ok());
        let text = rendered.as_ref().map(|rendered| rendered.text.as_str());
        let is_current = text.is_none_or(|text| file.is_current(text.as_bytes()).unwrap_or(false));
        let probes = view
            .servers
            .addresses()
            .take(16)
            .map(|server| async move { (server, connects(server).await) });
        let (probes, check) =
            tokio::join!(futures_util::future::join_all(probes), self.try_check(text));
        let said = |is_so: bool, evidence: &str| is_so.then(|| evidence.to_owned());
        let probe = if settings.probe.is_some() {
            said(reconciler.has_probed(), "it passes")
        } else {
            said(true, "none is set, so a join is not proven")
        };
        let links = vec![
            Link::ports(probes),
            Link::new(
                "values",
                &[ValueMissing],
                inputs.map(|inputs| format!("{} present", inputs.values.len())),
            ),
            Link::new(
                "template",
                &[RenderFailed],
                text.map(|text| format!("it renders {} lines", text.lines().count())),
            ),
            Link::new("check", &[CheckFailed], check),
            Link::file(
                file,
                is_current && (text.is_some() || file.path().exists()),
                target.observe_only,
            ),
            Link::new("reload", &[ReloadFailed], said(!reconciler.owes_reload(), "none is owed")),
            Link::new("probe", &[ProbeFailed], probe),
        ];
        let change = inputs
            .zip(text)
            .filter(|_| !is_current)
            .map(|(inputs, text)| self.change(inputs, text));
        Inspection { changes: change.into_iter().collect(), links }
    }
}
