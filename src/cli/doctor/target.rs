//! Merges what one pass found about a target with what a running daemon knows.

use std::path::PathBuf;

use serde::Serialize;

use super::row::{Grade, Row};
use crate::engine::{Diagnostic, Finding};
use crate::model::text::escaped;
use crate::model::{Reason, ReportedStatus, Status, TargetStatus, Warning, WarningReason};

type Running = TargetStatus<String, String>;

pub fn knows_worse(daemon: &ReportedStatus, own: &Status) -> bool {
    let is_worse = |running: &Running| {
        own.targets.iter().any(|it| it.name == running.name && running.state > it.state)
    };
    daemon.targets.iter().any(is_worse)
}

/// The daemon's row, if it does not see what the pass saw.
fn disagreement(
    own: &TargetStatus,
    running: &Running,
    hidden_file: Option<PathBuf>,
) -> Option<Row> {
    let is_worse = running.state > own.state;
    let (evidence, hint) = match hidden_file.filter(|_| is_worse) {
        Some(path) => (
            format!(
                "the daemon cannot see {}, because its systemd sandbox hides it",
                escaped(&path.to_string_lossy())
            ),
            "The unit hides /home, /root and /tmp. Move the file, or allow it with `systemctl edit rejoin`.",
        ),
        None if running.state == own.state => return None,
        None => (
            format!(
                "the daemon reports {}, but doctor found {}",
                running.state.name(),
                own.state.name()
            ),
            "The daemon has watched for longer. If no line above explains the difference, it may use another \
             config or environment. Compare them with this command's: systemctl cat rejoin",
        ),
    };
    let row = Row::new("daemon", Finding::warning(evidence, hint));
    Some(if is_worse { Row { result: Grade::Failed, ..row } } else { row })
}

#[derive(Serialize)]
pub struct TargetReport {
    #[serde(flatten)]
    pub status: TargetStatus,
    pub links: Vec<Row>,
}

impl TargetReport {
    pub fn new(
        mut status: TargetStatus,
        links: Vec<Diagnostic>,
        daemon: &Result<ReportedStatus, String>,
        hidden_file: Option<PathBuf>,
    ) -> Self {
        let running =
            daemon.iter().flat_map(|all| &all.targets).find(|one| one.name == status.name);
        let disagreement = running.and_then(|running| disagreement(&status, running, hidden_file));
        let newer = running.map(|running| adopt(&mut status, running)).unwrap_or_default();
        let claimed: Vec<Reason> = links.iter().flat_map(|link| link.reasons).copied().collect();
        let mut rows: Vec<Row> =
            links.into_iter().map(|link| Row::of(link, &status.problems)).collect();
        show_problems(&mut rows, &status, &claimed);
        status.warnings.iter().for_each(|warning| show_warning(&mut rows, warning));
        rows.extend(newer);

        let paused = status.problems.iter().find(|problem| problem.reason == Reason::Paused);
        let finding = match (paused, daemon) {
            (Some(paused), _) => Finding::warning("this target is paused", &paused.hint),
            (None, Ok(ReportedStatus { config_error: Some(error), .. })) => Finding::warning(
                format!("it refused the last config reload: {error}"),
                "Reload it again: systemctl reload rejoin",
            ),
            (None, Ok(_)) if running.is_some() => Finding::Ok("it is running".into()),
            (None, Ok(_)) => Finding::warning(
                "it runs without this target",
                "Reload it: systemctl reload rejoin",
            ),
            (None, Err(why)) => Finding::warning(why, "Start it: systemctl start rejoin"),
        };
        // The usual hint for a file that is behind asks whether the daemon runs.
        let is_behind = |row: &&mut Row| row.name == "file" && row.result == Grade::Warning;
        if let (Some(_), Some(file)) = (running, rows.iter_mut().find(is_behind)) {
            file.hint = Some("`rejoin once --dry-run` shows the difference.".into());
        }
        let row = Row::new("daemon", finding);
        rows.push(
            disagreement
                .filter(|it| it.result == Grade::Failed || row.result == Grade::Ok)
                .unwrap_or(row),
        );
        Self { status, links: rows }
    }
}

/// Adds what the daemon knows to `status`. Returns rows for the reasons of a later release.
fn adopt(status: &mut TargetStatus, running: &Running) -> Vec<Row> {
    let mut newer = Vec::new();
    for problem in &running.problems {
        let Some(reason) = Reason::from_name(&problem.reason) else {
            newer.push(Row::named("cause", Grade::Failed, problem));
            continue;
        };
        let problem = problem.clone().with_reason(reason);
        // The daemon has had time to read the agent's own words out of its log.
        let is_general = matches!(
            reason,
            Reason::NeverRegistered | Reason::HeartbeatStale | Reason::ConsulAgentStranded
        );
        // A Swarm hint says what rejoin will do next, and a pass that only looks will do nothing.
        let knows_better = is_general || running.kind == "swarm";
        match status.problems.iter_mut().find(|own| own.reason == reason) {
            Some(own) if knows_better => *own = problem,
            Some(_) => {}
            None => status.add(problem),
        }
    }
    for warning in &running.warnings {
        match WarningReason::from_name(&warning.reason) {
            Some(reason) => status.warn(warning.clone().with_reason(reason)),
            None => newer.push(Row::named("outlook", Grade::Warning, warning)),
        }
    }
    status.state = status.state.max(running.state);
    status.since = running.since.clone().filter(|_| running.state == status.state);
    status.node_id = status.node_id.take().or_else(|| running.node_id.clone());
    newer
}

/// Adds a row for the first problem and for any that no link claims, ahead of its effects.
fn show_problems(rows: &mut Vec<Row>, status: &TargetStatus, claimed: &[Reason]) {
    for (rank, problem) in status.problems.iter().enumerate() {
        // A link shows only the first of its problems, and the daemon's row shows a pause.
        let is_covered = (rank > 0 && claimed.contains(&problem.reason))
            || problem.reason == Reason::Paused
            || rows.iter().any(|row| row.shows(problem.reason.name()));
        if !is_covered {
            let is_effect =
                |row: &Row| status.problems.iter().skip(rank).any(|it| row.shows(it.reason.name()));
            let place = rows.iter().position(is_effect).unwrap_or(rows.len());
            rows.insert(place, Row::named("cause", Grade::Failed, problem));
        }
    }
}

/// Shows a warning once: in the link that is about the same thing, or else in a new one.
fn show_warning(rows: &mut Vec<Row>, warning: &Warning) {
    let name = match warning.reason {
        WarningReason::CertificateExpiring => "certificates",
        WarningReason::AgentWillExit => "retry_max",
        WarningReason::DropInNotInForce => "drop-in",
        WarningReason::CannotPush => "push",
        WarningReason::ProofDenied => "proof",
        WarningReason::CannotRestart => "restart",
        WarningReason::SlowRescue => "rescue",
        WarningReason::ManagerUnreachable => "managers",
        WarningReason::QuorumAtRisk => "quorum",
        WarningReason::MaintenanceOverdue => "maintenance",
        WarningReason::NotSchedulable => "scheduling",
        WarningReason::FileKeepsVanishing => "file removals",
    };
    let is_free = |row: &Row| row.reason.is_none();
    let same_words = rows.iter().position(|row| is_free(row) && row.evidence == warning.message);
    let place = same_words.or_else(|| rows.iter().position(|row| is_free(row) && row.name == name));
    match place.and_then(|place| rows.get_mut(place)) {
        Some(row) => *row = Row::named(row.name, Grade::Warning, warning),
        None => rows.push(Row::named(name, Grade::Warning, warning)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Problem;

    fn stranded(message: &str) -> TargetStatus {
        let mut status = TargetStatus::starting("nomad", "nomad", false);
        status.add(Problem::new(Reason::NeverRegistered, message));
        status
    }

    fn report(own: TargetStatus, running: TargetStatus) -> TargetReport {
        let sent = serde_json::to_value(Status { targets: vec![running], config_error: None });
        let links = vec![
            Diagnostic::new("drop-in", &[], Finding::warning("shadowed", "h")),
            Diagnostic::new("heartbeat", &[Reason::NeverRegistered], Finding::Skipped),
        ];
        TargetReport::new(own, links, &Ok(serde_json::from_value(sent.unwrap()).unwrap()), None)
    }

    fn reasons(report: &TargetReport) -> Vec<(&str, &str)> {
        report.links.iter().filter_map(|row| Some((row.name, row.reason.as_deref()?))).collect()
    }

    #[test]
    fn the_daemons_cause_leads_even_if_no_link_claims_it() {
        let mut running = stranded("in Nomad's words");
        let plain = report(stranded("general"), running.clone());
        assert_eq!(plain.status.to_string(), running.to_string());

        running.add(Problem::new(Reason::NodeRejected, "wrong secret"));
        let report = report(stranded("general"), running.clone());
        assert_eq!(report.status.to_string(), running.to_string());
        assert_eq!(
            reasons(&report),
            [("cause", "node_rejected"), ("heartbeat", "never_registered")]
        );
        assert!(report.links[1].result == Grade::Failed);
    }

    #[test]
    fn a_warning_from_the_pass_the_daemon_and_a_link_is_shown_once() {
        let mut own = TargetStatus::starting("nomad", "nomad", false);
        own.warn(Warning::new(WarningReason::DropInNotInForce, "in other words"));
        let mut running = own.clone();
        running.warn(Warning::new(WarningReason::CannotPush, "m"));
        let report = report(own, running);
        assert_eq!(
            reasons(&report),
            [("drop-in", "drop_in_not_in_force"), ("push", "cannot_push")]
        );
        assert_eq!(report.links.iter().filter(|row| row.result == Grade::Warning).count(), 2);
    }
}
