//! The template end of `doctor`, and the diff of `once --dry-run`.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::TemplateExecutor;
use crate::agents::template::logic::{Redaction, RenderInput, TemplateReconciler};
use crate::engine::{Diagnostic, FileChange, Finding, Inspection, ServerView, TargetSettings};
use crate::model::Reason;
use crate::model::time::millis;
use crate::system::tcp::connects;

/// What is left of `doctor`'s time.
const TRIAL_TIMEOUT: Duration = millis(2500);

pub async fn inspect(
    executor: &TemplateExecutor,
    target: &TargetSettings,
    reconciler: &TemplateReconciler,
    view: &ServerView,
) -> Inspection {
    use Reason::*;
    let TemplateExecutor { settings, file, .. } = executor;
    let (inputs, redaction) = (reconciler.input(), reconciler.redaction());
    let text = reconciler.wanted().map(|rendered| rendered.text.expose());
    let is_current = text.is_none_or(|text| file.is_current(text.as_bytes()).unwrap_or(false));
    let probes = view
        .servers
        .addresses()
        .take(16)
        .map(|server| async move { (server, connects(server).await) });
    let (probes, check) = tokio::join!(join_all(probes), try_check(executor, text, &redaction));
    let said = |is_so: bool, evidence: &str| is_so.then(|| evidence.to_owned());
    let probe = if settings.probe.is_some() {
        said(reconciler.has_probed(), "it passes")
    } else {
        said(true, "none is set, so a join is not proven")
    };
    let diagnostics = vec![
        Diagnostic::ports(probes),
        Diagnostic::new(
            "values",
            &[ValueMissing],
            inputs.map(|inputs| format!("{} present", inputs.values.len())),
        ),
        Diagnostic::new(
            "template",
            &[RenderFailed],
            text.map(|text| format!("it renders {} lines", text.lines().count())),
        ),
        Diagnostic::new("check", &[CheckFailed], check),
        Diagnostic::file(
            file,
            is_current && (text.is_some() || file.path().exists()),
            target.observe_only,
        ),
        Diagnostic::new("reload", &[ReloadFailed], said(!reconciler.owes_reload(), "none is owed")),
        Diagnostic::new("probe", &[ProbeFailed], probe),
    ];
    let change = inputs
        .zip(text)
        .filter(|_| !is_current)
        .map(|(inputs, text)| change(executor, inputs, text));
    Inspection { changes: change.into_iter().collect(), diagnostics }
}

/// Runs the check on a copy beside the file, where relative includes work as they will there.
async fn try_check(
    executor: &TemplateExecutor,
    text: Option<&str>,
    redaction: &Redaction,
) -> Finding {
    if executor.settings.check.is_none() {
        return Finding::Ok("none is set".into());
    }
    let Some(trial) = text.and_then(|text| executor.file.stage_trial(text.as_bytes()).ok()) else {
        return Finding::Skipped;
    };
    match tokio::time::timeout(TRIAL_TIMEOUT, executor.check(trial.path(), redaction)).await {
        Ok(Ok(())) => Finding::Ok("the candidate passes".into()),
        Ok(Err(problem)) => Finding::Failed(problem),
        Err(_) => Finding::warning(
            "it is too slow to be tried here",
            "See `rejoin status` for the daemon's result.",
        ),
    }
}

/// The old file may hold values that we no longer know. So in both versions, a line is shown
/// only if the template also makes it without any value.
fn change(executor: &TemplateExecutor, inputs: &RenderInput, after: &str) -> FileChange {
    let TemplateExecutor { settings, file, .. } = executor;
    let (path, before) = (file.path().to_owned(), file.text());
    if settings.values.is_empty() {
        return FileChange { path, before, after: after.to_owned() };
    }
    let harmless = settings.template.render_without_values(&inputs.servers, settings.values.keys());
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
    FileChange { path, before: masked(&before, after, "old"), after: masked(after, &before, "new") }
}
