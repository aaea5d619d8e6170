//! The template end of `doctor`, and the diff of `once --dry-run`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::{TemplateExecutor, renderer};
use crate::agents::template::logic::{Redaction, Rendered, Task, TemplateReconciler};
use crate::consul::AgentNode;
use crate::engine::{Diagnostic, FileChange, Finding, Inspection, ServerView, TargetSettings};
use crate::model::Endpoint;
use crate::model::text::some_of;
use crate::model::time::millis;
use crate::system::files::off_thread;
use crate::system::tcp::connects;

/// What is left of `doctor`'s time.
const TRIAL_TIMEOUT: Duration = millis(2500);

pub async fn inspect(
    executor: Arc<TemplateExecutor>,
    target: &TargetSettings,
    reconciler: &TemplateReconciler,
    view: &ServerView,
) -> Inspection {
    use crate::model::Reason::*;
    let wanted = reconciler.wanted();
    let probes = view
        .servers
        .addresses()
        .take(16)
        .map(|server| async move { (server, connects(server).await) });
    let examine = {
        let (executor, wanted) = (executor.clone(), wanted.cloned());
        let (has_secrets, observe_only) = (reconciler.has_secrets(), target.observe_only);
        let recorded = reconciler.recorded_sha256().to_owned();
        move || examine_file(&executor, wanted.as_deref(), &recorded, has_secrets, observe_only)
    };
    let check = try_check(executor.clone(), wanted.cloned(), reconciler.redaction());
    let (probes, check, (file, change)) =
        tokio::join!(join_all(probes), check, off_thread(examine));
    let said = |is_so: bool, evidence: &str| is_so.then(|| evidence.to_owned());
    let probe = match executor.settings.probe {
        Some(_) => said(reconciler.has_probed(), "it passes"),
        None => said(true, "no probe is set, so rejoin cannot confirm the join"),
    };
    let values =
        said(reconciler.has_all_values(), &format!("{} present", executor.settings.values.len()));
    let lines =
        wanted.map(|wanted| format!("it renders {} lines", wanted.text.expose().lines().count()));
    let mut diagnostics = Vec::new();
    if target.policy.selector.has_service() {
        diagnostics.push(ports(probes, target));
    }
    diagnostics.extend(reconciler.service_views().filter_map(|(name, view)| service(name, view)));
    diagnostics.extend(reconciler.host().map(|AgentNode { name, address }| {
        Diagnostic::new("host", &[], Finding::Ok(format!("{name:?} at {address}")))
    }));
    diagnostics.extend([
        Diagnostic::new("values", &[ValueMissing], values),
        Diagnostic::new("template", &[RenderFailed], lines),
        Diagnostic::new("check", &[CheckFailed], check),
        file,
        Diagnostic::new(
            "reload",
            &[ReloadFailed],
            said(!reconciler.owes_reload(), "no reload is pending"),
        ),
        Diagnostic::new("probe", &[ProbeFailed], probe),
    ]);
    Inspection { changes: Vec::from_iter(change), is_undecided: wanted.is_none(), diagnostics }
}

/// With `accept_critical`, the peers may all be waiting for this very file.
fn ports(probes: Vec<(&Endpoint, Result<(), String>)>, target: &TargetSettings) -> Diagnostic {
    let mut ports = Diagnostic::ports(probes);
    if let (Finding::Failed(problem), true) =
        (&ports.finding, target.policy.selector.accept_critical)
    {
        ports.finding = Finding::warning(&problem.message, &problem.hint);
    }
    ports
}

/// One that has a problem is shown with the target's problems.
fn service(name: &str, view: &ServerView) -> Option<Diagnostic> {
    let evidence = format!("services.{name}: {}", some_of(view.servers.addresses()));
    let is_fine = view.current.is_some() && view.problem.is_none();
    is_fine.then(|| Diagnostic::new("services", &[], Finding::Ok(evidence)))
}

/// Runs the check on a copy beside the file, where relative includes work as they will there.
async fn try_check(
    executor: Arc<TemplateExecutor>,
    wanted: Option<Arc<Rendered>>,
    redaction: Redaction,
) -> Finding {
    if executor.settings.check.is_none() {
        return Finding::Ok("none is set".into());
    }
    let Some(wanted) = wanted else { return Finding::Skipped };
    let (shared, contents) = (executor.clone(), wanted.clone());
    let stage = move || {
        let bytes = contents.text.expose().as_bytes();
        shared.file.is_current(bytes).and_then(|_| shared.file.stage_trial(bytes))
    };
    let Ok(trial) = off_thread(stage).await else { return Finding::Skipped };
    let check = executor.check(trial.path().to_owned(), &wanted.sha256, &redaction);
    match tokio::time::timeout(TRIAL_TIMEOUT, check).await {
        Ok(Ok(())) => Finding::Ok("the new file passes".into()),
        Ok(Err(problem)) => Finding::Failed(problem),
        Err(_) => Finding::warning(
            "it takes too long to run here",
            "See `rejoin status` for the daemon's result.",
        ),
    }
}

/// `recorded` and `has_secrets` are what the file's record says, if anything.
fn examine_file(
    executor: &TemplateExecutor,
    wanted: Option<&Rendered>,
    recorded: &str,
    has_secrets: Option<bool>,
    observe_only: bool,
) -> (Diagnostic, Option<FileChange>) {
    let TemplateExecutor { settings, file, .. } = executor;
    let Some(wanted) = wanted else {
        return (Diagnostic::file(file, file.path().exists(), observe_only), None);
    };
    let is_current = file.is_current(wanted.text.expose().as_bytes()).unwrap_or(false);
    let change = (!is_current).then(|| {
        // With no record to go by, a file that others may not read is taken to hold secrets.
        let may_hold_secrets =
            settings.file.holds_secrets || has_secrets.unwrap_or_else(|| file.is_private());
        // The old file may hold secrets that we no longer know. So in both versions, a line is
        // shown only if the template also makes it without any secret.
        let harmless = may_hold_secrets.then(|| {
            let task = Task::without_secrets(&wanted.input);
            renderer::run(&settings.template, file.path(), task).unwrap_or_default()
        });
        let harmless: Option<HashSet<&str>> = harmless.as_ref().map(|text| text.lines().collect());
        let may_be_secret = |line: &str| harmless.as_ref().is_some_and(|all| !all.contains(line));
        FileChange::new(file, wanted.text.expose(), Some(recorded), may_be_secret)
    });
    (Diagnostic::file(file, is_current, observe_only), change)
}
